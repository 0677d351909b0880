// One block loads the same few elements again and again, in a pattern set by `stride` and `pitch`.
template <typename T>
__device__ void strides(T *out, const T *b, int stride, int pitch, int trips, int zero) {
  b += threadIdx.x % 64 * stride + (threadIdx.y % 32 + 1) * pitch;
  T sum = 0;
#pragma unroll 1
  for (int trip = 0; trip < trips; trip++) {
    b += zero;
#pragma unroll
    for (int k = 0; k < 32; k += 8) sum += b[k] * b[k + 4];
  }
  if (sum == 77) *out = sum;
}

extern "C" __global__ void strides_f32(float *out, const float *b, int stride, int pitch, int trips, int zero) {
  strides(out, b, stride, pitch, trips, zero);
}

extern "C" __global__ void strides_f64(double *out, const double *b, int stride, int pitch, int trips, int zero) {
  strides(out, b, stride, pitch, trips, zero);
}
