"""Bytes to a table, and the cache."""
