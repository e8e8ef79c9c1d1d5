// The little of CUDA's runtime that a host launcher usually needs. Every call ends before it
// returns.
#pragma once
#include <driver_types.h>
#include <string.h>

#include "executor.h"

// These keep the real headers out, wherever a user's include path has them.
#define __CUDA_RUNTIME_H__
#define __CUDA_RUNTIME_API_H__
#define __DEVICE_LAUNCH_PARAMETERS_H__
#define CUDART_VERSION 13000

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "a CUDA error"; }

template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute, int) {
  return cudaSuccess;
}
inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
  executor::check_from_host(to, bytes, true);
  return memset(to, byte, bytes), cudaSuccess;
}
inline cudaError_t cudaMemset(void* to, int byte, size_t bytes) {
  return cudaMemsetAsync(to, byte, bytes, 0);
}
template <typename T>
cudaError_t cudaMalloc(T**, size_t) {
  executor::unsupported("cudaMalloc, and a timed graph cannot hold it either: use a `workspace`");
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t) {
  return memcpy(to, from, bytes), cudaSuccess;
}
template <typename T>
cudaError_t cudaMemcpyToSymbolAsync(T& symbol, const void* from, size_t bytes, size_t offset,
                                    cudaMemcpyKind, cudaStream_t) {
  if (offset + bytes > sizeof symbol) return cudaErrorInvalidValue;
  return memcpy((char*)&symbol + offset, from, bytes), cudaSuccess;
}

namespace executor {

// build/host_text.py turns `kernel<<<...>>>` into a call of this.
template <typename Kernel>
auto configured(Kernel kernel, dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t = 0) {
  return [=](auto... arguments) {
    const auto bound = [=] { kernel(arguments...); };
    const auto entry = [](const Argument* closure, size_t) {
      (*reinterpret_cast<decltype(&bound)>(closure))();
    };
    launch_from_host(entry, {&bound, sizeof bound}, grid, block, shared_bytes);
  };
}

}  // namespace executor
