// What the twins of mma and wgmma ask of the executor.
#pragma once
#include <stdint.h>

namespace executor {

struct Operands {
  bool a_is_e5m2, b_is_e5m2;
};

void mma(Operands, float (&d)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]);
void issue_wgmma(Operands, float* d, int count, uint64_t a, uint64_t b, bool accumulate);
void commit_wgmma();
void finish_wgmma();

}  // namespace executor
