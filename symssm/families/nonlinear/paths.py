"""Paths of the states, in staged code.

Each short step is drawn from the normal law that the moment equations give from its start. That is exact for
linear equations, at any step and however stiff. Otherwise steps are halved until they are nearly normal.
"""

import numpy as np

from symssm.compiled.staging import (
    PLAIN,
    Cells,
    Table,
    Variable,
    count,
    leave,
    loop,
    select,
    unless,
    when,
)
from symssm.families.nonlinear.moments import Matrix, Moments, Vector, dot, plus, times, zeros
from symssm.families.nonlinear.prediction import Dynamics, Predictor, Stretch

FEWEST, MOST = 4, 4096  # steps for each row
SKEWNESS = 0.1  # the most that one step's true law should have
ALLOWANCE = 1e6  # of the solver's steps, for each of these
SHRINKS = 60  # halvings of a draw that lands outside the states' domain
LOST, NEEDS_NORMALS = 1, 2


def follow(
    dynamics: Dynamics,
    impulses: tuple[int, ...],
    theta: Table,
    settings: Table,
    steps: Table,
    inputs: Table,
    normals: Table,
    path: Table,
    reached: Table,
) -> None:
    """Fills in the rows of `path` whose step is not NaN, each from the row before. The others hold starts.

    `settings` has the first row, the number of rows, that of the normals, and 1 for a run-in. `reached` gets
    the last row that was begun, and the normals that were used before it.
    """
    packing, size, columns = dynamics.packing, len(dynamics.packing.random), len(dynamics.varying)
    allowance, used, state = Variable(), Variable(), Cells(packing.size)
    predictor = Predictor(dynamics, theta.row(0, len(dynamics.module.PARAMETERS)), PLAIN, allowance)
    is_normal = dynamics.module.LINEAR or not packing.places

    def put(point: Vector) -> None:
        state.fill(packing.pack(Moments(point, zeros(size), [])))

    def draw(law: Moments, stretch: Stretch) -> None:
        with when(used.value + size > settings[2]):
            leave(NEEDS_NORMALS)
        kick, share = times(_cholesky(law.cov), normals.after(used.value).row(0, size)), Variable(1.0)
        used.value += size
        with loop() as stop:
            put(point := plus(law.mean, [share.value * each for each in kick]))
            stop(is_normal or predictor.allows(point, stretch.after) | (share.value < 0.5**SHRINKS))
            share.value /= 2

    def cross(whole: Stretch) -> None:
        done, wanted = Variable(), Variable(1.0 if is_normal else 1 / FEWEST)  # as shares of the row's step
        with loop() as stop:
            share, point = np.fmin(wanted.value, 1 - done.value), [*state][:size]
            stretch, allowance.value = whole.part(dynamics.varying, done.value, done.value + share), ALLOWANCE
            arrived, law, skewness = predictor.advance(state, stretch), packing.unpack(state), 0.0
            for each in () if is_normal else predictor.departures(law, stretch):
                skewness = np.fmax(np.fmax(abs(each.added), each.bending), skewness)
            retry = ((skewness > SKEWNESS) | unless(arrived)) & (share > 1 / MOST) & (not is_normal)
            with when(retry):
                put(point)
                wanted.value = share / 2
            with when(unless(retry)):
                with when(unless(arrived)):
                    leave(LOST)
                draw(law, stretch)
                done.value += share
                wanted.value = np.fmin(select(skewness < SKEWNESS / 3, 2.0, 1.0) * wanted.value, 1 / FEWEST)
            stop(done.value >= 1)

    for row in count(settings[0], settings[1]):
        reached[0], reached[1], now = row, used.value, inputs.row(row, columns)
        put(path.row(select(steps[row] >= 0, row - 1, row), size))
        with when(steps[row] > 0):
            cross(Stretch(steps[row], inputs.row(row - 1, columns), now, settings[3] > 0))
        if impulses:
            with when(sum(abs(now[i]) for i in impulses) > 0):
                predictor.jump(state, now)
        for i in range(size):
            path[row * size + i] = state[i]


def _cholesky(cov: Matrix) -> Matrix:
    """Of a matrix that may be singular."""
    root = zeros(len(cov))
    for i, row in enumerate(cov):
        for j in range(i + 1):
            rest = row[j] - dot(root[i][:j], root[j][:j])
            if i == j:
                root[i][i] = np.sqrt(select(rest > 1e-14 * row[i], rest, 0.0))
            else:
                root[i][j] = select(root[j][j] > 0, rest, 0.0) / select(root[j][j] > 0, root[j][j], 1.0)
    return root
