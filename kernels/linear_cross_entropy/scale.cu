// Multiplies a gradient in place by a factor that only the card knows. That is usually 1, and the
// kernel then reads nothing else.
// Limit: memory bandwidth.
#include <stdint.h>

#include <formats.cuh>

using Element = DTYPE;
constexpr int kPerPiece = 16 / sizeof(Element);

struct alignas(16) Piece {
  Element elements[kPerPiece];
};

extern "C" __global__ void scale(Element* gradient, const float* given, int64_t count) {
  const float factor = *given;
  if (factor == 1) return;
  const auto multiply = [&](Element& element) { element = Element(float{element} * factor); };
  const int64_t thread = blockIdx.x * blockDim.x + threadIdx.x, pieces = count / kPerPiece;
  for (int64_t i = thread; i < pieces; i += gridDim.x * blockDim.x) {
    Piece piece = reinterpret_cast<Piece*>(gradient)[i];
    for (Element& element : piece.elements) multiply(element);
    reinterpret_cast<Piece*>(gradient)[i] = piece;
  }
  if (thread < count % kPerPiece) multiply(gradient[pieces * kPerPiece + thread]);
}
