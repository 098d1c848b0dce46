"""A linear model's drift and design at a random point, modulo a prime."""

import random
from collections.abc import Mapping

import sympy

from symssm.families.linear.algebra import linear_system
from symssm.spec.description import Spec


def equilibrium(drift: list[list[int]], settled: list[int], prime: int) -> list[list[int]]:
    """The settled states' rest, as weights on all states, from the residues of the drift."""
    rows = sympy.Matrix(drift)[settled, :]
    return [
        [int(entry % prime) for entry in row] for row in (-rows[:, settled].inv_mod(prime) * rows).tolist()
    ]


def drift_and_design(spec: Spec, fixed: Mapping[str, float], prime: int) -> list[list[list[int]]]:
    """Every part that is not a rational function counts as a further unknown."""
    system, draws = linear_system(spec, fixed), random.Random(0)
    unknowns: dict[sympy.Expr, int] = {}

    def residue(expression: sympy.Expr) -> int:
        if expression.is_Rational:
            return int(expression.p * pow(expression.q, prime - 2, prime) % prime)
        if expression.is_Pow and expression.exp.is_Integer:
            return pow(residue(expression.base), int(expression.exp) % (prime - 1), prime)
        if expression.is_Add or expression.is_Mul:
            return int(expression.func(*map(residue, expression.args)) % prime)
        return unknowns.setdefault(expression, draws.randrange(1, prime))

    return [[[residue(entry) for entry in row] for row in m.tolist()] for m in (system.drift, system.design)]
