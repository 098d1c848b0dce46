"""Averages over windows. Each has an accumulator: an added state whose drift is the averaged expression.

It is set to 0 where its window opens, and divided by the width on the row where that closes. The kernels
learn of both from marks, which follow each row's inputs. The average of an exponential is nearly log-normal,
so there its accumulator becomes the logarithm.
"""

import functools
from dataclasses import replace
from types import ModuleType

import numpy as np

from symssm.compiled.staging import (
    PLAIN,
    Cells,
    Number,
    Real,
    Variable,
    cells,
    loop,
    plain,
    select,
    unless,
    when,
)
from symssm.data.windows import Openings, WindowError, checked_openings, openings, require_after_start
from symssm.families.nonlinear.moments import Vector, dot, replaced, times
from symssm.families.nonlinear.prediction import MARKS, Predictor, Stretch
from symssm.spec.description import Spec, Start, State
from symssm.spec.grammar import parse
from symssm.spec.tree import Node
from symssm.spec.windows import windows, without_averages
from symssm.support.arrays import Flags, Floats, Integers


@functools.lru_cache(maxsize=256)
def with_accumulators(spec: Spec, in_logs: bool = True) -> Spec:
    """The model with an accumulator for each average. They follow its own states."""
    if not windows(spec):
        return spec
    taken = {name for owner, text in spec.expressions() for name in (owner, *parse(text).names())}
    prefix = "window"
    while any(name.startswith(prefix) for name in taken):
        prefix += "_"
    names = {window: f"{prefix}{number}" for number, window in enumerate(windows(spec), 1)}
    texts = {
        w: f"exp({name})" if in_logs and is_exponential(spec, w.expression) else name
        for w, name in names.items()
    }
    return replace(
        without_averages(spec, lambda window: parse(texts[window])),
        states=(*spec.states, *(State(name, window.expression) for window, name in names.items())),
        starts=(*spec.starts, *(Start(name, "normal") for name in names.values())),
    )


def is_exponential(spec: Spec, expression: str) -> bool:
    """Whether it is an exponential, but for factors that are numbers or positive parameters."""
    named, positive = dict(spec.definitions), {each.name for each in spec.parameters if each.min >= 0}

    def factors(node: Node) -> list[Node]:
        if node.kind == "name" and node.text in named:
            return factors(parse(named[node.text]))
        return (
            [x for part in node.parts for x in factors(part)]
            if node.kind in ("product", "inverse")
            else [node]
        )

    rest = [x for x in factors(parse(expression)) if x.kind != "number" and str(x) not in positive]
    return bool(rest) and all((x.kind, x.text) == ("call", "exp") for x in rest)


def widths(module: ModuleType, theta: Floats, inputs: Floats) -> list[Floats]:
    """Of each window, by row."""
    with np.errstate(all="ignore"):
        return [np.full(len(inputs), each, float) for each in module.widths(theta, inputs.T)]


def anchored(spec: Spec) -> list[str]:
    """The states whose declared start no window may reach back beyond."""
    moving = {state.name for state in spec.states if state.drift != "0" or state.noise}
    return [start.state for start in spec.starts if start.kind == "normal" and start.state in moving]


def marked(
    spec: Spec,
    lengths: list[Floats],
    edges: Integers,
    steps: Floats,
    inputs: Floats,
    used: Flags,
    blanks: bool,
) -> Floats:
    """The inputs with their marks. With `blanks`, a blank row gets its window too, wherever there is room."""
    tables = [inputs]
    for window, width in zip(windows(spec), lengths, strict=True):
        name, closes = spec.outputs[window.output].name, used[:, window.output]
        found = checked_openings(steps, edges, width, closes, name)
        for state in anchored(spec)[:1]:
            require_after_start(found, edges, name, state)
        for row in np.flatnonzero(closes & (width == 0) & _within(found, len(steps)))[:1].tolist():
            raise WindowError(
                f"gives {name} at an instant inside a window, and windows may not overlap.", row
            )
        if blanks and not closes.all():
            closes = closes | _with_room(edges, steps, width, closes, found)
            found = openings(steps, edges, width, closes)
        marks = np.full((len(steps), MARKS + inputs.shape[1]), np.nan)
        marks[found.rows, 0], marks[:, 1], marks[found.rows, MARKS:] = (
            found.before,
            closes,
            inputs[found.ends],
        )
        tables.append(marks)
    return np.hstack(tables)


def _within(found: Openings, count: int) -> Flags:
    """The rows at which a window is open."""
    return (np.bincount(found.rows, minlength=count) - np.bincount(found.ends, minlength=count)).cumsum() > 0


def _with_room(edges: Integers, steps: Floats, width: Floats, used: Flags, taken: Openings) -> Flags:
    """The blank rows whose windows overlap neither a reading's nor those of the earlier ones among them."""
    busy = np.append(0, (_within(taken, len(steps)) | used).cumsum())
    own = openings(steps, edges, width, ~used & (width < np.inf))
    firsts = np.arange(len(steps))
    firsts[own.ends] = own.rows
    clear = (
        (busy[1:] == busy[firsts]) & (width >= 0) & (width < np.inf) & ~(np.isin(firsts, edges) & (width > 0))
    )
    chosen, last = np.zeros(len(steps), dtype=bool), -1
    for row, first in zip(np.flatnonzero(clear).tolist(), firsts[clear].tolist(), strict=True):
        if first > last:
            chosen[row], last = True, row
    return chosen


def cross(predictor: Predictor, state: Cells, stretch: Stretch) -> Real:
    """`Predictor.advance` in pieces, between which windows open. A series begins where its first one does."""
    module, offsets, dynamics = predictor.dynamics.module, [], predictor.dynamics
    for number, marks in enumerate(_marks(module, stretch)):
        width = module.widths(predictor.theta, marks[MARKS:])[number]
        offsets.append(marks[0] + (width - plain(width)) if _has_slopes(width) else marks[0])
    kind = predictor.kind if any(map(_has_slopes, offsets)) else PLAIN
    pending, arrived = cells(offsets, kind), Variable(1.0)
    left = Variable(select(stretch.running_in, _latest(pending), stretch.length), kind)

    def inputs(earlier: Real) -> Vector:
        ends = enumerate(zip(stretch.before, stretch.after, dynamics.varying, strict=True))
        return [
            b - earlier * select(stretch.running_in, float(i == module.TIME), (b - a) / stretch.length)
            if varies
            else a
            for i, (a, b, varies) in ends
        ]

    with loop() as stop:
        target = _latest(pending)
        with when((length := left.value - target) > 0):
            pace = length / plain(length) if kind.order else 1.0
            piece = Stretch(plain(length), inputs(left.value), inputs(target), pace=pace)
            arrived.value = select(predictor.advance(state, piece), arrived.value, 0.0)
        for number, place in enumerate(_places(module)):
            with when(pending[number] >= target):
                pending[number], law = np.nan, predictor.packing.unpack(state)
                state.fill(predictor.packing.pack(replaced(law, place, 0.0, [0.0] * predictor.size)))
        left.value = target
        stop(unless(target > 0))
    return arrived.value > 0


def close(predictor: Predictor, state: Cells, stretch: Stretch) -> None:
    """Makes averages of the accumulators whose windows end at the row. A width of 0 gives the value there."""
    module, theta = predictor.dynamics.module, predictor.theta
    each = zip(_places(module), module.widths(theta, stretch.after), _marks(module, stretch), strict=True)
    for place, width, marks in each:
        with when(marks[1] > 0):
            law = predictor.packing.unpack(state)
            drift, jacobian, _ = module.dynamics(
                theta, stretch.after, law.mean, predictor.dynamics.seen(law.cov)
            )
            inverse = 1 / select(width > 0, width, 1.0)
            slopes = [select(width > 0, inverse * (i == place), x) for i, x in enumerate(jacobian[place])]
            mean = select(width > 0, inverse * law.mean[place], drift[place])
            if place in module.LOGARITHMS:  # the moment equations give the first term of its Hermite series
                slopes = [each / mean for each in slopes]
                mean = np.log(mean) - dot(slopes, times(predictor.dynamics.seen(law.cov), slopes)) / 2
            state.fill(predictor.packing.pack(replaced(law, place, mean, slopes)))


def _places(module: ModuleType) -> range:
    return range(len(module.STATES) - len(module.WINDOWS), len(module.STATES))


def _marks(module: ModuleType, stretch: Stretch) -> list[Vector]:
    size = MARKS + len(stretch.after)
    return [stretch.marks[number * size :][:size] for number in range(len(module.WINDOWS))]


def _latest(pending: Cells) -> Real:
    """The longest time before the row at which a window has yet to open, or 0."""
    return functools.reduce(lambda most, each: np.fmax(each, most), pending, 0.0)


def _has_slopes(x: Real) -> bool:
    return isinstance(x, Number) and x.kind.order > 0
