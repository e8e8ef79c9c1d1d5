// y[m,n] = x_scale w_scale x[m,k] w[n,k]^T, as every variant receives it. All are row-major.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <stdint.h>

struct Problem {
  const __nv_fp8_e4m3* x;
  const __nv_fp8_e4m3* w;
  const float* x_scale;
  const float* w_scale;
  __nv_bfloat16* y;
  int m, n, k;

  __device__ const __nv_fp8_e4m3* x_row(int64_t row) const { return x + row * k; }
  __device__ const __nv_fp8_e4m3* w_row(int64_t row) const { return w + row * k; }
  __device__ float scale() const { return *x_scale * *w_scale; }

  __device__ void store(int64_t row, int64_t column, float sum) const {
    y[row * n + column] = __float2bfloat16(sum * scale());
  }
};
