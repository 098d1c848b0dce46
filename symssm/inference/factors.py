"""Moved to quadratic.py."""

from symssm.inference.quadratic import diagonalise

__all__ = ["diagonalise"]
