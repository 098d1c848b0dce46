"""What a user should be told about a maximum, in words: bounds, open intervals and flat ridges."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from symssm.inference.objective import Objective, Optimum
from symssm.inference.restriction import Dynamics
from symssm.inference.uncertainty import relative_errors
from symssm.results.outliers import outlier_warnings
from symssm.results.record import Record, remembered
from symssm.results.survey import Survey
from symssm.support.arrays import Floats
from symssm.support.errors import listed

Z = 1.96  # warnings speak of 95% intervals
LOOSE = 0.15  # the least relative error at which an interval may be open
CHANGE = 3.0  # the factor by which a rate must move to be a cause, and must pass the step or the span
FLAT = 1e-4  # the largest eigenvalue, of a curvature with a unit diagonal, that a ridge may have
SIMPLE = 0.03  # how close an exponent must come to a fraction with a denominator of 4 at most
HIGHEST = 12  # power in such a product. A large exponent is near some fraction by chance
LEVEL = 0.01  # the most that the log-likelihood may fall along a ridge that is said to be flat


@remembered
def warnings(record: Record) -> tuple[str, ...]:
    survey, likelihood, optimum = record.survey, record.objective, record.optimum
    names = likelihood.spec.names
    found = outlier_warnings(record)
    if not optimum.converged:
        found.append(
            "The fit did not converge, so the estimates and their errors may be far off. "
            "Try start values, bounds or a simpler model."
        )
    for i in np.flatnonzero(likelihood.free & ~optimum.moving):
        side = "lower" if optimum.theta[i] <= likelihood.lower[i] else "upper"
        found.append(
            f"{names[i]} is at its {side} bound, {optimum.theta[i]:g}, so it has a one-sided interval "
            "and no standard error."
        )
    if optimum.converged:
        settled = {*record.rests_on_prior, *dict(record.spec.priors)}  # their priors make up for either
        found += _unbounded(survey, settled) + _flat(survey, settled)
    found += [*filter(None, [optimum.doubt]), *likelihood.warnings(optimum.theta), *likelihood.data.notes]
    found += filter(None, [record.estimate.warning])
    if record.moves:
        found.append(
            f"A profile rose above the first maximum, whose log-likelihood was {record.moves[0]:.4f}. The "
            "fit has moved to a higher one, so any estimates that were read from it before are out of date."
        )
    return tuple(found)


def open_ended(survey: Survey) -> list[int]:
    """The parameters that the data bound only from below."""
    likelihood, optimum, found = survey.likelihood, survey.optimum, []
    floors = np.where((likelihood.lower == -np.inf) & (optimum.theta > 0), 0.0, likelihood.lower)
    heights, errors = optimum.theta - floors, np.sqrt(survey.covariance.diagonal())
    for i in np.flatnonzero(
        optimum.moving & ~(errors < LOOSE * heights) & (likelihood.upper == np.inf)
    ).tolist():
        if floors[i] > -np.inf and not survey.regular(name := survey.names[i]):
            low, high = (np.array(survey.trace(name).ends(Z, restricted=False)) - floors[i]) / heights[i]
            found += [i] * bool(low > 0 and high > 100)
    return found


def _unbounded(survey: Survey, settled: set[str]) -> list[str]:
    """Each sentence on the cause comes once, though several parameters may share a ridge."""
    found: list[str] = []
    for i in (i for i in open_ended(survey) if survey.names[i] not in settled):
        *_, before, far = (node.theta for node in survey.trace(survey.names[i]).sides[1].nodes)
        more = [_cause(survey, survey.optimum.theta, far), _kept(survey.names, i, before, far)]
        found.append(
            f"{survey.names[i]} is bounded only from below: a value a hundred times larger fits "
            "about as well."
            + "".join(f" {each}" for each in more if each and not any(each in earlier for earlier in found))
        )
    return found


def _cause(survey: Survey, near: Floats, far: Floats) -> str | None:
    """What happens to the model's rates between two points of a ridge, if that explains it."""
    likelihood, theta = survey.likelihood.with_start(survey.optimum.theta)
    if (dynamics := likelihood.dynamics(theta)) is None:
        return None
    here, there = (_rates(dynamics, np.append(point, theta[len(point) :])) for point in (near, far))
    if np.any((there > CHANGE * here) & (there * dynamics.step > CHANGE)):
        return "A state may be too fast for the step between rows, and only closer rows can resolve it."
    if np.any((there < here / CHANGE) & (there * dynamics.span < 1 / CHANGE)):
        return "A time constant may be longer than the record, and only a longer record can bound it."
    return None


def _rates(dynamics: Dynamics, theta: Floats) -> Floats:
    return np.sort(abs(np.linalg.eigvals(np.nan_to_num(dynamics.drift(theta)))))


def _kept(names: tuple[str, ...], index: int, before: Floats, far: Floats) -> str | None:
    """The products that keep their value between two far points of one parameter's profile."""
    with np.errstate(all="ignore"):
        powers = np.log(far / before) / np.log(far[index] / before[index])
    pairs = [
        sorted((index, int(j)))
        for j in np.flatnonzero(np.isfinite(powers) & (abs(powers) > 0.2))
        if j != index
    ]
    kept = [
        _product([names[i], names[j]], np.array([-powers[j] / powers[i], 1]), far[[i, j]]) for i, j in pairs
    ]
    return f"Far out, the data determine only {listed([*filter(None, kept)])}." if any(kept) else None


def _flat(survey: Survey, settled: set[str]) -> list[str]:
    likelihood, optimum = survey.likelihood, survey.optimum
    flat = np.flatnonzero(np.isinf(relative_errors(likelihood, optimum))).tolist()
    if settled.issuperset(survey.names[i] for i in flat):
        return []
    inputs = zip(likelihood.spec.inputs, likelihood.data.inputs.T, strict=True)
    known = _combinations(likelihood.criterion(optimum), optimum, flat)
    # A rate that has run off, and not merely lost its noise, comes back if the flat parameters are scaled.
    scaled = [
        np.where(np.isin(range(len(optimum.theta)), flat), factor, 1) * optimum.theta
        for factor in (0.01, 100)
    ]
    causes = [] if survey.on_bound.any() and not known else [_cause(survey, x, optimum.theta) for x in scaled]
    return [
        f"These data do not determine {', '.join(survey.names[i] for i in flat)}: the likelihood is flat "
        f"along {'a combination of them' if len(flat) > 1 else 'it'}, so there is no standard error."
        + (f" They determine only {listed(known)}." if known else "")
        + "".join(f" {cause}" for cause in dict.fromkeys(causes) if cause)
        + "".join(f" The input {name} never varies." for name, values in inputs if np.ptp(values) == 0)
    ]


def _combinations(likelihood: Objective, optimum: Optimum, flat: Sequence[int]) -> list[str]:
    """The functions of the `flat` parameters that keep their value along the ridge.

    They are sums, products of powers or sums of squares: the form under which the likelihood stays most level
    well away from the maximum. Failing that, they are the sums that hold close to it.
    """
    theta, block = optimum.theta[flat], optimum.curvature[np.ix_(flat, flat)]
    scales = np.sqrt(abs(block.diagonal()))
    if not (np.isfinite(block).all() and scales.any()):
        return []
    units = np.divide(1, scales, out=np.zeros(len(flat)), where=scales > 0)
    sizes, axes = np.linalg.eigh(block * units * units[:, None])
    firm = (axes[:, sizes > FLAT].T) * scales  # the gradients of what is determined
    if not 0 < len(firm) < np.count_nonzero(scales):
        return []
    names = [likelihood.names[i] for i in flat]
    forms = []
    for power in (1, 0, 2) if (theta > 0).all() else (1,):
        rows = _echelon(firm * theta ** (1 - power), scales * abs(theta) ** (1 - power))
        texts = [
            _product(names, row, theta) if power == 0 else _sum(names, row, theta, power) for row in rows
        ]
        if all(texts) and (change := _change(likelihood, optimum, flat, rows, power)) < LEVEL:
            forms.append((change, [*map(str, texts)]))
    if forms:
        return min(forms)[1]
    return [f"{_sum(names, row, theta, 1)} (close to the estimates)" for row in _echelon(firm, scales)]


def _product(names: Sequence[str], exponents: Floats, theta: Floats) -> str | None:
    """A product of whole powers with its value, such as "b^2/a = 2", if the exponents are simple."""
    fractions = [Fraction(each).limit_denominator(4) for each in exponents.tolist()]
    if abs(np.array(fractions, dtype=float) - exponents).max() > SIMPLE:
        return None
    powers = np.array(fractions) * int(np.lcm.reduce([each.denominator for each in fractions]))
    if abs(powers).max() > HIGHEST:
        return None
    factors = [
        (name + f"^{abs(power)}" * (abs(power) != 1), power)
        for name, power in zip(names, powers, strict=True)
    ]
    text = "*".join(name for name, power in factors if power > 0) or "1"
    text += "".join(f"/{name}" for name, power in factors if power < 0)
    exponents = powers.astype(float)
    return f"{text} = {np.prod(np.sign(theta) ** exponents) * np.exp(exponents @ np.log(abs(theta))):.4g}"


def _sum(names: Sequence[str], weights: Floats, theta: Floats, power: int) -> str:
    terms = (f"{w:+.4g}*{name}" + "^2" * (power == 2) for name, w in zip(names, weights, strict=True) if w)
    text = " ".join(f"{term[0]} {term[1:].removeprefix('1*')}" for term in terms).removeprefix("+ ")
    return f"{text} = {weights @ theta**power:.4g}"


def _echelon(rows: Floats, scales: Floats) -> Floats:
    """The reduced row echelon form, judged in units of the scales, without the entries due to rounding."""
    units = np.where(scales > 0, scales, 1)
    rows, done = rows / units, 0
    for column in range(rows.shape[1]):
        if done < len(rows) and abs(rows[done:, column]).max() > 1e-2:
            pivot = done + int(abs(rows[done:, column]).argmax())
            rows[[done, pivot]] = rows[[pivot, done]]
            own = rows[done] / rows[done, column]
            rows -= np.outer(rows[:, column], own)
            rows[done], done = own, done + 1
    rows = np.where(abs(rows[:done]) > 1e-3, rows[:done], 0) * units
    return np.array([row / row[np.flatnonzero(row)[0]] for row in rows])


def _change(likelihood: Objective, optimum: Optimum, flat: Sequence[int], rows: Floats, power: int) -> float:
    """Of the log-likelihood, while these combinations keep their values and a parameter moves by a half."""
    theta, changes = optimum.theta[flat], [0.0]
    sizes = np.where(theta == 0, 1, abs(theta)) ** power
    for direction in np.linalg.svd(rows * sizes)[2][len(rows) :]:
        step, point = sizes * direction / abs(direction).max() / 2, optimum.theta.copy()
        point[flat] = (theta**power + step) ** (1 / power) if power else theta * np.exp(step)
        changes.append(abs(likelihood.evaluate(point, 0).value - optimum.value))
    return max(changes)
