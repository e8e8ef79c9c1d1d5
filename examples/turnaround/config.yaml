budget_s: 4
experiments:
  - name: rmsnorm
    operation: ./rmsnorm
    shapes: [4096x4096, 8192x1024, 1024x16384]
    modes: serial
