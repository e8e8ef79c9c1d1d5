"""Finds the compilers and turns sources into binaries."""
