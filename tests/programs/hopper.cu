// Clusters and tensor maps, as a program reaches them. Prints the first check that fails.

#include <cooperative_groups.h>
#include <cstdio>
#include <cuda.h>
#include <cuda/barrier>
#include <cudaTypedefs.h>

#define CHECK(condition) if (!(condition)) printf("line %d: %s\n", __LINE__, #condition), exit(99)
#define OK(call) CHECK((call) == 0)

namespace tma = cuda::device::experimental;

// Each block reads the number of the next block in its cluster, from that block's shared memory.
__device__ void pass_round(int* out) {
    __shared__ int own;
    auto cluster = cooperative_groups::this_cluster();
    own = blockIdx.x;
    cluster.sync();
    out[blockIdx.x] = *cluster.map_shared_rank(&own, (cluster.block_rank() + 1) % cluster.num_blocks());
    cluster.sync();
}

__global__ void in_any_cluster(int* out) { pass_round(out); }
__global__ void __cluster_dims__(4) in_fours(int* out) { pass_round(out); }

__global__ void fetch_tile(const __grid_constant__ CUtensorMap map, int x, int y, int* out) {
    __shared__ alignas(128) int tile[8];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    init(&barrier, 1);
    tma::fence_proxy_async_shared_cta();
    tma::cp_async_bulk_tensor_2d_global_to_shared(tile, &map, x, y, barrier);
    barrier.wait(cuda::device::barrier_arrive_tx(barrier, 1, sizeof tile));
    for (int i = 0; i < 8; i++) out[i] = tile[i];
}

void expect_rings(const int* out, int blocks, int size) {
    OK(cudaGetLastError());
    OK(cudaDeviceSynchronize());
    for (int block = 0; block < blocks; block++) CHECK(out[block] == block / size * size + (block + 1) % size);
}

void clusters(int* out) {
    in_fours<<<8, 1>>>(out);
    expect_rings(out, 8, 4);
    in_fours<<<6, 1>>>(out);
    CHECK(cudaGetLastError() == cudaErrorInvalidClusterSize);
    cudaFuncAttributes function;
    OK(cudaFuncGetAttributes(&function, in_fours));
    CHECK(function.requiredClusterWidth == 4 && function.requiredClusterDepth == 1);

    cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};
    cudaLaunchConfig_t configuration = {16, 1, 0, 0, &attribute, 1};
    attribute.val.clusterDim = {2, 1, 1};
    OK(cudaLaunchKernelEx(&configuration, in_any_cluster, out));
    expect_rings(out, 16, 2);
    CHECK(cudaLaunchKernelEx(&configuration, in_fours, out) == cudaErrorInvalidClusterSize);

    int number;
    attribute.val.clusterDim.x = 16;
    CHECK(cudaLaunchKernelEx(&configuration, in_any_cluster, out) == cudaErrorInvalidClusterSize);
    cudaGetLastError();
    OK(cudaOccupancyMaxPotentialClusterSize(&number, in_any_cluster, &configuration));
    CHECK(number == 8);
    OK(cudaFuncSetAttribute(in_any_cluster, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    OK(cudaLaunchKernelEx(&configuration, in_any_cluster, out));
    expect_rings(out, 16, 16);

    OK(cudaFuncSetAttribute(in_any_cluster, cudaFuncAttributeMaxDynamicSharedMemorySize, 200000));
    configuration.dynamicSmemBytes = 200000;
    OK(cudaOccupancyMaxActiveClusters(&number, in_any_cluster, &configuration));
    CHECK(number == 132 / 16);
}

void tensor_maps(int* out, PFN_cuTensorMapEncodeTiled_v12000 encode) {
    int* matrix;
    OK(cudaMallocManaged(&matrix, 64 * sizeof(int)));
    for (int i = 0; i < 64; i++) matrix[i] = 100 + i;
    cuuint64_t sizes[] = {8, 3}, strides[] = {16 * sizeof(int)};
    cuuint32_t box[] = {4, 2}, steps[] = {1, 1};
    CUtensorMap map;
    auto make = [&] {
        return encode(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, matrix, sizes, strides, box, steps,
                      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
                      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    };
    OK(make());
    fetch_tile<<<1, 1>>>(map, 4, 2, out);
    OK(cudaDeviceSynchronize());
    for (int i = 0; i < 8; i++) CHECK(out[i] == (i < 4 ? 136 + i : 0));
    OK(cuTensorMapReplaceAddress(&map, matrix + 8));
    fetch_tile<<<1, 1>>>(map, 0, 0, out);
    OK(cudaDeviceSynchronize());
    CHECK(out[0] == 108 && out[7] == 127);

    const char* name;
    box[0] = 3;
    OK(cuGetErrorName(make(), &name));
    CHECK(!strcmp(name, "CUDA_ERROR_INVALID_VALUE"));
    OK(cudaGetLastError());
}

int main() {
    int* out;
    void* found;
    cudaDriverEntryPointQueryResult outcome;
    OK(cudaMallocManaged(&out, 16 * sizeof(int)));
    clusters(out);
    OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault, &outcome));
    CHECK(outcome == cudaDriverEntryPointSuccess);
    tensor_maps(out, (PFN_cuTensorMapEncodeTiled_v12000)found);
    tensor_maps(out, cuTensorMapEncodeTiled);
    puts("done");
}
