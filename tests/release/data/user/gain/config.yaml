experiments:
  - name: "gain"
    operation: "./gain"
    shapes: {M: [64, 1024, 8192], N: 4096}
    modes: serial
