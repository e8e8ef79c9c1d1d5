"""Decodes a converted model with one graph for each step. docs/decoder.md describes it."""
