"""Checks candidates against the reference."""
