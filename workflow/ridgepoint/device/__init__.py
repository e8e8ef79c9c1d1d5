"""Runs launches: on a GPU, on the CPU executor, or through cuBLAS."""
