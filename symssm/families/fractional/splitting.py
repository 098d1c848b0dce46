"""The compiled integrator: Strang splitting, with each piece followed by Dormand and Prince's adaptive rule.

A state is a tuple, so that it stays in registers. Time within a step is a share of (0, 1).
"""

import math
from collections.abc import Callable
from typing import Any

from numba import types

from symssm.compiled.kernel import cgutils, helper, intrinsic, to_fixed_tuple
from symssm.support.arrays import Floats

State = tuple[float, ...]

_MOST_TRIES = 100_000  # within one piece
_SHORTEST = 1e-12  # a share this short that still fails means that the path has left its domain
_TINY, _STUCK = 1e-5, 500  # so many tries of so short a share mean that it slides along a jump
_SLIDING_STEPS = 256
_BOUNDED = 10.0  # a speed that grows by more is from a stiff or exploding drift, and not from a jump

_A3, _A4 = (3 / 40, 9 / 40), (44 / 45, -56 / 15, 32 / 9)
_A5 = (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729)
_A6 = (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656)
_A7 = (35 / 384, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)  # from here on, the second stage has no weight
_ERROR = (71 / 57600, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_TRAPEZOID = (_A7[0] - 0.5, *_A7[1:], -0.5)  # how far the trapezoid rule is off


def splitting(by_drift: Any, by_noise: Any, size: int, additive: bool) -> Any:
    """The function that fills out[path, step] with the state at each step's end, or NaN once it is lost.

    A step goes on from the last unless it has a row of `starts` that is not NaN. The noises move by
    increments[path, step, part], each at the middle of its part. If asked, or if the path would otherwise
    leave the model's domain, they move evenly over their parts, `together` with the drift.
    """

    def own(function: Callable[..., Any]) -> Any:
        function.__module__ = by_drift.__module__  # or two models' machine code could share a name
        return helper(function, _nrt=False)

    @own
    def velocity(
        theta: Floats, x: State, ends: Floats, at: float, time: float, increment: Floats, noisy: bool
    ) -> State:
        if not noisy:
            return _combined(x, 0.0, time, (1.0,), (by_drift(theta, x, ends, at),))
        move = by_noise(theta, x, increment)
        return _combined(move, 1.0, time, (1.0,), (by_drift(theta, x, ends, at),)) if time else move

    @own
    def flow(
        theta: Floats,
        x: State,
        ends: Floats,
        start: float,
        span: float,
        step: float,
        increment: Floats,
        noisy: bool,
    ) -> State:
        """Follow the drift over a span of the step, and the increment with it if `noisy`."""
        done, h, time, tiny = 0.0, 1.0, step * span, 0
        for _ in range(_MOST_TRIES):
            h = min(h, 1 - done)
            at, reach = start + span * done, span * h
            k1 = velocity(theta, x, ends, at, time, increment, noisy)
            k2 = velocity(
                theta, _combined(x, 1.0, h, (0.2,), (k1,)), ends, at + 0.2 * reach, time, increment, noisy
            )
            k3 = velocity(
                theta, _combined(x, 1.0, h, _A3, (k1, k2)), ends, at + 0.3 * reach, time, increment, noisy
            )
            y = _combined(x, 1.0, h, _A4, (k1, k2, k3))
            k4 = velocity(theta, y, ends, at + 0.8 * reach, time, increment, noisy)
            y = _combined(x, 1.0, h, _A5, (k1, k2, k3, k4))
            k5 = velocity(theta, y, ends, at + 8 / 9 * reach, time, increment, noisy)
            y = _combined(x, 1.0, h, _A6, (k1, k2, k3, k4, k5))
            k6 = velocity(theta, y, ends, at + reach, time, increment, noisy)
            y = _combined(x, 1.0, h, _A7, (k1, k3, k4, k5, k6))
            k7 = velocity(theta, y, ends, at + reach, time, increment, noisy)
            excess = _excess(x, y, (k1, k3, k4, k5, k6, k7), h, 1e-6 if noisy else 1e-8)
            if excess <= 1:
                if h >= 1 - done:
                    return y
                x, done = y, done + h
            elif h < _SHORTEST:
                break
            if h < _TINY and (tiny := tiny + 1) == _STUCK:
                # No step there meets the tolerance, but Euler's method tends to Filippov's solution.
                y, share, limit = x, (1 - done) / _SLIDING_STEPS, _BOUNDED * (_speed(k1) + _speed(k6))
                for i in range(_SLIDING_STEPS):
                    k1 = velocity(theta, y, ends, start + span * (done + share * i), time, increment, noisy)
                    y = _combined(y, 1.0, share if _speed(k1) <= limit else math.nan, (1.0,), (k1,))
                if math.isfinite(_speed(y)):
                    return y
            h *= min(max(0.85 * excess**-0.2, 0.2), 4.0)
        return _combined(x, math.nan, 0.0, (0.0,), (x,))

    @own
    def advance(
        theta: Floats, x: State, ends: Floats, step: float, increments: Floats, together: bool
    ) -> State:
        span = 1 / len(increments)
        if not together:
            y = flow(theta, x, ends, 0.0, span / 2, step, increments[0], False)
            for part in range(len(increments)):
                if additive:
                    y = _combined(y, 1.0, 1.0, (1.0,), (by_noise(theta, y, increments[part]),))
                else:
                    y = flow(theta, y, ends, 0.0, 0.0, step, increments[part], True)
                rest = span if part < len(increments) - 1 else span / 2
                y = flow(theta, y, ends, (part + 0.5) * span, rest, step, increments[part], False)
            if math.isfinite(y[0]):
                return y
        for part in range(len(increments)):
            x = flow(theta, x, ends, part * span, span, step, increments[part], True)
        return x

    @own
    def follow(
        theta: Floats,
        lengths: Floats,
        ends: Floats,
        starts: Floats,
        increments: Floats,
        together: bool,
        out: Floats,
    ) -> None:
        for path in range(len(out)):
            x = _as_state(starts[0], size)
            for row in range(len(lengths)):
                if row < len(starts) and not math.isnan(starts[row, 0]):
                    x = _as_state(starts[row], size)
                if math.isfinite(x[0]):
                    x = advance(theta, x, ends[row], lengths[row], increments[path, row], together)
                for i in range(size):
                    out[path, row, i] = x[i]

    return follow


@helper(_nrt=False)
def between(ends: Floats, column: int, share: float) -> float:
    """An input at a share of the way through a step."""
    return ends[0, column] + min(share, 1.0) * (ends[1, column] - ends[0, column])


@helper(_nrt=False)
def _speed(velocity: State) -> float:
    total = 0.0
    for entry in velocity:
        total += abs(entry)
    return total


@helper(_nrt=False)
def _excess(x: State, y: State, stages: tuple[State, ...], h: float, tolerance: float) -> float:
    """The error of a try from x to y, over what is allowed: a tolerance times its move."""
    errors, gaps = _combined(x, 0.0, 1.0, _ERROR, stages), _combined(x, 0.0, 1.0, _TRAPEZOID, stages)
    excess = 0.0
    for i in range(len(x)):
        if not math.isfinite(errors[i] + y[i]):
            return math.inf
        pace = max(abs(stages[0][i]), abs(stages[1][i]), abs(stages[2][i]), abs(stages[5][i])) + 1e-300
        # On a long try that estimate can vanish by chance, so the trapezoid rule's gives it a floor.
        error = max(abs(errors[i]), 0.01 * gaps[i] * (gaps[i] / pace))
        excess = max(excess, h * error / (tolerance * pace * max(h, 0.01) + 1e-15 * abs(x[i]) + 1e-300))
    return excess


@intrinsic
def _combined(typing: Any, base: Any, keep: Any, scale: Any, weights: Any, vectors: Any) -> Any:
    """keep * base + scale * Σ weight * vector, for tuples. The last vector is waited for least."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def product(left: Any, right: Any) -> Any:
            return builder.fmul(left, right, flags=("contract",))

        first, keep, scale, weights, vectors = arguments
        sums = [product(keep, entry) for entry in cgutils.unpack_tuple(builder, first)]
        for weight, vector in zip(
            *(cgutils.unpack_tuple(builder, x) for x in (weights, vectors)), strict=True
        ):
            terms = (
                product(product(scale, weight), entry) for entry in cgutils.unpack_tuple(builder, vector)
            )
            sums = [builder.fadd(*pair, flags=("contract",)) for pair in zip(sums, terms, strict=True)]
        return context.make_tuple(builder, signature.return_type, sums)

    return base(base, types.float64, types.float64, weights, vectors), build


_as_state: Any = to_fixed_tuple
