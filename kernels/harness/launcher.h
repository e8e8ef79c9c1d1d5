// Calls a host launcher from a table of arguments, and says how that went. A build with launchers
// includes this after its source. device/launcher.py reads the outcome.
#pragma once
#include <cuda_runtime.h>
#include <stdio.h>
#include <string.h>

#include <exception>
#include <type_traits>
#include <utility>

namespace ridgepoint {

struct Argument {
  const void* value;
  size_t bytes;
};

struct Outcome {
  enum Kind : int { kDone, kFailed, kRefused } kind;
  char text[252];

  template <typename... Values>
  void set(Kind new_kind, const char* format, Values... values) {
    kind = new_kind;
    snprintf(text, sizeof text, format, values...);
  }
};

// A launcher may return nothing, a status that is zero or true for success, or the reason why it
// does not take this problem.
template <typename Result>
void note(Result result, Outcome& outcome) {
  if constexpr (std::is_convertible_v<Result, const char*>) {
    if (result) outcome.set(Outcome::kRefused, "%s", result);
  } else if constexpr (std::is_same_v<Result, cudaError_t>) {
    if (result) outcome.set(Outcome::kFailed, "returned: %s", cudaGetErrorString(result));
  } else if constexpr (std::is_integral_v<Result> || std::is_enum_v<Result>) {
    const int status = static_cast<int>(result);
    if (status != std::is_same_v<Result, bool>)
      outcome.set(Outcome::kFailed, "returned %d", status);
  }
}

template <typename Result, typename... Parameters, size_t... Index>
void call(Result (*launcher)(Parameters...), const Argument* arguments, Outcome& outcome,
          std::index_sequence<Index...>) {
  const size_t sizes[] = {sizeof(Parameters)..., 0};
  for (size_t i = 0; i < sizeof...(Index); ++i) {
    if (arguments[i].bytes == sizes[i]) continue;
    return outcome.set(Outcome::kFailed, "takes %zu bytes as argument %zu, not %zu", sizes[i],
                       i + 1, arguments[i].bytes);
  }
  const auto run = [&] {
    return launcher(*static_cast<const std::decay_t<Parameters>*>(arguments[Index].value)...);
  };
  try {
    if constexpr (std::is_void_v<Result>) {
      run();
    } else {
      note(run(), outcome);
    }
  } catch (const std::exception& error) {
    outcome.set(Outcome::kFailed, "threw: %s", error.what());
  }
  const cudaError_t error = cudaGetLastError();
  if (error && outcome.kind == Outcome::kDone) {
    outcome.set(Outcome::kFailed, "%s", cudaGetErrorString(error));
  }
}

template <typename Result, typename... Parameters>
void call(Result (*launcher)(Parameters...), const Argument* arguments, Outcome* outcome) {
  outcome->kind = Outcome::kDone;
  call(launcher, arguments, *outcome, std::index_sequence_for<Parameters...>{});
}

}  // namespace ridgepoint

// Much public code calls these two, which a graph cannot capture. The linker sends the calls here.
// A stream keeps its work in order anyway, so during a capture there is no need to wait.
#ifndef EXECUTOR_EXPORT
extern "C" cudaError_t __real_cudaDeviceSynchronize();
extern "C" __attribute__((visibility("hidden"))) cudaError_t __wrap_cudaDeviceSynchronize() {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(cudaStreamPerThread, &status);
  return status == cudaStreamCaptureStatusNone ? __real_cudaDeviceSynchronize() : cudaSuccess;
}
extern "C" __attribute__((visibility("hidden"))) cudaError_t __wrap_cudaMemset_ptds(void* to,
                                                                                    int byte,
                                                                                    size_t bytes) {
  return cudaMemsetAsync(to, byte, bytes, cudaStreamPerThread);
}
#endif

#define RIDGEPOINT_LAUNCHER(NUMBER, ...)                                               \
  extern "C" __attribute__((visibility("default"))) void ridgepoint_launcher_##NUMBER( \
      const ridgepoint::Argument* arguments, ridgepoint::Outcome* outcome) {           \
    ridgepoint::call(&__VA_ARGS__, arguments, outcome);                                \
  }
