"""Moved to quadratic.py."""

from symssm.inference.quadratic import moved, stretch, stretches

__all__ = ["moved", "stretch", "stretches"]
