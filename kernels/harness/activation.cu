// SiLU, as a framework would launch it between two layers: it knows nothing of dependent launch.
#include <stdint.h>

#include <formats.cuh>

template <typename Element>
struct alignas(16) Piece {
  Element values[16 / sizeof(Element)];
};

template <typename Element>
__device__ inline void activate(const Piece<Element>* in, Piece<Element>* out, int64_t pieces) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= pieces) return;
  Piece<Element> piece = in[i];
  for (Element& value : piece.values) {
    const float v = static_cast<float>(value);
    value = static_cast<Element>(v / (1 + __expf(-v)));
  }
  out[i] = piece;
}

#define DEFINE_ACTIVATE(NAME, ELEMENT)                                                      \
  extern "C" __global__ void activate_##NAME(const Piece<ELEMENT>* in, Piece<ELEMENT>* out, \
                                             int64_t pieces) {                              \
    activate(in, out, pieces);                                                              \
  }

DEFINE_ACTIVATE(e4m3, e4m3)
DEFINE_ACTIVATE(bf16, bf16)
DEFINE_ACTIVATE(fp16, fp16)
DEFINE_ACTIVATE(fp32, float)
