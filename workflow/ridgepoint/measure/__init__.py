"""Checks, timings and roofs, each in a worker process."""
