"""Expressions in, the text of a numba module out. Imported only on a cache miss."""
