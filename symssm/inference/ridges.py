"""What the data do determine where the likelihood is flat, in words."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from symssm.inference.objective import Objective
from symssm.inference.optimum import Optimum
from symssm.support.arrays import Floats

FLAT = 1e-4  # the largest eigenvalue, of a curvature with a unit diagonal, that a ridge may have
SIMPLE = 0.03  # how close an exponent must come to a fraction with a denominator of 4 at most
LEVEL = 0.01  # the most that the log-likelihood may fall along a ridge that is said to be flat


def combinations(likelihood: Objective, optimum: Optimum, flat: Sequence[int]) -> list[str]:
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
    names = [likelihood.spec.names[i] for i in flat]
    forms = []
    for power in (1, 0, 2) if (theta > 0).all() else (1,):
        rows = _echelon(firm * theta ** (1 - power), scales * abs(theta) ** (1 - power))
        texts = [product(names, row, theta) if power == 0 else _sum(names, row, theta, power) for row in rows]
        if all(texts) and (change := _change(likelihood, optimum, flat, rows, power)) < LEVEL:
            forms.append((change, [*map(str, texts)]))
    if forms:
        return min(forms)[1]
    return [f"{_sum(names, row, theta, 1)} (close to the estimates)" for row in _echelon(firm, scales)]


def product(names: Sequence[str], exponents: Floats, theta: Floats) -> str | None:
    """A product of whole powers with its value, such as "b^2/a = 2", if the exponents are simple."""
    fractions = [Fraction(each).limit_denominator(4) for each in exponents.tolist()]
    if abs(np.array(fractions, dtype=float) - exponents).max() > SIMPLE:
        return None
    powers = np.array(fractions) * int(np.lcm.reduce([each.denominator for each in fractions]))
    factors = [
        (name + f"^{abs(power)}" * (abs(power) != 1), power)
        for name, power in zip(names, powers, strict=True)
    ]
    text = "*".join(name for name, power in factors if power > 0) or "1"
    text += "".join(f"/{name}" for name, power in factors if power < 0)
    return f"{text} = {np.prod(theta ** powers.astype(float)):.4g}"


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
