// The small sweep's kernel, with a host launcher.
#define UNROLL 4
#include "../rmsnorm/kernel.cu"

void run(const float* x, const float* gain, float* y, int rows, int columns) {
  rmsnorm<<<rows, 256>>>(x, gain, y, columns);
}
