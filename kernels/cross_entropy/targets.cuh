// The type of a target, from the option target_dtype.
#pragma once
#include <stdint.h>

namespace target_types {
using i32 = int32_t;
using i64 = int64_t;
}  // namespace target_types

using TargetIndex = target_types::RIDGEPOINT_TARGET;
