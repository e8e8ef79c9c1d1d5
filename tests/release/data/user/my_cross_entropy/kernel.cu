// A block for each row, one logit a load: a pass for the largest, one for the sum, one to write.
// Limit: it reads each row three times, with too few bytes in flight.
#include "softmax.cuh"

extern "C" __global__ void three_passes(const Problem p) {
  __shared__ float4 tops[32], sums[32];
  Logit* const row = p.row(blockIdx.x);
  const auto for_each_column = [&](auto visit) {
    for (uint32_t column = threadIdx.x; column < p.vocabulary; column += blockDim.x) visit(column);
  };
  if (p.targets[blockIdx.x] == p.ignore_index) {
    for_each_column([&](int column) { row[column] = static_cast<Logit>(0.0f); });
    if (threadIdx.x == 0) p.losses[blockIdx.x] = 0;
    return;
  }
  Normaliser mine;
  for_each_column([&](int column) { mine.top = fmaxf(mine.top, row[column]); });
  mine = mine.over_block(tops);
  for_each_column([&](int column) { mine.sum += exp_of_difference(row[column], mine.top); });
  const Gradient gradient(p, blockIdx.x, mine.over_block(sums), threadIdx.x == 0);
  for_each_column(
      [&](int column) { row[column] = static_cast<Logit>(gradient.at(column, row[column])); });
}
