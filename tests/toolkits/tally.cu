// The PTX beside this file is what NVRTC 11.8 (compute_52), nvcc 12.9 (sm_70) and nvcc 13.0 (sm_90a) make of it.

struct Scale { short offset; double factor; };
__constant__ int weights[4] = {1, 10, 100, 1000};

__device__ __noinline__ int weigh(int value) { return weights[value & 3]; }

extern "C" __global__ void tally(const int* in, Scale scale, float* out) {
    __shared__ int partial[64];
    partial[threadIdx.x] = weigh(in[blockIdx.x * blockDim.x + threadIdx.x]);
#pragma unroll 1
    for (int half = blockDim.x / 2; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0) out[blockIdx.x] = (partial[0] + scale.offset) * scale.factor;
}
