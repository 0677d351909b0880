// A 128 x 256 x 48 product on tcgen05, which reads its sums before the tensor cores have written them.
//
//   ptxsim exec --gpu b200 --check samples/blackwell/matmul.cu
//   NVCC_APPEND_FLAGS=-DWAIT ptxsim exec --gpu b200 --check samples/blackwell/matmul.cu

#include <cstdint>
#include <cstdio>
#include <cuda_fp16.h>

constexpr int M = 128, N = 256, K = 48, K_PER_MMA = 16, COLUMNS = 256;

// With no swizzle, a tile is made of blocks of 8 rows by 8 elements.
template <int ROWS> struct __align__(128) Tile {
  half blocks[ROWS / 8][K / 8][8][8];

  __device__ half &at(int row, int k) { return blocks[row / 8][k / 8][row % 8][k % 8]; }
  __device__ uint64_t descriptor(int k) const {
    uint64_t start = __cvta_generic_to_shared(blocks[0][k / 8]);
    uint64_t along_k = sizeof blocks[0][0], along_rows = sizeof blocks[0];
    return start >> 4 | along_k >> 4 << 16 | along_rows >> 4 << 32 | 1ull << 46;
  }
};

__host__ __device__ int a_at(int row, int k) { return (row + k) % 7; }
__host__ __device__ int b_at(int column, int k) { return (column * k) % 5 + 1; }

__global__ void matmul(float *product) {
  __shared__ Tile<M> a;
  __shared__ Tile<N> b;
  __shared__ uint32_t sums;
  __shared__ uint64_t done;
  int row = threadIdx.x, warp = row / 32;
  uint32_t mbarrier = __cvta_generic_to_shared(&done);

  for (int k = 0; k < K; k++) {
    a.at(row, k) = a_at(row, k);
    for (int column = row; column < N; column += M) b.at(column, k) = b_at(column, k);
  }
  if (row == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(mbarrier) : "memory");
  if (warp == 0)
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.b32 [%0], %1;" ::"l"(&sums), "n"(COLUMNS) : "memory");
  asm volatile("fence.proxy.async; tcgen05.fence::before_thread_sync;" ::: "memory");
  __syncthreads();
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");

  if (row == 0) {
    constexpr uint32_t F32_SUMS = 1 << 4, shape = N >> 3 << 17 | M >> 4 << 24;
    for (int k = 0; k < K; k += K_PER_MMA)
      asm volatile("{ .reg .pred adds; setp.ne.u32 adds, %4, 0;"
                   "tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %2, %3, adds; }" ::"r"(sums),
                   "l"(a.descriptor(k)), "l"(b.descriptor(k)), "r"(F32_SUMS | shape), "r"(k) : "memory");
    asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(mbarrier));
  }
#ifdef WAIT
  for (uint32_t is_done = 0; !is_done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(is_done) : "r"(mbarrier) : "memory");
#endif
  __syncthreads();  // The product has been issued by now, but may not have ended.
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");

  for (int column = 0; column < N; column++) {
    float sum;
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1]; tcgen05.wait::ld.sync.aligned;"
                 : "=f"(sum) : "r"(sums + (32 * warp << 16) + column) : "memory");
    product[row * N + column] = sum;
  }
  asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
  __syncthreads();
  if (warp == 0) asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" ::"r"(sums), "n"(COLUMNS));
}

int main() {
  float *product;
  cudaMallocManaged(&product, M * N * sizeof(float));
  matmul<<<1, M>>>(product);
  cudaDeviceSynchronize();
  int wrong = 0;
  for (int i = 0; i < M * N; i++) {
    int wanted = 0;
    for (int k = 0; k < K; k++) wanted += a_at(i / N, k) * b_at(i % N, k);
    wrong += product[i] != wanted;
  }
  printf("%d of %d sums are wrong\n", wrong, M * N);
  return wrong != 0;
}
