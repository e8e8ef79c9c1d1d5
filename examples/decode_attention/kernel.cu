// A block for each head. Its warps take the keys in turn, each with an online softmax of its own,
// and are merged at the end. Limit: a warp has only one key and one value in flight.
#include <cuda_bf16.h>

using bf16 = __nv_bfloat16;

template <int kWidth, int kWarps>
__global__ void decode(const bf16* q, const bf16* k, const bf16* v, const int* lengths, bf16* o,
                       size_t capacity) {
  constexpr int kEach = kWidth / 32;
  const size_t head = blockIdx.y * gridDim.x + blockIdx.x;
  const int warp = threadIdx.x / 32, first = threadIdx.x % 32 * kEach;
  float query[kEach], weighted[kEach] = {}, peak = -INFINITY, total = 0;
  for (int i = 0; i < kEach; ++i) query[i] = float(q[head * kWidth + first + i]) * rsqrtf(kWidth);

  for (int key = warp; key < lengths[blockIdx.y]; key += kWarps) {
    const size_t start = (head * capacity + key) * kWidth + first;
    float score = 0;
    for (int i = 0; i < kEach; ++i) score += query[i] * float(k[start + i]);
    for (int by = 16; by; by /= 2) score += __shfl_xor_sync(~0u, score, by);
    if (score == -INFINITY) continue;
    const float higher = fmaxf(peak, score);
    const float fade = __expf(peak - higher), weight = __expf(score - higher);
    peak = higher, total = total * fade + weight;
    for (int i = 0; i < kEach; ++i) weighted[i] = weighted[i] * fade + weight * float(v[start + i]);
  }

  __shared__ float peaks[kWarps], totals[kWarps], parts[kWarps][kWidth];
  if (first == 0) peaks[warp] = peak, totals[warp] = total;
  for (int i = 0; i < kEach; ++i) parts[warp][first + i] = weighted[i];
  __syncthreads();
  for (float each : peaks) peak = fmaxf(peak, each);
  for (int column = threadIdx.x; column < kWidth; column += blockDim.x) {
    float sum = 0, all = 0;
    for (int w = 0; w < kWarps; ++w) {
      const float fade = __expf(peaks[w] - peak);
      sum += fade * parts[w][column], all += fade * totals[w];
    }
    o[head * kWidth + column] = sum / all;
  }
}
