// The executor's name for each of the kernels' number formats.
#pragma once
#include <formats.cuh>
#include <type_traits>

#include "tensor_cores.h"

namespace executor {

template <typename T>
constexpr Format kFormatOf = std::is_same_v<T, e4m3>   ? kE4m3
                             : std::is_same_v<T, e5m2> ? kE5m2
                             : std::is_same_v<T, bf16> ? kBf16
                                                       : kFp16;

}  // namespace executor
