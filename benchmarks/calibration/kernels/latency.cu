// One thread follows a chain of pointers. To reach the caches' steady state sooner, its warp first
// reads `warm` lines of the chain in order, 32 at a time.
extern "C" __global__ void chase(const long long *lines, const int *order, int warm, void **start,
                                 int trips, long long *out) {
  long long seen = 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < warm; i += 32) seen ^= lines[16 * order[i]];
  out[2] = seen;
  __syncwarp();
  if (threadIdx.x) return;

  void **p = start;
  long long begin = clock64();
#pragma unroll 1
  for (int trip = 0; trip < trips; trip++) {
#pragma unroll
    for (int hop = 0; hop < 32; hop++) {
      __builtin_assume(__isGlobal(p));
      p = (void **)*p;
    }
  }
  out[1] = (long long)p;
  out[0] = clock64() - begin;
}
