// Each block counts in shared memory, and adds its bins to the result once.
// Limit: a load and an atomic for every byte.
__global__ void histogram(const unsigned char* x, unsigned* counts, size_t n) {
  extern __shared__ unsigned bins[];
  bins[threadIdx.x] = 0;
  __syncthreads();
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    atomicAdd(&bins[__ldcs(x + i)], 1);
  }
  __syncthreads();
  atomicAdd(&counts[threadIdx.x], bins[threadIdx.x]);
}
