// The CPU executor's wmma, in plain FP32 or integers. A lane's part of the accumulator lies in one
// row, and the lane loads all of A and B that this part needs.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };
namespace precision {
struct tf32;
}

inline float __float_to_tf32(float x) {
  return __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1FFF);
}

template <typename Use, int M, int N, int K, typename T, typename Layout = void>
struct fragment {
  static constexpr bool kIsA = std::is_same_v<Use, matrix_a>, kIsB = std::is_same_v<Use, matrix_b>;
  static constexpr bool kIsTf32 = std::is_same_v<T, precision::tf32>;
  static constexpr int kPart = M * N / 32;
  static constexpr int num_elements = kIsA ? K : kIsB ? K * kPart : kPart;
  static constexpr int num_storage_elements = num_elements;
  using element_type = std::conditional_t<kIsTf32, float, T>;
  element_type x[num_elements];

  // Calls `visit(element, its_offset_in_memory)`.
  template <typename Visit>
  static void for_each(const void* start, unsigned pitch, bool by_rows, Visit visit) {
    if (reinterpret_cast<uintptr_t>(start) % 16 || pitch * sizeof(element_type) % 16) {
      executor::fail("gives wmma a matrix whose start or pitch is no multiple of 16 bytes");
    }
    __syncwarp();
    const int first = executor::lane_index() * kPart;
    for (int i = 0; i < num_elements; ++i) {
      const size_t row = kIsB ? i % K : first / N;
      const size_t column = kIsA ? i : first % N + (kIsB ? i / K : i);
      visit(i, by_rows ? row * pitch + column : column * pitch + row);
    }
    __syncwarp();
  }

  template <typename Sum>
  __attribute__((no_sanitize_thread)) void widen(Sum (&values)[num_elements]) const {
    for (int i = 0; i < num_elements; ++i) {
      values[i] = static_cast<Sum>(x[i]);
      if constexpr (kIsTf32) values[i] = __uint_as_float(__float_as_uint(x[i]) & ~0x1FFF);
    }
  }
};

template <typename Fragment, typename Value>
void fill_fragment(Fragment& f, const Value& value) {
  for (auto& element : f.x) element = value;
}

template <typename Use, int M, int N, int K, typename T, typename Layout, typename Element>
void load_matrix_sync(fragment<Use, M, N, K, T, Layout>& f, const Element* start, unsigned pitch,
                      layout_t layout = std::is_same_v<Layout, col_major> ? mem_col_major
                                                                          : mem_row_major) {
  f.for_each(start, pitch, layout == mem_row_major, [&](int i, size_t at) { f.x[i] = start[at]; });
}

template <typename Element, typename Fragment>
void store_matrix_sync(Element* start, const Fragment& f, unsigned pitch, layout_t layout) {
  f.for_each(start, pitch, layout == mem_row_major, [&](int i, size_t at) { start[at] = f.x[i]; });
}

template <typename D, typename A, typename B, typename C>
__attribute__((no_sanitize_thread)) void mma_sync(D& d, const A& a, const B& b, const C& c) {
  using Element = typename D::element_type;
  using Sum = std::conditional_t<std::is_arithmetic_v<Element>, Element, float>;
  __syncwarp();
  Sum row[A::num_elements], columns[B::num_elements];
  a.widen(row), b.widen(columns);
  for (int i = 0; i < D::num_elements; ++i) {
    Sum sum = static_cast<Sum>(c.x[i]);
    for (int k = 0; k < A::num_elements; ++k) sum += row[k] * columns[i * A::num_elements + k];
    d.x[i] = sum;
  }
}

}  // namespace nvcuda::wmma
