"""Compile, check, time and plot GPU kernels. docs/architecture.md is the map."""
