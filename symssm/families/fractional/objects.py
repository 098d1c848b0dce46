"""The Lie brackets and the Lamperti map of a model whose states are all seen, for users."""

import sympy

from symssm.families.fractional.algebra import FractionalSystem, fractional_system
from symssm.spec.description import Spec
from symssm.support.errors import ModelError
from symssm.symbolic.objects import Makers


def objects(spec: Spec) -> Makers:
    system = fractional_system(spec)
    return {
        "brackets": lambda: {pair: system.epsilon**2 * each for pair, each in system.brackets.items()},
        "lamperti": lambda: _lamperti(system),
    }


def _lamperti(system: FractionalSystem) -> sympy.Matrix:
    """A map whose Jacobian is the diffusion's inverse. Without a closed form, integrals along the axes."""
    if system.obstacle:
        raise ModelError(system.obstacle)
    states, u = system.scope.states, sympy.Dummy("u", real=True)

    def leg(slope: sympy.Expr, axis: int) -> sympy.Expr:
        along = slope.xreplace({states[axis]: u, **dict.fromkeys(states[axis + 1 :], sympy.S.One)})
        return sympy.Integral(along, (u, 1, states[axis])) if along != 0 else along

    found = system.lamperti or [sum(map(leg, row, range(len(row)))) for row in system.inverse.tolist()]
    return sympy.Matrix([each / scale for each, scale in zip(found, system.scales, strict=True)])
