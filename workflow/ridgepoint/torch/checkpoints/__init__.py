"""Reads and writes the published formats of quantised models. docs/checkpoints.md lists them."""
