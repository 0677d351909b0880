// One thread loads a word three times, the second time at gpu scope.
//
//   ptxsim exec --gpu t4 samples/own_strong_load.cu
//
// It prints 1 1 1, and ptxsim reports an L1 hit rate of 0%. Both are what was reported for this
// experiment on a real sm_75 GPU: the strong load drops the L1's copy, so the third load misses too.

#include <cstdio>

__global__ void own_strong_load(unsigned* words) {
    unsigned first, strong, last;
    asm volatile("ld.global.u32 %0, [%1];" : "=r"(first) : "l"(words) : "memory");
    words[1] = first;
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(strong) : "l"(words) : "memory");
    asm volatile("ld.global.u32 %0, [%1];" : "=r"(last) : "l"(words) : "memory");
    words[2] = strong;
    words[3] = last;
}

int main() {
    unsigned words[4] = {1}, *on_device;
    cudaMalloc(&on_device, sizeof words);
    cudaMemcpy(on_device, words, sizeof words, cudaMemcpyHostToDevice);
    own_strong_load<<<1, 1>>>(on_device);
    if (cudaMemcpy(words, on_device, sizeof words, cudaMemcpyDeviceToHost) != cudaSuccess) return 1;
    printf("%u %u %u\n", words[1], words[2], words[3]);
}
