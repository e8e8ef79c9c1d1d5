"""What runs a launch: the GPU, the CPU executor, cuBLASLt."""
