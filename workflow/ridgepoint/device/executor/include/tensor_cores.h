// What the emulations of mma and wgmma ask of the executor.
#pragma once
#include <stdint.h>

namespace executor {

enum Format { kE4m3, kE5m2, kBf16, kFp16 };

struct Operands {
  Format a, b;
  bool a_is_mn_major = false, b_is_mn_major = false;
};

void mma(Operands, float (&d)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]);
void issue_wgmma(Operands, float* d, int count, uint64_t a, uint64_t b, bool accumulate);
void issue_wgmma(Operands, float* d, int count, const uint32_t (&a)[4], uint64_t b,
                 bool accumulate);
void commit_wgmma();
void finish_wgmma(bool leave_newest_group);

}  // namespace executor
