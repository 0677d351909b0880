// One element per thread. `never` is false: it guards accesses that only keep the shared memory in use.
#define STREAM(name, margin, work)                                                                        \
  extern "C" __global__ void stream_##name(double *a, const double *__restrict__ b,                       \
                                           const double *__restrict__ c, const double *__restrict__ d,    \
                                           long long n, int never) {                                      \
    extern __shared__ double unused[];                                                                    \
    int i = blockIdx.x * blockDim.x + threadIdx.x;                                                        \
    if (i >= n - margin || (margin && i < margin)) return;                                                \
    if (never) unused[threadIdx.x] = b[threadIdx.x];                                                      \
    work;                                                                                                 \
    if (never) a[i] = unused[i];                                                                          \
  }

STREAM(init, 0, a[i] = 0.5)
STREAM(read, 0, double value = b[i]; if (value == 77.0) a[i] = value)
STREAM(scale, 0, a[i] = b[i] * 1.5)
STREAM(triad, 0, a[i] = b[i] * d[i] + c[i])
STREAM(stencil3, 1, a[i] = 0.3 * b[i - 1] + 0.5 * b[i] + 0.2 * b[i + 1])
STREAM(stencil5, 2, a[i] = 0.1 * b[i - 2] + 0.2 * b[i - 1] + 0.4 * b[i] + 0.25 * b[i + 1] + 0.05 * b[i + 2])
