"""A planned experiment, checked: its times, its start and its inputs."""

import numbers
from typing import Any

import numpy as np

from symssm.spec.description import Spec
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError, suggestion

MOST_VALUES = 10**9  # in one simulated table: 8 GB
MOST_STEPS = 10**18  # in a design that is not simulated


def whole_number(value: Any, name: str, most: float) -> int:
    """A count, which may be written as 1e6."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value < 1 or value % 1 != 0:
        raise DataError(f"{name} must be a whole number, at least 1, not {value!r}.")
    if not value <= most:
        raise DataError(f"{name} is too large: the limit is {most:,.0f}.")
    return int(value)  # type: ignore[call-overload]


def grid(n: Any, dt: Any) -> tuple[int, float]:
    """A number of steps and their length."""
    count = whole_number(n, "n", MOST_STEPS)
    if not isinstance(dt, numbers.Real) or not 0 < float(dt) < np.inf:
        raise DataError(f"dt must be a positive number, not {dt!r}.")
    if count * float(dt) == np.inf:
        raise DataError("n steps of dt are too long a time to compute with. Change the unit of time.")
    return count, float(dt)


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
        if (number := _numbers(value, "x0")).size != 1:
            raise ModelError(f"x0 must give {key} one number.")
        first[states.index(str(key))] = number.item()
    return first


def input_rows(spec: Spec, inputs: Any, times: Floats) -> Floats:
    """The inputs at each time, from columns, constants or functions of the time."""
    rows = np.empty((len(times), len(spec.inputs)))
    for column, name in enumerate(spec.inputs):
        if name != "t" and not (hasattr(inputs, "keys") and name in inputs):
            raise DataError(f"The model needs the input {name!r}. Give inputs={{{name!r}: values}}.")
        given = times if name == "t" else inputs[name]
        values = _numbers(evaluated(given, times), f"The input {name!r}")
        if values.shape not in ((), times.shape):
            raise DataError(f"The input {name!r} has {values.size} values, but there are {len(times)} times.")
        rows[:, column] = values
    return rows


def evaluated(given: Any, times: Floats) -> Any:
    """An input's values, if it is a function of all the times at once or of one at a time."""
    if not callable(given):
        return given
    try:
        return given(times)
    except (TypeError, ValueError):
        return [given(time) for time in times.tolist()]


def _numbers(given: Any, label: str) -> Floats:
    try:
        if np.asarray(given).dtype.kind in "mM":
            raise TypeError
        values = np.array(given, dtype=float)
    except (TypeError, ValueError, OverflowError):
        raise DataError(f"{label} must hold numbers only.") from None
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        raise DataError(f"{label} is blank or infinite in row {bad[0] + 1}.")
    return values


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise DataError(f"seed must be a whole number from 0, or a numpy Generator, not {seed!r}.") from None
