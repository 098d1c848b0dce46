"""The steps between points, in Lamperti coordinates."""

import numpy as np

from symssm.families.fractional.coefficients import Coefficients
from symssm.families.fractional.jets import Jets
from symssm.support.arrays import Floats

_DEEPEST = 60  # halvings of a chord
_TOLERANCE = 1e-7  # on the error of Gauss's rule; that of Kronrod's is about its square

# Kronrod's rule of seven nodes on (0, 1), and Gauss's on three of them.
_OFFSETS = np.array([0.960491268708020283, 0.774596669241483377, 0.434243749346802558])
_NODES = np.r_[1 - _OFFSETS, 1, 1 + _OFFSETS] / 2
_SIDE = [0.104656226026467265, 0.268488089868333440, 0.401397414775962222]
_KRONROD = np.r_[_SIDE, 0.450916538658474142, _SIDE] / 2
_GAUSS = np.array([0, 5, 0, 8, 0, 5, 0]) / 18


def chords(at: Coefficients, before: Floats, after: Floats) -> list[Jets]:
    if "lamperti" in at.module.ROWS:
        ends, starts = at.at("lamperti", after), at.at("lamperti", before)
        for end, start in zip(ends, starts, strict=True):
            for row in end.labels[:, 0].tolist():
                end.rows[row] -= start.rows[row]
        return ends
    size = len(at.spec.states)
    return _integrals(at, before[:, :size], after[:, :size] - before[:, :size], _DEEPEST)


def _integrals(at: Coefficients, starts: Floats, moves: Floats, depth: int) -> list[Jets]:
    """Of the map's slope along each chord. Those on which the two rules differ are halved."""
    found, errors = _quadrature(at, starts, moves)
    rough = np.flatnonzero(errors > _TOLERANCE * sum(abs(entry.value) for entry in found))
    if len(rough) == 0:
        return found
    if depth == 0 or (len(rough) > 0.75 * len(starts) and depth < _DEEPEST - 8):  # the integral diverges
        for entry in found:
            entry.value[rough] = np.nan
        return found
    first, half = starts[rough], moves[rough] / 2
    halves = _integrals(at, np.vstack([first, first + half]), np.vstack([half, half]), depth - 1)
    for entry, finer in zip(found, halves, strict=True):
        entry.rows[:, rough] = finer.rows[:, : len(rough)] + finer.rows[:, len(rough) :]
    return found


def _quadrature(at: Coefficients, starts: Floats, moves: Floats) -> tuple[list[Jets], Floats]:
    found, errors = [], []
    for part in range(0, len(starts), 4096):  # so that the tables stay in cache
        start, move = starts[part : part + 4096], moves[part : part + 4096]
        points = np.empty((len(_NODES), len(start), 2, start.shape[1]))
        points[:, :, 0], points[:, :, 1] = start + _NODES[:, None, None] * move, move
        table = at.table("lamperti_slope", points.reshape(len(_NODES) * len(start), -1))
        values = [entry.value.reshape(len(_NODES), -1) for entry in at.entries("lamperti_slope", table)]
        errors.append(sum(abs((_KRONROD - _GAUSS) @ each) for each in values))
        found.append(_KRONROD @ table.reshape(len(table), len(_NODES), -1))
    return at.entries("lamperti_slope", np.concatenate(found, axis=1)), np.concatenate(errors)
