// A block for each row, one logit a load: a pass for the largest, one for the sum, one to write.
// Limit: it reads each row three times, with too few bytes in flight.
#include "softmax.cuh"

extern "C" __global__ void three_passes(const Problem p) {
  __shared__ float4 tops[32], sums[32];
  const auto logit = [&](int column) { return capped(p.row(blockIdx.x)[column]); };
  const auto for_each_column = [&](auto visit) {
    for (uint32_t column = threadIdx.x; column < p.vocabulary; column += blockDim.x) visit(column);
  };
  const auto write = [&](auto gradient_at) {
    if (kGradient == Writes::none) return;
    Logit* const to = p.gradient_row(blockIdx.x);
    for_each_column([&](int column) { to[column] = static_cast<Logit>(gradient_at(column)); });
  };
  if (p.targets[blockIdx.x] == p.ignore_index) {
    if (threadIdx.x == 0) p.losses[blockIdx.x] = 0;
    return write([](int) { return 0.0f; });
  }
  Normaliser mine;
  for_each_column([&](int column) { mine.top = fmaxf(mine.top, logit(column)); });
  mine = mine.over_block(tops);
  for_each_column([&](int column) {
    mine.sum += exp_of_difference(logit(column), mine.top);
    mine.count(logit(column));
  });
  const Gradient gradient(p, blockIdx.x, mine.over_block(sums), threadIdx.x == 0);
  write([&](int column) { return gradient.at(column, logit(column)); });
}
