experiments:
  - name: "my_gemm_fp8"
    operation: "gemm_fp8"
    shapes: {"M": [16, 32, 64], "N": 14336, "K": 4096}
    kernels:
      "my_gemm_fp8":
        source: "./my_gemm_fp8/kernel.cu"
        like: "naive" # Or give grid, block and arguments: see docs/own_kernels.md.
