// A slow transpose, for docs/profiling.md. The block is 32 x 8. The tile is not padded, and each
// warp writes a column of the output.
extern "C" __global__ void transpose(int n, const float *in, float *out) {
  __shared__ float tile[32][32];
  int x = blockIdx.x * 32, y = blockIdx.y * 32, lane = threadIdx.x;
  for (int row = threadIdx.y; row < 32; row += 8)
    tile[lane][row] = in[(y + row) * n + x + lane];
  __syncthreads();
  for (int row = threadIdx.y; row < 32; row += 8)
    out[(x + lane) * n + y + row] = tile[lane][row];
}
