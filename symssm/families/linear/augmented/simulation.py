"""Exact draws, and the information of a design, from the filter's own predictions.

Each state is drawn from its law given all earlier draws, which the filter then conditions on. The comb is
never drawn, so its negative variances do no harm.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from symssm import design
from symssm.data.dataset import Dataset
from symssm.data.times import moving_starts
from symssm.data.windows import TOUCHING, WindowError
from symssm.families.linear.augmented.likelihood import AugmentedLikelihood
from symssm.families.linear.augmented.model import Augmented, augmented
from symssm.families.linear.augmented.schedule import Cuts, Schedule
from symssm.families.linear.augmented.sweep import Sweep
from symssm.families.linear.kalman import SEEN
from symssm.families.linear.simulation import first_state
from symssm.families.linear.system import Coefficients
from symssm.spec.description import Spec, Start
from symssm.support import progress
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import DataError, ModelError

MOST_ROWS = 10**7  # of a design, whose information takes a time that grows like n
PROBED = 2**21  # values in all the probes of one design


def simulate(
    spec: Spec,
    theta: Floats,
    times: Floats,
    step: float | None,
    x0: Floats | None,
    inputs: Floats,
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """The states and the outputs. An average is NaN if its window opens before a start that is given."""
    model, count, outputs = augmented(spec, {}), len(times), len(spec.outputs)
    system, steps = model.system(), np.append(0.0, np.full(count - 1, step) if step else np.diff(times))
    known = np.pad(
        np.full(model.size, np.nan) if x0 is None else x0,
        (0, system.size - model.size),
        constant_values=np.nan,
    )
    widths, blank = model.widths(theta, inputs, 0)[:, 0, 0], np.zeros((count, outputs), dtype=bool)
    used = ~blank
    if moving_starts(spec, ()) or not np.isnan(known).all():
        used &= after_start(model, steps.cumsum(), widths)
    marks, rows = blank.astype(np.int8), np.vstack([inputs[:1], inputs])
    schedule = Schedule(np.zeros(blank.shape), marks, steps, np.array([0, count]), rows, False, blank, used)
    try:
        cuts = Cuts(schedule, model.averaged, [output.name for output in spec.outputs], widths)
    except WindowError as error:
        raise DataError(f"The row at t = {times[error.row]:g} {error}") from None
    found = _started(model, theta, system.coefficients(theta, 0), known, inputs[:1])
    sweep = Sweep(model, system, theta, found, cuts, ~np.isnan(known))
    states, values = np.empty((model.size, count)), np.empty((outputs, count))
    for span, drawn, seen in draws(sweep, 1, rng, driven=True):
        states[:, span], values[:, span] = drawn[:, 0, : model.size].T, seen[:, :, 0].T
    if not (np.isfinite(states[:, -1]).all() and np.isfinite(values[:, -1]).all()):
        raise ModelError(
            "The simulated path is not finite: the model explodes, or is undefined at some input."
        )
    values[~used.T] = np.nan
    paths = dict(zip((state.name for state in spec.states), states, strict=True))
    return paths | {
        each.name: path for each, path in zip(spec.outputs, values, strict=True) if each.name not in paths
    }


def after_start(model: Augmented, elapsed: Floats, widths: Floats) -> Flags:
    """By row and output: whether its windows open after the start."""
    found = np.ones((len(elapsed), len(model.spec.outputs)), dtype=bool)
    for output, own in zip(model.averaged, widths, strict=True):
        found[:, output] &= ~(own * (1 - TOUCHING) > elapsed)
    return found


def draws(
    sweep: Sweep, count: int, rng: np.random.Generator, driven: bool
) -> Iterator[tuple[slice, Floats, Floats]]:
    """For each piece: the states by row, draw and state, and the outputs by row, output and draw."""
    states, _, drive, errors, _ = sweep.layout
    own, table = np.r_[:states, drive:errors], sweep.table(count)
    for span in progress.watched(list(sweep.spans(tracks=count * sweep.width)), "blocks"):
        piece, shape = sweep.piece(span), (span.stop - span.start, len(own))
        drawing = piece._replace(
            design=np.eye(sweep.width)[own],
            marks=np.full(shape, SEEN, dtype=np.int8),
            values=rng.standard_normal((*shape, count)),
        )
        tops = sweep.run(drawing, table, kept=0, driven=count * driven, drawing=True, columns=errors).tops
        drawn, views = (
            tops[:, states : states + count],
            piece.design[:, :errors].reshape(-1, errors - drive, errors),
        )
        yield span, drawn[:, :, :states], views @ drawn.mT


def information(
    spec: Spec, theta: Floats, n: int, dt: float, x0: Floats | None, inputs: Any, fixed: Mapping[str, float]
) -> Floats:
    """Of the n + 1 rows that `simulate` gives. A state in x0 is known.

    It is the mean of the filter's information over the data, which is quadratic in their innovations. So rows
    of a Hadamard matrix can stand for the innovations, exactly if they are as long as the record. A longer
    record repeats them with random signs, which errs only by what innovations that far apart share.
    """
    if n > MOST_ROWS:
        raise DataError(f"With fractional noise or averages, n may be at most {MOST_ROWS:,}, not {n:,}.")
    times, rng = dt * np.arange(n + 1, dtype=float), np.random.default_rng(0)
    given = {} if x0 is None else {s.name: x for s, x in zip(spec.states, x0.tolist(), strict=True) if x == x}
    starts = [each for each in spec.starts if each.state not in given]
    spec = replace(spec, starts=(*(Start(name, "normal", repr(x)) for name, x in given.items()), *starts))
    rows, model = design.input_rows(spec, inputs, times), augmented(spec, fixed)
    paths, system = simulate(spec, theta, times, dt, None, rows, rng), model.system()
    values = np.column_stack([paths[output.name] for output in spec.outputs])
    data = Dataset(values, (False,) * len(spec.outputs), rows, np.array([0, n + 1]), dt)
    likelihood = AugmentedLikelihood(model, system, data, near=True)
    found = _started(model, theta, system.coefficients(theta, 1), np.full(system.size, np.nan), rows[:1])
    sweep, outputs = Sweep(model, system, theta, found, likelihood.cuts(theta)), values.shape[1]
    count = 1 << min(values.size.bit_length(), max((PROBED // values.size).bit_length() - 1, 1))
    table, total = sweep.table(count), np.zeros((len(theta),) * 2)
    for span in sweep.spans(tracks=count * outputs):
        piece, places = sweep.piece(span), np.arange(span.start * outputs, span.stop * outputs)
        signs = np.bitwise_count((1 + places % (count - 1))[:, None] & np.arange(count)) + rng.integers(
            2, size=(len(places), 1)
        )
        probes = piece._replace(values=(1.0 - 2 * (signs % 2)).reshape(-1, outputs, count))
        seen = sweep.run(probes, table, kept=count, driven=count, drawing=True).seen[piece.marks == SEEN]
        if not (seen[:, 0, 0] > 0).all():
            raise ModelError("At these parameters no noise reaches an output, so the data have no density.")
        relative = seen[:, 0, 1:] / seen[:, 0, :1]
        slopes = (seen[:, 1:, 1:] / np.sqrt(seen[:, :1, :1])).reshape(-1, len(theta))
        total += relative.T @ relative / 2 + slopes.T @ slopes / count
    if not np.isfinite(total).all():
        raise ModelError("The information is not finite: the model explodes, or is undefined at some input.")
    return total


def _started(
    model: Augmented, theta: Floats, found: Coefficients, known: Floats, inputs: Floats
) -> Coefficients:
    """With a start at the known values, and with each diffuse state where `first_state` puts it."""
    system = model.system()
    channels, placed = system.channels(theta, inputs)[0], ~np.isnan(known) | (system.kinds == "diffuse")
    first = first_state(
        system, found, found.start_mean[:, :, 0, 0] @ np.append(1.0, channels), known, channels
    )
    found.start_mean[placed] = found.start_cov[placed] = found.start_cov[:, placed] = 0.0
    found.start_mean[placed, 0, 0, 0] = first[placed]
    return found
