// Each operation has two kernels, and the second does one more of it in each of a trip's 16 bodies.
// With fewer, the loop's own cost would hide a cheap operation.
#define REPEAT(name, body)                                                   \
  extern "C" __global__ void name(int *p, int *q, int trips) {               \
    int i = blockIdx.x * blockDim.x + threadIdx.x, x = i;                    \
    _Pragma("unroll 1") for (int trip = 0; trip < trips; trip++) {           \
      _Pragma("unroll") for (int k = 0; k < 16; k++) { body; }               \
    }                                                                        \
    if (x < 0) *q = x;                                                       \
  }
#define TWICE(name, operation) REPEAT(name##_1, operation) REPEAT(name##_2, operation; operation)

TWICE(barrier, __syncthreads())
TWICE(shuffle, x = __shfl_sync(~0u, x, (threadIdx.x + 1) % 32))
TWICE(atomic_add_s32, atomicAdd(p, i))
TWICE(atomic_add_f32, atomicAdd((float *)p, (float)i))
REPEAT(fence_gpu_1, p[i] += i; q[i] += i)
REPEAT(fence_gpu_2, p[i] += i; __threadfence(); q[i] += i)
