"""Expressions in floating point, at points drawn within the parameters' bounds."""

import functools
import importlib
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy

from symssm.spec.description import Spec
from symssm.support.arrays import Floats

Bounds = dict[sympy.Symbol, tuple[float, float]]
Points = Mapping[sympy.Symbol, Any]  # a number or an array of them for each symbol


def bounds_of(spec: Spec, symbols: Sequence[sympy.Symbol]) -> Bounds:
    """States and inputs have no bounds."""
    declared = {parameter.name: (parameter.min, parameter.max) for parameter in spec.parameters}
    return {symbol: declared.get(symbol.name, (-math.inf, math.inf)) for symbol in symbols}


def draw(bounds: Bounds, rng: np.random.Generator, count: int, decades: float, signed: bool) -> Points:
    """Sizes within so many decades of a half, positive unless signed, wherever the bounds allow it."""
    points = {}
    for symbol, (low, high) in bounds.items():
        size = 0.5 * 10 ** rng.uniform(-decades, decades, count)
        wanted = size * rng.choice([-1, 1], count) if signed else size
        if math.isfinite(high - low):
            inside = low + (high - low) * rng.uniform(size=count)
        elif math.isfinite(high):
            inside = high - size * (abs(high) or 1)
        else:
            inside = low + size * (abs(low) or 1) if math.isfinite(low) else wanted
        points[symbol] = np.where((low < wanted) & (wanted < high), wanted, inside)
    return points


def floats(expression: sympy.Expr, points: Points) -> Any:
    """NaN where the expression is not real."""
    with np.errstate(all="ignore"):
        return _floats(expression, points)


def matrices(matrix: sympy.Matrix, points: Points) -> Floats:
    """The matrix at each point, stacked along the leading axes."""
    shape = np.broadcast_shapes(*map(np.shape, points.values()))
    stacked = np.zeros((*shape, *matrix.shape))
    for (row, column), entry in matrix.todok().items():
        stacked[..., row, column] = floats(entry, points)
    return stacked


def descend(score: Callable[[Points], Floats], bounds: Bounds, goal: float) -> tuple[float, Points]:
    """Seeded random search for a point whose score is below the goal: the best score and its point."""
    rng, count = np.random.default_rng(0), 128
    best, leader = math.inf, {symbol: math.nan for symbol in bounds}
    for turn in range(40 if bounds else 1):
        points = dict(draw(bounds, rng, count, decades=(0.3, 1, 3, 8)[turn % 4], signed=turn > 0))
        for symbol in points if turn >= 4 and best < math.inf else ():
            points[symbol] = np.where(
                rng.uniform(size=count) < 1.5 / len(points), points[symbol], leader[symbol]
            )
        scores = np.nan_to_num(np.broadcast_to(score(points), count), nan=math.inf, posinf=math.inf)
        if scores[index := scores.argmin()] < best:
            best, leader = float(scores[index]), {symbol: points[symbol][index] for symbol in points}
        if best < goal:
            break
    return best, leader


def eigenvalues(stack: Floats) -> Any:
    """Those of each matrix, and NaN for a matrix that is not finite."""
    valid = np.asarray(np.isfinite(stack).all(axis=(-2, -1)))
    return np.where(valid[..., None], np.linalg.eigvals(np.where(valid[..., None, None], stack, 0)), np.nan)


def _floats(expression: sympy.Expr, points: Points) -> Any:
    if expression.is_Symbol:
        return np.asarray(points[expression], dtype=float)[()]
    if expression.is_Atom:
        return np.float64(expression) if expression.is_real else np.float64("nan")
    parts = [_floats(part, points) for part in expression.args]
    if expression.is_Add or expression.is_Mul:
        return functools.reduce(operator.add if expression.is_Add else operator.mul, parts)
    if isinstance(expression, sympy.DiracDelta):
        return np.where(parts[0] == 0, np.inf, 0.0)
    name = type(expression).__name__.lower()
    if name in ("erf", "erfc", "gamma", "loggamma", "polygamma"):
        return getattr(importlib.import_module("scipy.special"), name)(*parts)
    return getattr(np, name)(*parts) if hasattr(np, name) else parts[0] * np.nan
