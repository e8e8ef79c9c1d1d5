// y = x w in FP32. A block takes a tile through shared memory, and each thread a patch of that.

// A thread's columns are not contiguous, but interleaved with other threads' in groups of `kRun`.
// A warp then reads consecutive words of the tile of w in shared memory, without bank conflicts.
template <int kTileM, int kTileN, int kTileK, int kPatchM, int kPatchN, int kPad>
__global__ void __launch_bounds__(kTileM / kPatchM * kTileN / kPatchN)
    sgemm(const float* __restrict__ x, const float* __restrict__ w, float* y, int m, int n, int k) {
  constexpr int kAcross = kTileN / kPatchN, kThreads = kTileM / kPatchM * kAcross;
  constexpr int kRun = kPatchN < 4 ? kPatchN : 4;
  __shared__ __align__(16) float x_tile[kTileK][kTileM + kPad];
  __shared__ __align__(16) float w_tile[kTileK][kTileN];
  const int top = blockIdx.y * kTileM, left = blockIdx.x * kTileN;
  const int row = threadIdx.x / kAcross * kPatchM;
  const auto column = [](int j) {
    return (j / kRun * kAcross + threadIdx.x % kAcross) * kRun + j % kRun;
  };
  float sums[kPatchM][kPatchN] = {};
  for (int first = 0; first < k; first += kTileK) {
#pragma unroll 8
    for (int i = threadIdx.x; i < kTileM * kTileK; i += kThreads) {
      const int r = top + i / kTileK, d = first + i % kTileK;
      x_tile[i % kTileK][i / kTileK] = r < m && d < k ? x[size_t(r) * k + d] : 0;
    }
#pragma unroll 8
    for (int i = threadIdx.x; i < kTileK * kTileN; i += kThreads) {
      const int d = first + i / kTileN, c = left + i % kTileN;
      w_tile[i / kTileN][i % kTileN] = d < k && c < n ? w[size_t(d) * n + c] : 0;
    }
    __syncthreads();
#pragma unroll 8
    for (int d = 0; d < kTileK; ++d) {
#pragma unroll
      for (int i = 0; i < kPatchM * kPatchN; ++i) {
        sums[i / kPatchN][i % kPatchN] +=
            x_tile[d][row + i / kPatchN] * w_tile[d][column(i % kPatchN)];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kPatchM * kPatchN; ++i) {
    const int r = top + row + i / kPatchN, c = left + column(i % kPatchN);
    if (r < m && c < n) y[size_t(r) * n + c] = sums[i / kPatchN][i % kPatchN];
  }
}
