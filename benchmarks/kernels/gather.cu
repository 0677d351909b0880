// Scattered: each lane of a warp reads a different line.
extern "C" __global__ void gather(int n, const int *indices, const float *table, float *out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = table[indices[i]];
}
