"""The parts of an adaptive Dormand-Prince step that no model changes. A step is a share of (0, 1)."""

import math

import numpy as np

from symssm.arrays import Floats
from symssm.compiled.kernel import helper

MOST_TRIES = 100_000  # of a share, within one step
_SHORTEST = 1e-12  # a share this short that still fails means that the path has left its domain

_TIMES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_WEIGHTS = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
_ERROR = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
_BEND = np.r_[_WEIGHTS[-1], 0] - [0.5, 0, 0, 0, 0, 0, 0.5]


@helper
def copy(source: Floats, target: Floats, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@helper
def prepare_stage(
    stage: int,
    stages: Floats,
    state: Floats,
    share: float,
    ends: Floats,
    start: float,
    span: float,
    point: Floats,
) -> None:
    """Put in `point` the state and the inputs at which a stage is evaluated. The last is the step's end."""
    for i in range(len(state)):
        move = 0.0
        for earlier in range(stage):
            move += _WEIGHTS[stage, earlier] * stages[earlier, i]
        point[i] = state[i] + share * move
    for i in range(ends.shape[1]):
        point[len(state) + i] = ends[0, i] + (start + span * _TIMES[stage]) * (ends[1, i] - ends[0, i])


@helper
def accept(
    stages: Floats, point: Floats, state: Floats, done: float, share: float, tolerance: float
) -> tuple[float, float]:
    """Move the state if the error is within a tolerance of its move.

    Returns the share done, and the next to try or 0 for none.
    """
    excess = 0.0
    for i in range(len(state)):
        error = bend = pace = 0.0
        for stage in range(7):
            error += _ERROR[stage] * stages[stage, i]
            bend += _BEND[stage] * stages[stage, i]
            pace = max(pace, abs(stages[stage, i]))
        if not math.isfinite(error + point[i]):
            return done, share / 4 if share > _SHORTEST else 0.0
        # On a long step that estimate can vanish by chance, so the trapezoid rule's gives it a floor.
        error = max(abs(error), 0.01 * bend * (bend / (pace + 1e-300)))
        allowed = tolerance * pace * max(share, 0.01) + 1e-15 * abs(state[i]) + 1e-300
        excess = max(excess, share * error / allowed)
    if excess > 1:
        return done, share * max(0.2, 0.8 * excess**-0.2) if share > _SHORTEST else 0.0
    copy(point, state, len(state))
    if share >= 1 - done:
        return 1.0, 1.0
    return done + share, share * min(4.0, 0.9 * excess**-0.2)
