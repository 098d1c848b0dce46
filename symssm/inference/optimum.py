"""Moved to objective.py."""

from symssm.inference.objective import Optimum

__all__ = ["Optimum"]
