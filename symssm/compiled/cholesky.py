"""The factor of a small covariance matrix, inside a kernel."""

import math

from symssm.compiled.kernel import helper
from symssm.support.arrays import Floats


@helper
def cholesky(cov: Floats, root: Floats) -> None:
    """Fills in the lower factor of the leading block of a plain covariance matrix, which may be singular."""
    for i in range(len(root)):
        for j in range(i + 1):
            rest = cov[i, j]
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            if i == j:
                root[i, i] = 0.0 if rest <= 1e-14 * cov[i, i] else math.sqrt(rest)
            else:
                root[i, j] = rest / root[j, j] if root[j, j] else 0.0
