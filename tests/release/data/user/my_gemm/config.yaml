experiments:
  - name: "my_gemm"
    operation: "gemm"
    shapes: {"transformer": {"batch": 8, "sequence": 512, "heads": 16, "head_size": 64}}
    kernels:
      "my_gemm":
        source: "./my_gemm/kernel.cu"
        like: "naive" # Or give grid, block and arguments: see docs/own_kernels.md.
