"""Runs operations on a caller's arrays. It imports no operation."""
