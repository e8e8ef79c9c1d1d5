"""Finds and loads operations, and gives each its floors and its declared variants."""
