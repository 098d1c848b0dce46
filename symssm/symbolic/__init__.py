"""Coefficients and checks in sympy. Imported only on a cache miss, or for a check."""
