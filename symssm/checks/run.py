"""A model's check, from its options to its report."""

import contextlib
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from symssm import structure
from symssm.checks import practical
from symssm.checks.precision import Design, share
from symssm.checks.report import Report
from symssm.design import first_state, grid
from symssm.families.fractional.algebra import fractional_system
from symssm.families.fractional.checks import FractionalConditions
from symssm.families.linear.algebra import linear_system
from symssm.families.linear.checks import LinearConditions
from symssm.family import family_of
from symssm.spec.description import Spec
from symssm.spec.values import bounded_values, parameter_values
from symssm.support.errors import ModelError
from symssm.symbolic.arithmetic import Deadline, Undecided
from symssm.symbolic.condition import Condition, refuted, undecided

Values = Mapping[str, float]
Tests = dict[str, Callable[[], Condition]]
SECONDS = 3.0  # for each of: the whole range, the given values, and the limit contrast


def check(
    spec: Spec,
    at: Values | None,
    fixed: Values | None,
    precision: float | None,
    **plan: Any,
) -> Report:
    """`plan` holds n, dt, x0, method and inputs. The family is imported only if there is a design."""
    held = bounded_values(spec, fixed, "fixed")
    values = bounded_values(spec, at, "at") | held
    precision = None if precision is None else share(precision)
    verdict = structure.verdict(spec, held)
    conditions = _conditions(spec, held)
    if values != held:
        conditions = {
            name: _at_values(each, conditions[name]) for name, each in _conditions(spec, values).items()
        }
    kinds = structure.start_kinds(spec, held) if spec.family == "linear" else ()
    twins = structure.twins(spec, held) if kinds else ()
    starts = dict(zip((state.name for state in spec.states), kinds, strict=False))
    if all(option is None for option in (precision, plan["n"], plan["dt"])):
        return Report(spec, verdict, conditions, starts, twins)
    if plan["n"] is None or plan["dt"] is None or (at is None and verdict.free):
        raise ModelError("To predict standard errors, give all of at=, n= and dt=.")
    design = _design(spec, family_of(spec), verdict, values, **plan)
    if any(each.fatal for each in conditions.values()):
        return Report(spec, verdict, conditions, starts, twins)
    if design.method is not None:  # a method that does not apply is an error, and no verdict on the model
        _ = design.information
    practice = _linear_practice if spec.family == "linear" else _fractional_practice
    conditions |= practice(design, verdict, values)
    if "information" not in vars(design):  # it could not be worked out, and the conditions say why
        return Report(spec, verdict, conditions, starts, twins)
    return Report(spec, verdict, conditions, starts, twins, design, _quasi_bias(design), precision)


def _conditions(spec: Spec, values: Values) -> dict[str, Condition]:
    if spec.family == "linear":
        return _decided(LinearConditions(linear_system(spec, values), Deadline(SECONDS)).tests())
    return _decided(FractionalConditions(fractional_system(spec, values), Deadline(SECONDS)).tests())


def _decided(tests: Tests) -> dict[str, Condition]:
    found = {}
    for name, test in tests.items():
        try:
            found[name] = test()
        except Undecided as reason:
            found[name] = undecided(f"It is undecided, because {reason}.")
    return found


def _at_values(here: Condition, everywhere: Condition) -> Condition:
    """The verdict at the given values, with what is known of the others."""
    further = [text for text in everywhere.findings if text not in here.findings]
    if further and everywhere.holds is False:
        return here.adding("Away from the given values:", *further)
    return here


def _design(
    spec: Spec,
    family: ModuleType,
    verdict: structure.Verdict,
    values: Values,
    n: Any,
    dt: Any,
    x0: Any,
    method: Any,
    inputs: Any,
) -> Design:
    theta = parameter_values(spec, values, "at")
    held = {name: value for name, value in values.items() if name not in verdict.free}
    edge = {p.name for p in spec.free if values[p.name] in (p.min, p.max)}
    edge |= {name for name in verdict.even if values[name] == 0}
    free = np.array([name not in held and name not in edge for name in spec.names], dtype=bool)
    extras = {"inputs": inputs} | ({"fixed": held} if spec.family == "linear" else {})
    return Design(spec, family, theta, free, *grid(n, dt), first_state(spec, x0), method, extras)


def _linear_practice(design: Design, verdict: structure.Verdict, values: Values) -> dict[str, Condition]:
    from symssm.families.linear import limits

    found = {"information": practical.information(design)}
    with contextlib.suppress(ModelError):  # the contrasts exist only where "quasi" applies
        contrasts = limits.Contrasts(design.spec, design.theta)
        found["separation"] = practical.separation(
            design, verdict, lambda theta: sum(contrasts(theta)), design.free, Deadline(SECONDS)
        )
    return found | practical.resolution(design, linear_system(design.spec, values))


def _fractional_practice(design: Design, verdict: structure.Verdict, values: Values) -> dict[str, Condition]:
    from symssm.families.fractional.information import limit_contrast

    def contrast(theta: np.ndarray) -> float:
        options = (design.n, design.dt, design.x0)
        return float(limit_contrast(design.spec, theta, design.theta, *options, **design.extras))

    if verdict.identifiable is False:  # the information is a mean over paths, whose noise would hide that
        return dict.fromkeys(("information", "separation"), refuted("The model is not identifiable."))
    system = fractional_system(design.spec)
    moving = practical.drift_parameters(design, system)
    return {
        "information": practical.small_noise_information(design, system),
        "separation": practical.separation(design, verdict, contrast, moving, Deadline(SECONDS)),
    }


def _quasi_bias(design: Design) -> pd.Series | None:
    if design.spec.family != "linear" or design.lost or not design.names:
        return None
    from symssm.families.linear import limits

    try:
        bias = limits.quasi_bias(design.spec, design.theta, design.free, design.dt)
    except ModelError:
        return None
    return pd.Series(bias[design.free], design.names, name="quasi_bias")
