"""Wild values, and how far the estimates move without them.

A screen that needs no model finds values that stand out from their neighbours, so clean data cost one quick
pass and no compiling. The model then judges them by a deletion test, at estimates that they have not bent.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np

from symssm.data.dataset import Dataset
from symssm.results.estimation import estimate, likelihood_of
from symssm.results.labels import row_text
from symssm.results.record import Record
from symssm.support.arrays import Flags, Floats, Integers
from symssm.support.errors import DataError, ModelError, listed

Cell = tuple[int, int]  # a row and an output

FALSE_ALARMS = 1e-4  # the chance that clean data have a value this far out
MOST = 10  # wild values that are looked for; more are heavy tails, which the diagnostics show
RIVALS = 4  # judged at once, since the neighbours of wild values stand out as well
FEWEST = 8  # values, below which none can be called wild
BLOCK, SAMPLE = 2**15, 2000  # rows screened at once, and those among them that set the scale


def outlier_warnings(record: Record) -> list[str]:
    from scipy.special import stdtrit

    data = record.likelihood.given
    if record.nobs < FEWEST or not (cells := _suspects(record, data)):
        return []
    # Half of the degrees of freedom allow for the estimates' own error.
    degrees = max((record.nobs / data.values.shape[1] - record.estimated) / 2, 1)
    limit = -stdtrit(degrees, FALSE_ALARMS / (2 * record.nobs))
    with contextlib.suppress(DataError, ModelError):  # the rest of the data may be too few, or constant
        clean = _refit(record, data, cells)
        best = _loglik(clean, _filled(data, cells))
        sizes = {cell: _deviate(best, _loglik(clean, _filled(data, set(cells) - {cell}))) for cell in cells}
        if wild := {cell: size for cell, size in sizes.items() if size > limit}:
            return [
                _message(record, clean if len(wild) == len(cells) else _refit(record, data, [*wild]), wild)
            ]
    return []


def _suspects(record: Record, data: Dataset) -> list[Cell]:
    """One by one, the values that both the screen and the fit find unlikely."""
    limit = -NormalDist().inv_cdf(FALSE_ALARMS / (2 * record.nobs))
    # Among n values, k wild ones swell the noise until each is only about sqrt(n / k) deviations out.
    masked = min(0.8 * limit, max(math.sqrt(record.nobs / (2 * MOST)), 2))
    cells: list[Cell] = []
    normal = [output.law == "Normal" and not output.limits for output in record.likelihood.spec.outputs]
    most = min(MOST, record.nobs // 5)
    while len(cells) < most and (rivals := _standing_out(rest := _blanked(data, cells), limit, normal)):
        current, choices = (
            _loglik(record, _filled(data, cells)),
            [[cell] for cell in rivals] + _burst(rest, rivals),
        )
        sizes = [_deviate(_loglik(record, _filled(data, cells + choice)), current) for choice in choices]
        best = np.argmax(sizes / np.sqrt([*map(len, choices)]))
        if max(sizes) < masked:
            break
        cells += choices[best]
    return cells


def _burst(data: Dataset, rivals: list[Cell]) -> list[list[Cell]]:
    """In a run of wild values only the two ends stand out, so all between them is a choice too."""
    top, output = rivals[-1]
    near = [row for row, each in rivals if each == output and abs(row - top) < FEWEST]
    run = [(row, output) for row in range(min(near), max(near) + 1) if not np.isnan(data.values[row, output])]
    return [run] if 1 < len(run) < FEWEST else []


def _standing_out(data: Dataset, limit: float, normal: list[bool]) -> list[Cell]:
    found = []
    for output, first in np.ndindex(data.values.shape[1], -(-len(data.values) // BLOCK)):
        block = data.values[first * BLOCK :][:BLOCK, output]
        if not normal[output] or (len(data.values) > BLOCK and _is_calm(block, limit)):
            continue
        if len(rows := first * BLOCK + np.flatnonzero(block == block)) >= FEWEST:
            sizes = _surprises(data, rows, output)
            top = np.argpartition(sizes, -RIVALS)[-RIVALS:]
            found += [(sizes[k], (int(rows[k]), output)) for k in top if sizes[top].max() > limit]
    return [cell for _, cell in sorted(found)[-RIVALS:]]


def _is_calm(block: Floats, limit: float) -> bool:
    """The quick look at a long record: are its second differences like a normal sample's?"""
    bends = np.diff(block, 2)
    bends = bends if math.isfinite(bends @ bends) else np.diff(block[block == block], 2)
    if len(bends) <= SAMPLE:
        return False
    return bool(max(bends.max(), -bends.min()) ** 2 <= limit**2 * (bends @ bends) / len(bends))


def _surprises(data: Dataset, rows: Integers, output: int) -> Floats:
    """Each value's distance from the line between its neighbours, in robust standard deviations.

    A regression first takes out what the curve's bend and the changes of the inputs explain.
    """
    places = np.arange(len(rows))
    line, _ = _between(data, output, rows, rows, (places - 1, places + 1))
    wider, inner = _between(data, output, rows, rows, (places - 2, places + 2))
    errors = data.values[rows, output] / _lengths(data, rows, output) - line
    inputs = np.pad(data.inputs[rows], ((2, 1), (0, 0)), mode="edge")
    changes = np.diff(inputs, axis=0)
    terms = np.column_stack([line - wider, changes[:-2], changes[1:-1], changes[2:]])
    sample = np.flatnonzero(inner)[:: 1 + len(rows) // SAMPLE]
    if len(sample) > FEWEST * terms.shape[1]:
        reach = np.maximum(abs(errors), abs(line - wider))[sample]
        tame = sample[reach <= 10 * np.quantile(reach, 0.75)]
        errors -= inner * (terms @ np.linalg.lstsq(terms[tame], errors[tame])[0])
    sizes = abs(errors)
    ends = np.append(sizes[~inner], abs(np.diff(line)[:SAMPLE]))  # an end has one neighbour, and errs more
    return sizes / np.where(inner, _spread(sizes[sample] if len(sample) else ends), _spread(ends))


def _spread(sizes: Floats) -> float:
    """From the median, unless coarse rounding has made most of them 0."""
    return float(1.48 * np.median(sizes) or 1.25 * sizes.mean() or np.inf)


def _between(
    data: Dataset, output: int, known: Integers, rows: Integers, places: Any
) -> tuple[Floats, Flags]:
    """At each row, the line between two places among the known rows, and whether its series has both."""
    ends = known[np.clip(places, 0, len(known) - 1)]
    own = data.edges.searchsorted(ends, "right") == data.edges.searchsorted(rows, "right")
    own &= [places[0] >= 0, places[1] < len(known)]
    ends = np.where(own, ends, np.where(own[::-1], ends[::-1], rows))
    early, late = ends - rows if data.step else data.times[ends] - data.times[rows]
    low, high = data.values[ends, output] / _lengths(data, ends, output)
    share = np.divide(early, early - late, out=np.full(len(rows), 0.5), where=late > early)
    return low + share * (high - low), own.all(axis=0)


def _lengths(data: Dataset, rows: Any, output: int) -> Any:
    """Increments are compared as rates."""
    return (data.step or data.steps[rows]) if data.increments[output] else 1.0


def _blanked(data: Dataset, cells: list[Cell]) -> Dataset:
    if not cells:
        return data
    values = data.values.copy()
    values[tuple(np.transpose(cells))] = np.nan
    return replace(data, values=values, complete=False)


def _filled(data: Dataset, cells: list[Cell] | set[Cell]) -> Dataset:
    """The data with these values put on the line between their neighbours."""
    values = data.values.copy()
    for output in {output for _, output in cells}:
        rows = np.array([row for row, each in cells if each == output])
        usable = ~np.isnan(values[:, output])
        usable[rows] = False
        places = (known := np.flatnonzero(usable)).searchsorted(rows)
        line, _ = _between(data, output, known, rows, (places - 1, places))
        values[rows, output] = line * _lengths(data, rows, output)
    return replace(data, values=values)


def _loglik(record: Record, data: Dataset) -> float:
    """Of other data, at the fit's maximum. A search compiles the score, but not always the bare value."""
    plain, theta = (
        likelihood_of(record.spec, data, record.method, record.fixed, **record.tuning),
        record.optimum.theta,
    )
    return plain.resumed(record.likelihood.stored_start(), theta, True).evaluate(theta, 1).value


def _deviate(better: float, worse: float) -> float:
    """The normal deviate whose square is twice this gain in log-likelihood."""
    return math.sqrt(2 * (better - worse)) if better > worse else 0.0


def _refit(record: Record, data: Dataset, cells: list[Cell]) -> Record:
    """Without these values, or with their neighbours' in their place if the method allows no gap."""
    start = {name: value for name, value in record.maximum.items() if name not in record.fixed}
    try:
        return estimate(
            record.spec,
            record.name,
            _blanked(data, cells),
            record.method,
            start,
            record.fixed,
            **record.tuning,
        )
    except (DataError, ModelError):
        return estimate(
            record.spec,
            record.name,
            _filled(data, cells),
            record.method,
            start,
            record.fixed,
            **record.tuning,
        )


def _message(record: Record, clean: Record, wild: dict[Cell, float]) -> str:
    data, named, moves = record.likelihood.given, [], []
    for row, output in sorted(wild):
        value = data.values[row, output] / (_lengths(data, row, output) if data.rates[output] else 1)
        named.append(f"{record.outputs[output]} = {value:.6g} at {row_text(data, row)}")
    with np.errstate(all="ignore"):
        shifts = np.nan_to_num(
            abs(clean.theta - record.theta) / np.fmin(clean.errors, record.errors), posinf=0
        )
    for i in np.argsort(-shifts)[: np.clip(np.sum(shifts > 0.5), shifts.any(), 4)]:
        change = f"from {record.theta[i]:.4g} to {clean.theta[i]:.4g}"
        moves.append(f"{record.spec.names[i]} {change} ({shifts[i]:.1f} standard errors)")
    one, more = len(wild) == 1, " There may be more." * (len(wild) >= MOST)
    return (
        f"{'A wild value lies' if one else 'Wild values lie up to'} {max(wild.values()):,.0f} standard "
        f"deviations from what the other rows predict: {'; '.join(named)}.{more} Leaving "
        f"{'it' if one else 'them'} out moves {listed(moves) or 'no estimate'}. Correct any error, or name a "
        "code for lost values in missing=."
    )
