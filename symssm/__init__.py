"""Fit continuous-time stochastic models that are declared symbolically."""
