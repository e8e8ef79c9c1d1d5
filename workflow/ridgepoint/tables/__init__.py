"""Parquet tables, and the ranking read from them."""
