experiments:
  - name: "my_lora"
    operation: "lora"
    shapes: {"M": 128, "N": 64, "K": 256, "R": 32}
    kernels:
      "my_lora":
        source: "./my_lora/kernel.cu"
        like: "naive" # Or give grid, block and arguments: see docs/own_kernels.md.
