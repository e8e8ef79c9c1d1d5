# Five operations as a user would write them. Two need PyTorch, and one also Triton.
# The first shape of each is small enough to be checked with no GPU.
experiments:
  - {name: grouped_gemm, operation: examples/grouped_gemm, shapes: [9x4x6x40, 64x32x2048x2048], modes: serial}
  - {name: decode_attention, operation: examples/decode_attention, shapes: [2x2x40x64, 16x8x2048x128], modes: serial}
  - {name: histogram, operation: examples/histogram, shapes: [5000, 100000000], modes: serial}
  - {name: dot_product, operation: examples/dot_product, shapes: [5000, 16000000], modes: serial}
  - {name: triton_softmax, operation: examples/triton_softmax, shapes: [8x100, 4096x4096], modes: serial}
