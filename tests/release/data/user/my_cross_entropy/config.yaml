experiments:
  - name: "my_cross_entropy"
    operation: "cross_entropy"
    shapes: {"B": 8, "T": 1024, "V": [50257, 50304, 128256]}
    kernels:
      "my_cross_entropy":
        source: "./my_cross_entropy/kernel.cu"
        like: "three_passes" # Or give grid, block and arguments: see docs/own_kernels.md.
