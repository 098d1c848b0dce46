"""What a design would measure: standard errors from its information, and how they shrink with n."""

import math
import numbers
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from symssm.spec.description import Spec
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import ModelError

SINGULAR = 1e-9  # on an eigenvalue of the information, scaled to a unit diagonal
HOPELESS = 1e6  # a standard error this many times its parameter means no information


@dataclass(frozen=True)
class Design:
    """n steps of dt, with the parameters at theta."""

    spec: Spec
    family: ModuleType
    theta: Floats
    free: Flags  # neither fixed nor on a bound
    n: int
    dt: float
    x0: Floats | None = None
    method: str | None = None
    extras: dict[str, Any] = field(default_factory=dict)  # the inputs, and if linear the fixed values

    @cached_property
    def names(self) -> list[str]:
        return [name for name, free in zip(self.spec.names, self.free, strict=True) if free]

    @cached_property
    def information(self) -> Floats:
        whole = self.family.information(
            self.spec, self.theta, self.n, self.dt, self.x0, self.method, **self.extras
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
        return dict({} if self.extras["inputs"] is None else self.extras["inputs"])

    @property
    def _longest(self) -> float:
        """The n beyond which the information takes too long, so that a power law must stand in."""
        steady = "t" not in self.spec.inputs and all(map(np.isscalar, self._inputs.values()))
        return 1e12 if self.spec.family == "linear" and steady else 5e3

    def _errors_at(self, n: int) -> Floats:
        """Inputs that were given row by row are repeated."""
        inputs = {name: np.resize(v, n + 1) if np.ndim(v) else v for name, v in self._inputs.items()}
        return replace(self, n=n, extras=self.extras | {"inputs": inputs}).stderr.to_numpy()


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
