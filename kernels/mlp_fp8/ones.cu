// Scales of 1 for a library, where the glue applies the true ones. It runs once, untimed.
extern "C" __global__ void fill_with_ones(float* ones, int count) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) ones[i] = 1;
}
