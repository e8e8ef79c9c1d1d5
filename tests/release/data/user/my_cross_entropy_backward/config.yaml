experiments:
  - name: "my_cross_entropy_backward"
    operation: "cross_entropy_backward"
    shapes: {"B": 8, "T": 1024, "V": 50257}
    kernels:
      "my_cross_entropy_backward":
        source: "./my_cross_entropy_backward/kernel.cu"
        like: "thread_per_element" # Or give grid, block and arguments: see docs/own_kernels.md.
