"""Nonlinear SDEs driven by fractional Brownian motion."""
