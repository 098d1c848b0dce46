"""The polynomial through a function's values at Chebyshev points, which include both ends of (0, 1)."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

POINTS = 10
NODES = (1 - np.cos(np.pi * np.arange(POINTS) / (POINTS - 1))) / 2

# Values to Chebyshev coefficients, and those to derivatives at 0. The product of the two would lose digits.
TO_SERIES = np.ascontiguousarray(np.linalg.inv(chebyshev.chebvander(2 * NODES - 1, POINTS - 1)))
TO_DERIVATIVES = np.zeros((POINTS, POINTS))
for _degree in range(POINTS):
    _powers = Chebyshev.basis(_degree, domain=[0, 1]).convert(kind=Polynomial).coef.astype(float)
    TO_DERIVATIVES[: _degree + 1, _degree] = [math.factorial(k) * each for k, each in enumerate(_powers)]

TOLERANCE = 1e-10  # on the last two coefficients, as a share of the function. The error is far below them.
ROUNDING = 1e-15  # of the time, whose effect on the function no shorter piece removes
