"""The steady state of a Kalman filter, in discrete and in continuous time, with derivatives."""

import math

import numpy as np

from symssm.arrays import Floats
from symssm.compiled.algebra import Jets
from symssm.compiled.kernel import kernel
from symssm.compiled.matrices import add, inner, outer, product, scaled, shifted, solve, transposed
from symssm.linear.basis import Unsettled
from symssm.linear.transitions import growth_of


def discrete_riccati(transition: Jets, precision: Jets, noise: Jets) -> Jets:
    """The solution of P = transition (P^-1 + precision)^-1 transition' + noise."""
    solution, settled = riccati(transition.array, precision.array, noise.array)
    if not settled:
        raise Unsettled
    return Jets(solution)


def continuous_riccati(drift: Jets, precision: Jets, noise: Jets) -> Jets:
    """The maximal solution of drift P + P drift' - P precision P + noise = 0, by a Cayley transform."""
    rate = 2 * math.hypot(
        abs(drift.value * drift.value.T).sum() ** 0.5, abs((noise.value * precision.value).sum()) ** 0.5
    )
    shifted = drift - rate * np.eye(len(drift))
    inverse, _ = shifted.T.inverse()
    factor = 2 * rate * (shifted + noise @ inverse @ precision).inverse()[0]
    return discrete_riccati(
        factor + np.eye(len(drift)), inverse @ precision @ factor, factor @ noise @ inverse
    )


@kernel(compact=True)
def riccati(transition: Floats, precision: Floats, noise: Floats) -> tuple[Floats, bool]:
    """As `discrete_riccati`, and whether it settled. Each round doubles the filter's steps."""
    precision, noise, forgotten = scaled(1.0, precision), scaled(1.0, noise), 0
    for _ in range(60):
        system = shifted(product(precision, noise), 1.0)
        damped = solve(system, transposed(transition))[0]
        add(precision, 1.0, inner(transition, product(solve(system, precision)[0], transition)))
        add(noise, 1.0, outer(inner(damped, noise), transition))
        transition = inner(damped, transition)
        growth = growth_of(transition)
        forgotten += growth < 1e-6
        if forgotten == 3 or growth == math.inf:
            break
    return noise, forgotten == 3
