// So little work that launches and the dispatch of blocks set the time.
extern "C" __global__ void scale(double *__restrict__ a, const double *__restrict__ b, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) a[i] = b[i] * 1.5;
}
