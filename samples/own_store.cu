// One thread loads a word, stores to it at gpu scope, and loads it again.
//
//   ptxsim exec --gpu t4 samples/own_store.cu
//
// It prints 3, the value stored, and ptxsim reports an L1 hit rate of 50%. Both are what was reported
// for this experiment on a real sm_75 GPU: the store updates the L1's copy.

#include <cstdio>

__global__ void own_store(unsigned* words) {
    unsigned first, last;
    asm volatile("ld.global.u32 %0, [%1];" : "=r"(first) : "l"(words) : "memory");
    words[1] = first;
    asm volatile("st.relaxed.gpu.global.u32 [%0], 3;" : : "l"(words) : "memory");
    asm volatile("ld.global.u32 %0, [%1];" : "=r"(last) : "l"(words) : "memory");
    words[2] = last;
}

int main() {
    unsigned words[3] = {1}, *on_device;
    cudaMalloc(&on_device, sizeof words);
    cudaMemcpy(on_device, words, sizeof words, cudaMemcpyHostToDevice);
    own_store<<<1, 1>>>(on_device);
    if (cudaMemcpy(words, on_device, sizeof words, cudaMemcpyDeviceToHost) != cudaSuccess) return 1;
    printf("%u\n", words[2]);
}
