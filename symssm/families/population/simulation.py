"""New series, each with new random effects, and the information that one of them holds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from symssm import design
from symssm.data.dataset import Dataset
from symssm.families.population.conditional import own_spec
from symssm.families.population.effects import Jet, laws_of
from symssm.family import family_of
from symssm.spec.description import Spec
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError

SIMULATED, COPIES = (
    100_000,
    (50, 1_000),
)  # rows, and the fewest and most series, that a Hessian is averaged over
MOST_STEPS = 10**5


def simulate(
    spec: Spec,
    theta: Floats,
    times: Floats,
    step: float | None,
    x0: Floats | None,
    inputs: Floats,
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """The effects come as columns too."""
    laws, own = laws_of(spec), own_spec(spec)
    columns = dict(zip(spec.inputs, inputs.T, strict=True))
    for name in (name for name in laws.covariates if np.ptp(columns[name])):
        raise DataError(f"{name} is in a random effect's law, so it must be constant in a series.")
    covariates, normals = (
        {name: columns[name][0] for name in laws.covariates},
        rng.standard_normal(len(spec.effects)),
    )
    with np.errstate(all="ignore"):
        drawn = laws.drawn([*map(Jet, theta)], covariates, [*map(Jet, normals)])
    values = {name: float(jet.value) for name, jet in zip(laws.names, drawn.arguments, strict=True)}
    for effect in (effect for effect in spec.effects if not np.isfinite(values[effect.name])):
        raise ModelError(f"The law of {effect.name} is undefined at these parameters and inputs.")
    rows = np.ascontiguousarray(inputs[:, [*map(spec.inputs.index, own.inputs)]])
    found = family_of(own).simulate(
        own, np.array([values[name] for name in own.names]), times, step, x0, rows, rng
    )
    return found | {effect.name: np.full(len(times), values[effect.name]) for effect in spec.effects}


def information(
    spec: Spec,
    theta: Floats,
    n: int,
    dt: float,
    x0: Floats | None,
    method: str | None,
    inputs: Any,
    fixed: Mapping[str, float],
) -> Floats:
    """That of one series: minus the mean Hessian over seeded series."""
    from symssm.families.population.likelihood import PopulationLikelihood

    if any(each.labels for each in spec.parameters):
        raise ModelError("The information is that of one series, which has one label. Use study().")
    if n > MOST_STEPS:
        raise DataError(f"A population's design may have at most {MOST_STEPS:,} steps in a series.")
    times, copies = np.arange(n + 1.0) * dt, int(np.clip(SIMULATED // n, *COPIES))
    rows, rng = design.input_rows(spec, inputs, times), np.random.default_rng(0)
    paths = [simulate(spec, theta, times, dt, x0, rows, rng) for _ in range(copies)]
    values = np.column_stack([np.concatenate([path[each.name] for path in paths]) for each in spec.outputs])
    edges, levels = np.arange(copies + 1) * len(times), (False,) * len(spec.outputs)
    data = Dataset(values, levels, np.tile(rows, (copies, 1)), edges, dt, complete=True)
    found = PopulationLikelihood(spec, data, method, fixed).evaluate(theta, 2)
    if found.value == -np.inf:
        raise ModelError("The likelihood fails on series that are simulated at these parameters.")
    return found.curvature / copies
