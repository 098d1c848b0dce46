"""What a Model needs of the fractional family."""

from symssm.fractional.information import information, limit_contrast
from symssm.fractional.methods import likelihood
from symssm.fractional.simulation import simulate

__all__ = ["information", "likelihood", "limit_contrast", "simulate"]
