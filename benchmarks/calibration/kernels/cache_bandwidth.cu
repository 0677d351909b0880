// Every block of 256 threads sums the same buffer, again and again. In a pass, a thread makes
// `rounds` rounds of 32 loads if ROUNDS is set, and then REST more.
template <bool ROUNDS, int REST>
__device__ void reread(double *out, const double *__restrict__ b, int rounds, int passes, int zero) {
  double sum = 0;
  b += threadIdx.x;
  for (int pass = 0; pass < passes; pass++) {
    b += zero;
    const double *next = b;
    if (ROUNDS) {
#pragma unroll 1
      for (int round = 0; round < rounds; round++, next += 32 * 256) {
#pragma unroll
        for (int k = 0; k < 32; k++) sum += next[256 * k];
      }
    }
#pragma unroll
    for (int k = 0; k < REST; k++) sum += next[256 * k];
    sum *= 1.5;
  }
  if (sum == 77.0) out[threadIdx.x] = sum;
}

#define REREAD(name, ROUNDS, REST)                                                                        \
  extern "C" __global__ void name##_##REST(double *out, const double *__restrict__ b, int rounds,         \
                                           int passes, int zero) {                                        \
    reread<ROUNDS, REST>(out, b, rounds, passes, zero);                                                   \
  }

REREAD(unrolled, false, 4)
REREAD(unrolled, false, 12)
REREAD(unrolled, false, 30)
REREAD(unrolled, false, 48)
REREAD(looped, true, 0)
REREAD(looped, true, 6)
REREAD(looped, true, 12)
