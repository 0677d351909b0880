// A block of 1024 threads reads 512 KiB: one of `chunks` interleaved parts of the buffer.
extern "C" __global__ void read_chunk(double *out, const double *__restrict__ b, int chunks) {
  double sum = 0;
  for (int k = 0; k < 32; k++) {
    int j = 2048 * (chunks * k + blockIdx.x % chunks) + threadIdx.x;
    sum += b[j] * b[j + 1024];
  }
  if (sum == 77.0) out[threadIdx.x] = sum;
}
