"""A large offset or trend, taken out of the data and the model alike so that it costs no digits.

The states are measured from a reference path, and the outputs from what that path gives. This is an exact
change of variables, whatever the path. It has two parts. States that only integrate one another, such as a
clock's phase and frequency, follow a polynomial fitted to each series. Then all states move by a constant,
which depends on the parameters. The filters see only numbers of the size of the data's own variation.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from symssm.data.dataset import Dataset
from symssm.data.times import Times
from symssm.families.linear.system import Centred, Coefficients, System
from symssm.support.arrays import Flags, Floats, Integers
from symssm.support.errors import DataError

FAR = 1e4  # times their scatter: data nearer to 0 than this keep enough digits as they are
HEAD = 16  # values that show the scatter
RANK = 1e-9  # a direction weaker than this is left out of a fit, which need only be rough


@dataclass(frozen=True)
class Summed(Dataset):
    """Large levels round off digits of the increments, which `centring` can still use."""

    lost: Floats = field(default_factory=lambda: np.empty(0))  # each increment, less its levels' difference


def with_levels(system: System, data: Dataset) -> Dataset:
    """Sums from 0 the increments of any output that is no integral, such as a clock's noisy phase.

    That is exact if the output's level is arbitrary.
    """
    outputs = [j for j, given in enumerate(data.increments) if given and system.integrates[j] < 0]
    if not outputs:
        return data
    values, added = data.values.copy(), np.zeros(len(data.values), dtype=bool)
    added[data.edges[:-1]], lost = True, np.zeros(values.shape)
    for output in outputs:
        name, column = system.spec.outputs[output].name, np.where(added, 0, values[:, output])
        if not _level_is_arbitrary(system, output):
            raise DataError(
                f"The model's law for {name} depends on its level, which increments or rates do not give. "
                f"Pass levels, or integrate the signal in the model, as in d{name} = X*dt + sigma*dW."
            )
        if _has_error_bars(system, data, output):
            raise DataError(
                f"An input gives {name} an error bar, but the data are increments or rates, and the model "
                "measures their running sum. Does the bar belong to each rate? Then measure the rate "
                "itself, as in rate ~ Normal(X, error), and pass the column as levels. If it belongs to "
                "the sum, pass the sums as levels."
            )
        if np.isnan(column).any():
            raise DataError(
                f"{data.place(int(np.isnan(column).argmax()))} has no increment of {name}, so its later "
                "levels are unknown. Pass levels, or split the data there with series=."
            )
        values[:, output] = running_totals(column, data.edges)
        lost[:, output] = np.where(added, 0, column - np.diff(values[:, output], prepend=0))
    given: dict[str, Any] = {each.name: getattr(data, each.name) for each in fields(data)}
    given.update(values=values, lost=lost)
    return Summed(**given)


def running_totals(values: Floats, edges: Integers) -> Floats:
    """Within each series."""
    totals = values.cumsum()
    return totals - np.repeat((totals - values)[edges[:-1]], np.diff(edges)) if len(edges) > 2 else totals


def _has_error_bars(system: System, data: Dataset, output: int) -> bool:
    """Whether a column of the data sets the output's sd."""
    blank = np.where(np.array(system.spec.inputs, dtype=str) == "t", data.inputs[-1:], np.nan)
    return system.module.ERRORS_VARY and bool(
        np.isnan(system.errors(system.anywhere, blank)[0, output, output])
    )


def _level_is_arbitrary(system: System, output: int) -> bool:
    """Whether some diffuse state adds to this output and does nothing else."""
    sees = system.module.SEES[:, : system.size] != 0
    alone = sees[output] & (sees.sum(axis=0) == 1) & ~system.module.MOVES[:, : system.size].any(axis=0)
    return bool((alone & (system.kinds == "diffuse")).any())


def centring(system: System, data: Dataset) -> Centring | None:
    """None unless the data need it."""
    if not any(_is_far(data, output, rises) for output, rises in enumerate(system.integrated.tolist())):
        return None
    return _fitted(system, data)


@dataclass(frozen=True)
class Centring:
    system: System
    given: Dataset
    own: (
        Floats  # by series, power of the time elapsed, and state: a path that a diffuse start makes arbitrary
    )
    common: Floats  # by power and state: the path under the `push`
    push: Floats  # a constant drift of each state
    centre: Floats  # of each output, beyond those paths

    @cached_property
    def data(self) -> Dataset:
        """What the filters read."""
        return self._less(self.own + self.common, self.centre)

    @cached_property
    def equivalent(self) -> Dataset:
        """Data with the same likelihood under the model as it stands."""
        return self._less(self.own, 0 * self.centre)

    def moved(self, found: Coefficients) -> Coefficients:
        """The coefficients of the centred states and outputs."""
        size, origin = self.system.size, self._origin(found)
        drift, design, mean = found.drift.copy(), found.design.copy(), found.start_mean.copy()
        for matrix, less in (drift[:size], self.push), (design, self.centre):
            matrix[:, size] += np.tensordot(origin, matrix[:, :size], (0, 1))
            matrix[:, size, 0, 0] -= less
        mean[:, 0, 0, 0] -= origin * (self.system.kinds != "diffuse")
        return Centred(drift, found.diffusion, design, found.errors, mean, found.start_cov)

    def path(self, found: Coefficients, wanted: Times | None = None) -> Floats:
        """What to add to the centred states, on every row or at the wanted times."""
        data = self.given
        series, elapsed = data.series, _elapsed(data)
        if wanted is not None:
            series, near = wanted.series, np.maximum(wanted.after - 1, data.edges[wanted.series])
            elapsed = elapsed[near] + (wanted.times - data.times[near])
        terms = (self.own + self.common).swapaxes(0, 1)
        return self._origin(found) + sum(term[series] * elapsed[:, None] ** k for k, term in enumerate(terms))

    def _origin(self, found: Coefficients) -> Floats:
        """The constant states that come nearest to resting, and to giving the outputs' centres."""
        system, size = self.system, self.system.size
        rows = np.concatenate([found.drift[:size, : size + 1, 0, 0], found.design[:, : size + 1, 0, 0]])
        matrix, wanted = rows[:, :size] * system.hidden, np.append(self.push, self.centre) - rows[:, size]
        weights = 1 / _sizes(matrix, 1)
        if not np.isfinite(rows).all():
            return np.zeros(size)
        return _inverse(matrix * weights) @ (wanted * weights[:, 0]) * system.hidden

    def _less(self, paths: Floats, centre: Floats) -> Dataset:
        """A column with no blanks is centred through its changes, which rounds off less."""
        data, system, firsts = self.given, self.system, self.given.edges[:-1]
        terms, values = paths @ _design(system).T, data.values.copy()
        terms[:, 0] += centre
        powers, changes = _powers(data, np.arange(len(values)), paths.shape[1])
        lost = data.lost if isinstance(data, Summed) and data.lost.shape == values.shape else 0 * values
        for output, column in enumerate(values.T):
            increments = data.increments[output] and system.integrated[output]
            if whole := not (increments or np.isnan(column).any()):
                column[:] = np.diff(column, prepend=0)
                column[firsts] = data.values[firsts, output] - terms[:, 0, output]
            for term, factor in zip(
                terms[..., output].T, changes if whole or increments else powers, strict=True
            ):
                column -= term[data.series] * factor
            if whole:
                column[:] = running_totals(column + lost[:, output], data.edges)
        spent: dict[str, Any] = {"lost": np.empty(0)} if isinstance(data, Summed) else {}
        return replace(data, values=values, **spent)


def _is_far(data: Dataset, output: int, integrated: bool) -> bool:
    """Whether the values dwarf their first, second or third differences."""
    column = data.values[:, output]
    rows = np.arange(1, min(HEAD, len(column))) if data.complete else np.flatnonzero(column == column)[:HEAD]
    values, times = column[rows].tolist(), (rows if data.step else data.times[rows]).tolist()
    if len(values) < 4:
        return False
    step = max(abs(times[-1] - times[0]), abs(times[1] - times[0])) / len(times)
    differenced = integrated and not data.increments[output]  # by the filters, which is exact
    size = 0.0 if differenced else max(abs(values[0]), abs(values[-1]), abs(column[-1]))
    if integrated and data.increments[output] and not data.step:
        values = (column[rows] * step / np.where(data.steps[rows] > 0, data.steps[rows], np.inf)).tolist()
    for lag in 1, 2, 3:
        pairs = zip(values, values[1:], times, times[lag:], strict=False)
        values = [(b - a) * lag * step / (late - early or step or 1.0) for a, b, early, late in pairs]
        scatter = sorted(map(abs, values))[len(values) // 3]  # the larger ones may span two series
        if size > FAR * scatter:
            return True
        size = size or scatter
    return False


def _fitted(system: System, data: Dataset) -> Centring:
    """By least squares on a few rows of each series."""
    chain, rates = _integrators(system)
    size, count, outputs = system.size, int(chain.sum()) + 1, len(system.integrated)
    free = np.zeros((count, size, size))  # by power: the path from each start
    free[0] = np.diag(chain)
    for k in range(1, count):
        free[k] = rates @ free[k - 1] / k
    tops = chain & ~rates.any(axis=1)
    pushed = np.roll(free / np.arange(1, count + 1)[:, None, None], 1, axis=0) * tops
    free *= system.kinds == "diffuse"
    terms = _design(system) @ np.concatenate([free, pushed], axis=2)
    constants = np.multiply.outer(np.arange(count) == 0, np.diag(~system.integrated))
    terms = np.concatenate([terms, constants], axis=2)
    whole = np.concatenate([_equations(system, data, j, terms[:, j]) for j in range(outputs)], axis=1)

    own, rest = whole[..., :size], whole[..., size:]
    weights = _inverse(own) @ rest
    left = (rest - own @ weights).reshape(-1, rest.shape[2]) / (units := _sizes(np.vstack(list(rest)), 0))
    left[:, :-1] *= abs(left[:, :-1]).max(axis=0) > RANK
    shared = np.linalg.lstsq(left[:, :-1], left[:, -1], RANK)[0] * units[0, -1] / units[0, :-1]
    starts = weights[..., -1] - weights[..., :-1] @ shared
    push, centre = shared[:size] * tops, shared[size:] * ~system.integrated
    return Centring(system, data, np.einsum("kij,sj->ski", free, starts), pushed @ push, push, centre)


def _equations(system: System, data: Dataset, output: int, terms: Floats) -> Floats:
    """For each series, some rows of an output's regressors, and last its values."""
    column = data.values[:, output]
    seen = np.append(np.flatnonzero(column == column), 0)
    ends = np.searchsorted(seen[:-1], data.edges)
    counts = np.diff(ends)[:, None]
    rows = seen[ends[:-1, None] + (np.linspace(0, 1, 2 * len(terms) + 1) * (counts - 1).clip(0)).astype(int)]
    basis = _powers(data, rows, len(terms))[int(data.increments[output] and system.integrated[output])]
    found = np.concatenate([np.tensordot(basis, terms, (0, 0)), column[rows, None]], axis=2)
    found = np.where(counts[..., None] > 0, found, 0.0)
    return found / (abs(found[..., -1]).max() or 1.0)


def _integrators(system: System) -> tuple[Flags, Floats]:
    """The states whose polynomial paths are the same at any parameters, and their columns of the drift."""
    size, found = system.size, system.coefficients(system.anywhere, 1)
    moves = system.module.MOVES[:, :size]
    columns = np.concatenate([found.drift[:size, :size], found.design[:, :size]])
    plain = ((system.kinds == "diffuse") | ~system.hidden) & ~moves.diagonal()
    plain &= ~columns[..., 1:].any(axis=(0, 2, 3))
    chain = plain & ~moves[~plain].any(axis=0)
    return chain, np.where(chain, columns[:size, :, 0, 0], 0.0)


def _design(system: System) -> Floats:
    return np.nan_to_num(system.coefficients(system.anywhere, 0).design[:, : system.size, 0, 0])


def _elapsed(data: Dataset) -> Floats:
    """The time since each series' first row, as the filters' steps add up to it."""
    firsts = data.edges[data.series]
    if data.step:
        return (np.arange(len(firsts)) - firsts) * data.step
    evening = data.steps - np.diff(data.times, prepend=0)
    evening[data.edges[:-1]] = 0
    return data.times - data.times[firsts] + running_totals(evening, data.edges)


def _powers(data: Dataset, rows: Integers, count: int) -> tuple[Floats, Floats]:
    """Of the time elapsed, and their changes over each row's step, without a subtraction."""
    now, steps = _elapsed(data)[rows], data.steps[rows]
    powers, changes = np.ones((count, *rows.shape)), np.zeros((count, *rows.shape))
    for k in range(1, count):
        powers[k], changes[k] = now * powers[k - 1], (now - steps) * changes[k - 1] + steps * powers[k - 1]
    return powers, changes


def _inverse(matrix: Floats) -> Floats:
    """A pseudo-inverse that does not depend on the columns' units."""
    units = _sizes(matrix, -2)
    return np.linalg.pinv(matrix / units, RANK) / units.mT


def _sizes(matrix: Floats, axis: int) -> Floats:
    sizes = abs(matrix).max(axis=axis, keepdims=True)
    return np.where(sizes > 0, sizes, 1.0)
