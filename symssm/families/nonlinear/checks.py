"""Whether data can determine a nonlinear model's parameters, and the information of a design."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from symssm import cache, design
from symssm.data.dataset import Dataset
from symssm.families.nonlinear.estimator import NonlinearLikelihood
from symssm.families.nonlinear.simulation import simulate
from symssm.families.nonlinear.windows import widths
from symssm.spec.description import Spec
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError

TRIALS = 12  # sets of parameters at which the information's rank is tried
ROWS, SERIES = 40, 4  # of a trial
STEPS = 0.1, 0.01, 0.5  # its mean step, in turn
FULL_RANK = 1e-9  # the least eigenvalue of a correlation matrix that rounding and the solver cannot explain
SIMULATED, MOST_COPIES = 200_000, 1_000  # rows and paths over which a Hessian is averaged
MOST_STEPS = 10**7


def identifiability(spec: Spec, fixed: Mapping[str, float]) -> dict[str, Any]:
    """A symmetry of the equations refutes it, and an information of full rank shows it locally."""
    from symssm.families.nonlinear.law import NonlinearLaw
    from symssm.symbolic.arithmetic import Budget, Undecided
    from symssm.symbolic.identifiability import identify, sign_flips

    law = NonlinearLaw(spec, fixed)
    found: dict[str, Any] = dict(zip(("even", "flips"), sign_flips(law), strict=True))
    with contextlib.suppress(Undecided):
        if (exact := identify(law, Budget()))["identifiable"] is False or not law.scope.parameters:
            return found | exact
    if any(_has_full_rank(spec, fixed, trial) for trial in range(TRIALS)):
        return found | {"identifiable": True, "sampled": True}
    obstacle = "no symmetry hides a parameter, but the information was singular wherever it was tried"
    return found | {"identifiable": None, "obstacle": obstacle}


def information(
    spec: Spec,
    theta: Floats,
    n: int,
    dt: float,
    x0: Floats | None,
    method: str,
    inputs: Any,
    fixed: Mapping[str, float],
) -> Floats:
    """Minus the mean Hessian over seeded paths."""
    if n > MOST_STEPS:
        raise DataError(f"A nonlinear model's design may have at most {MOST_STEPS:,} steps.")
    times, copies = np.linspace(0, n * dt, n + 1, dtype=float), min(-(-SIMULATED // n), MOST_COPIES)
    columns = design.input_rows(spec, inputs, times)
    data = _simulated(spec, theta, times, x0, [columns] * copies, np.random.default_rng(0))
    found = NonlinearLikelihood(spec, data, method, fixed).evaluate(theta, 2)
    if found.value == -np.inf:
        raise ModelError("The filter fails on paths that are simulated at these parameters.")
    return found.curvature / copies


def _has_full_rank(spec: Spec, fixed: Mapping[str, float], trial: int) -> bool:
    from symssm.symbolic.expressions import symbol
    from symssm.symbolic.sampling import bounds_of, draw

    rng = np.random.default_rng(trial)
    drawn = draw(bounds_of(spec, [*map(symbol, spec.names)]), rng, 1, 0.3 + trial / 8, signed=trial % 4 == 3)
    given = {each.name: each.start for each in spec.free if each.start is not None and trial < len(STEPS)}
    theta = np.array([{**given, **fixed}.get(name, drawn[symbol(name)][0]) for name in spec.names])
    times = np.append(0, rng.uniform(0.2, 1.8, ROWS).cumsum()) * STEPS[trial % len(STEPS)]
    inputs = rng.uniform(0.2, 2, (SERIES, len(times), len(spec.inputs)))
    if (module := cache.module(spec)).WINDOWS:  # which must fit between the rows
        times *= max(1.0, np.nanmax(widths(module, theta, np.vstack([*inputs]))) / np.diff(times).min())
    for i, name in enumerate(spec.inputs):
        if name == "t" or any(name == output.shape for output in spec.outputs):
            inputs[..., i] = times if name == "t" else rng.integers(5, 20, inputs.shape[:2])
        elif any(name in output.limits.values() for output in spec.outputs):
            inputs[..., i] *= 10 * (-1 if any(name == output.lower for output in spec.outputs) else 1)
    declared = {start.state for start in spec.starts if start.kind == "normal"}
    x0 = np.array([np.nan if state.name in declared else rng.uniform(0.5, 1) for state in spec.states])
    try:
        with np.errstate(all="ignore"):
            likelihood = NonlinearLikelihood(
                spec, _simulated(spec, theta, times, x0, [*inputs], rng), "moments", fixed
            )
            found = likelihood.evaluate(theta, 1)
    except (DataError, ModelError):
        return False
    if (
        found.value == -np.inf
        or not ((sds := np.sqrt(found.curvature.diagonal()[likelihood.free])) > 0).all()
    ):
        return False
    if (sds * np.maximum(abs(theta[likelihood.free]), 1e-3) < FULL_RANK**0.5).any():  # it may be rounding
        return False
    matrix = found.curvature[np.ix_(likelihood.free, likelihood.free)] / sds / sds[:, None]
    return bool(np.linalg.eigvalsh(matrix)[0] > FULL_RANK)


def _simulated(
    spec: Spec,
    theta: Floats,
    times: Floats,
    x0: Floats | None,
    inputs: list[Floats],
    rng: np.random.Generator,
) -> Dataset:
    """A series for each table of inputs."""
    paths = [simulate(spec, theta, times, x0, each, rng) for each in inputs]
    values = np.vstack([np.column_stack([path[output.name] for output in spec.outputs]) for path in paths])
    stamps, steps = (np.tile(each, len(paths)) for each in (times, np.diff(times, prepend=times[0])))
    edges = np.arange(len(paths) + 1) * len(times)
    return Dataset(
        values, (False,) * len(spec.outputs), np.vstack(inputs), edges, stamps=stamps, spacing=steps
    )
