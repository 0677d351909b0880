namespace maths {
template <class T> __global__ void scale(T* values, T factor) { values[threadIdx.x] *= factor; }
template __global__ void scale(int*, int);
template __global__ void scale(float*, float);
}

__global__ void overrun(int* values) { static int table[4]; table[*values + 4] = 1; *values = table[0]; }
