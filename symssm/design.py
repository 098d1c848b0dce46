"""A planned experiment, checked: its times, its start and its inputs."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from symssm.arrays import Floats
from symssm.errors import DataError, ModelError, suggestion
from symssm.spec.description import Spec

MOST_VALUES = 2 * 10**9  # in one simulated table: 16 GB


def grid(n: Any, dt: Any) -> tuple[int, float]:
    """A number of steps and their length."""
    if not isinstance(n, numbers.Real) or not 1 <= float(n) < np.inf or n % 1:
        raise DataError(f"n must be a whole number of steps, at least 1, not {n!r}.")
    if not isinstance(dt, numbers.Real) or not 0 < float(dt) < np.inf:
        raise DataError(f"dt must be a positive number, not {dt!r}.")
    return int(float(n)), float(dt)


def schedule(spec: Spec, n: Any, dt: Any, times: Any) -> tuple[Floats, float | None]:
    """The times of a simulation, and their step if it was given as one."""
    if times is None:
        if n is None or dt is None:
            raise DataError("Give n= and dt=, or else times=.")
        count, step = grid(n, dt)
        if count * (1 + len(spec.states) + len(spec.outputs)) > MOST_VALUES:
            raise DataError(f"n = {count:,} is too large: a simulation holds at most {MOST_VALUES:,} values.")
        stamps = np.arange(count + 1, dtype=float)
        stamps *= step
        return stamps, step
    if n is not None or dt is not None:
        raise DataError("Give n= and dt=, or else times=, but not both.")
    stamps = _numbers(times, "times")
    if stamps.ndim != 1 or not len(stamps):
        raise DataError("times must be a list of one or more numbers.")
    if len(back := np.flatnonzero(np.diff(stamps) < 0)):
        raise DataError(f"times must not decrease, but {stamps[back[0] + 1]:g} follows {stamps[back[0]]:g}.")
    return stamps, None


def first_state(spec: Spec, x0: Any) -> Floats | None:
    """A value for each state, NaN where x0 gives none. A list may leave out the observed states."""
    if x0 is None:
        return None
    states = [state.name for state in spec.states]
    if not hasattr(x0, "keys"):
        values = _numbers(x0, "x0")
        outputs = {output.name for output in spec.outputs}
        hidden = [name for name in states if name not in outputs] or states
        values = np.full(len(hidden), values) if values.ndim == 0 else values.ravel()
        if len(values) not in (len(states), len(hidden)):
            raise ModelError(f"x0 has {len(values)} values, but the states are {', '.join(states)}.")
        x0 = dict(zip(states if len(values) == len(states) else hidden, values, strict=True))
    first = np.full(len(states), np.nan)
    for key, value in dict(x0).items():
        if str(key) not in states:
            raise ModelError(f"x0 names {str(key)!r}, which is not a state. {suggestion(str(key), states)}")
        first[states.index(str(key))] = _numbers(value, "x0")
    return first


def input_rows(spec: Spec, inputs: Mapping[str, Any] | None, times: Floats) -> Floats:
    """The inputs at each time, from columns, constants or functions of the time."""
    rows = np.empty((len(times), len(spec.inputs)))
    for column, name in enumerate(spec.inputs):
        if name != "t" and not (hasattr(inputs, "keys") and name in inputs):  # type: ignore[operator]
            raise DataError(f"The model needs the input {name!r}. Give inputs={{{name!r}: values}}.")
        given = times if name == "t" else inputs[name]  # type: ignore[index]
        values = _numbers(given(times) if callable(given) else given, f"The input {name!r}")
        if values.shape not in ((), times.shape):
            raise DataError(f"The input {name!r} has {values.size} values, but there are {len(times)} times.")
        rows[:, column] = values
    return rows


def _numbers(given: Any, label: str) -> Floats:
    try:
        if np.asarray(given).dtype.kind in "mM":
            raise TypeError
        values = np.array(given, dtype=float)
    except (TypeError, ValueError):
        raise DataError(f"{label} must hold numbers only.") from None
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        raise DataError(f"{label} is blank or infinite in row {bad[0] + 1}.")
    return values


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise DataError(f"seed must be a whole number from 0, or a numpy Generator, not {seed!r}.") from None
