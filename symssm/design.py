"""A planned experiment: its times, start and inputs, checked, and what it would measure."""

import contextlib
import itertools
import math
import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from symssm.family import Family, Values, family_of
from symssm.spec.description import Spec
from symssm.structure import Verdict
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import DataError, ModelError, listed, suggestion
from symssm.symbolic.condition import Condition, proved, refuted, sampled, undecided, witness

MOST_VALUES = 10**9  # in one simulated table: 8 GB
MOST_STEPS = 10**18  # in a design that is not simulated
SINGULAR = 1e-9  # on an eigenvalue of the information, scaled to a unit diagonal
HOPELESS = 1e6  # a standard error this many times its parameter means no information
Contrast = Callable[[Floats], float]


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


@dataclass(frozen=True)
class Design:
    """n steps of dt, with the parameters at theta."""

    spec: Spec
    theta: Floats
    free: Flags  # neither fixed nor on a bound
    n: int
    dt: float
    x0: Floats | None = None
    method: str | None = None
    inputs: Any = None
    fixed: Values | None = None

    @cached_property
    def names(self) -> list[str]:
        return [name for name, free in zip(self.spec.names, self.free, strict=True) if free]

    @cached_property
    def information(self) -> Floats:
        whole = family_of(self.spec).information(
            self.spec, self.theta, self.n, self.dt, self.x0, self.method, self.inputs, self.fixed
        )
        return np.asarray(whole[np.ix_(self.free, self.free)])

    @cached_property
    def covariance(self) -> Floats:
        return inverse(self.information)

    @cached_property
    def stderr(self) -> pd.Series:
        """Infinite for a parameter that the design does not determine."""
        variances = np.nan_to_num(self.covariance.diagonal(), nan=np.inf, posinf=np.inf)
        return pd.Series(np.sqrt(variances), self.names, name="stderr")

    @cached_property
    def correlation(self) -> pd.DataFrame:
        errors = self.stderr.to_numpy()
        return pd.DataFrame(self.covariance / errors / errors[:, None], self.names, self.names)

    @cached_property
    def sizes(self) -> Floats:
        """What an error is relative to: the parameter's value, or for a value of zero its standard error."""
        values = abs(self.theta[self.free])
        return np.where(values > 0, values, np.nan_to_num(self.stderr.to_numpy(), posinf=1.0))

    @cached_property
    def lost(self) -> list[str]:
        """The parameters of which the design says nothing."""
        return list(self.stderr.index[self.stderr.to_numpy() > HOPELESS * self.sizes])

    @cached_property
    def weakest(self) -> tuple[pd.Series, float]:
        """The least determined direction of relative change, and the standard error along it."""
        values, axes = np.linalg.eigh(self.information * self.sizes * self.sizes[:, None])
        direction = axes[:, 0] * np.sign(axes[abs(axes[:, 0]).argmax(), 0])
        return pd.Series(direction, self.names, name="weakest"), math.inf if self.lost else values[0] ** -0.5

    def needed(self, precision: float) -> pd.DataFrame:
        """The n and the duration at which each standard error is that share of its parameter."""
        wanted = share(precision) * abs(self.theta[self.free])
        ladder = {self.n: self.stderr.to_numpy()}
        while min(ladder) >= 16 and (ladder[min(ladder)] < wanted).any():
            ladder[min(ladder) // 4] = self._errors_at(min(ladder) // 4)
        while len(ladder) < 2 or (max(ladder) < self._longest and (ladder[max(ladder)] > wanted).any()):
            ladder[max(ladder) * 4] = self._errors_at(max(ladder) * 4)
        counts = np.array(sorted(ladder))
        errors = np.array([ladder[count] for count in counts]).T
        n = np.ceil([_crossing(counts, row, goal) for row, goal in zip(errors, wanted, strict=True)])
        return pd.DataFrame({"n": n, "duration": n * self.dt}, self.names)

    @property
    def _inputs(self) -> dict[str, Any]:
        return dict({} if self.inputs is None else self.inputs)

    @property
    def _longest(self) -> float:
        """The n beyond which the information takes too long, so that a power law must stand in."""
        steady = "t" not in self.spec.inputs and all(map(np.isscalar, self._inputs.values()))
        return family_of(self.spec).steady_design if steady else Family.steady_design

    def _errors_at(self, n: int) -> Floats:
        """Inputs that were given row by row are repeated."""
        inputs = {name: np.resize(v, n + 1) if np.ndim(v) else v for name, v in self._inputs.items()}
        return replace(self, n=n, inputs=inputs).stderr.to_numpy()


def share(precision: Any) -> float:
    if not (isinstance(precision, numbers.Real) and 0 < float(precision) < math.inf):
        raise ModelError(f"precision must be a positive share, such as 0.1 for 10%, not {precision!r}.")
    return float(precision)


def inverse(information: Floats) -> Floats:
    """NaN for each parameter that takes part in a direction without information."""
    scale = np.sqrt(information.diagonal().clip(0))
    scale[scale == 0] = np.inf
    values, axes = np.linalg.eigh(information / scale / scale[:, None])
    firm = values > SINGULAR
    scale[(axes[:, ~firm] ** 2).sum(axis=1) > 1e-6] = np.nan
    with np.errstate(over="ignore"):
        return np.asarray((axes[:, firm] / values[firm]) @ axes[:, firm].T / scale / scale[:, None])


def _crossing(counts: Floats, errors: Floats, goal: float) -> float:
    """Where the errors fall to the goal, along the power law through the two nearest counts."""
    reached = np.flatnonzero(errors <= goal)
    i = int(reached[0]) if len(reached) else len(counts) - 1
    if i == 0 or not math.isfinite(errors[i - 1]):
        return float(counts[i]) if len(reached) else math.inf
    slope = math.log(errors[i - 1] / errors[i]) / math.log(counts[i] / counts[i - 1])
    if goal == 0 or not (len(reached) or slope > 0.01):
        return math.inf
    with np.errstate(over="ignore"):
        return float(counts[i] * (errors[i] / goal) ** (1 / slope))


def informative(design: Design) -> Condition:
    try:
        lost = design.lost
    except ModelError as error:
        return refuted(str(error), fatal=True)
    if lost:
        return refuted(f"This design says nothing of {listed(lost)}.", fatal=True)
    return sampled("The Fisher information is positive definite.")


def separation(
    design: Design, verdict: Verdict, contrast: Contrast, moving: Flags, is_late: Callable[[], bool]
) -> Condition:
    """Whether the limit contrast falls away from the given parameters, at rivals near and far."""
    if verdict.identifiable is False:
        return refuted("Others fit equally well, because the model is not identifiable.")
    truth, sizes = verdict.canonical(design.theta), np.where(design.theta, abs(design.theta), 1)
    found: list[tuple[float, Floats]] = []
    for rival in _rivals(design, moving):
        if found and is_late():
            break
        if distance := (((verdict.canonical(rival) - truth) / sizes) ** 2).sum():
            with contextlib.suppress(ModelError):  # a rival may have no filter, or leave the domain
                found.append((-contrast(rival) / distance, rival))
    found = [(fall, rival) for fall, rival in found if np.isfinite(fall)]
    if not found:
        return undecided("No other values could be tried.") if moving.any() else proved()
    fall, rival = min(found, key=lambda pair: pair[0])
    if fall <= 1e-13 * np.median([each for each, _ in found]):
        where = witness(dict(zip(np.array(design.spec.names)[moving], rival[moving], strict=True)))
        return refuted(f"The values {where} would fit as well.")
    return sampled(f"All {len(found)} other sets of values that were tried would fit worse.")


def _rivals(design: Design, moving: Flags) -> Iterator[Floats]:
    """Second maxima favour changed signs and exchanged values, so those come before random points."""
    theta, indices, rng = design.theta, np.flatnonzero(moving), np.random.default_rng(0)
    everyone = np.arange(len(theta))
    rivals = [np.where(everyone == i, -theta, theta) for i in indices]
    for i, j in itertools.islice(itertools.combinations(indices, 2), 45):
        rivals.append(theta[np.where(everyone == i, j, np.where(everyone == j, i, everyone))])
    for spread in np.repeat([0.1, 0.5, 1.5], 4):
        shift = spread * rng.standard_normal(len(theta)) * moving
        rivals.append(np.where(theta, theta * np.exp(shift), shift))
    lower, upper = np.array([(each.min, each.max) for each in design.spec.free]).reshape(-1, 2).T
    yield from (rival for rival in rivals if ((lower <= rival) & (rival <= upper)).all())
