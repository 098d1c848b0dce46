"""Start values: the best of many draws from the balance of the model's terms."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from symssm.families.nonlinear.likelihood import FilterLikelihood
from symssm.inference.optimise import optimise
from symssm.spec.description import Spec
from symssm.spec.grammar import parse
from symssm.support.arrays import Floats

SCREENED_ROWS = 256, 2_000  # the fewest and the most
WORK = 2_000  # draws times rows in the first batch; each later one doubles, up to
MOST_DRAWS = 256
KEPT = 2  # of each batch
BATCHES = 4, 40  # the fewest and the most
SEARCHED = 40_000  # rows times batches, which bounds the search of a long record
WIDTHS = 0.5, 1.0, 0.7, 1.5, 1.0, 2.5  # of the batches' draws, in turn
ALLOWANCE = 100  # solver steps for each row: a draw that needs more is far off
SLACKS = (
    1.0,
    0.1,
    0.01,
)  # the sd that a relaxed state gains over the data's time scale, relative to its spread
RELAXED_STEPS = 30


def guesses(likelihood: FilterLikelihood, known: Mapping[str, float]) -> Iterator[Floats]:
    size = int(likelihood.rows.edges[-1])
    batches = int(np.clip(SEARCHED // len(likelihood.data.values), *BATCHES))
    rng, rows = np.random.default_rng(0), likelihood.rows.head(int(np.clip(size // 20, *SCREENED_ROWS)))
    engine, count = replace(likelihood.engine, allowance=ALLOWANCE), WORK // min(size, SCREENED_ROWS[0])
    for batch, width in zip(range(batches), itertools.cycle(WIDTHS)):
        count = min(count * (1 + bool(batch)), MOST_DRAWS)
        draws = likelihood.sizes.draws(
            known, likelihood.lower, likelihood.upper, count, width, rng, slow=batch % 3 == 1
        )
        values = np.array([engine.value(rows, theta) for theta in draws])
        for rank, i in enumerate(np.argsort(-values)[:KEPT]):
            if likelihood.is_rigid and (batch + rank) % 2 == 0:
                yield _synchronised(likelihood.holding(known), draws[i if values[i] > -np.inf else rank])
            elif values[i] > -np.inf or batch == batches - 1:
                yield draws[i]


def _of_the_errors(spec: Spec, theta: Floats) -> dict[str, float]:
    """The parameters of the measurements' errors alone, which noise in the states would drive to 0."""
    errors = {text for output in spec.outputs for text in (output.scale, output.shape)}
    others = {name for _, text in spec.expressions() if text not in errors for name in parse(text).names()}
    return {name: value for name, value in zip(spec.names, theta.tolist(), strict=True) if name not in others}


def _synchronised(likelihood: FilterLikelihood, theta: Floats) -> Floats:
    """An ODE's likelihood has many maxima. Noise in its states smooths them away, and is then shrunk."""
    sizes, relaxed = likelihood.sizes, likelihood.holding(_of_the_errors(likelihood.spec, theta))
    typical = sizes.typical(dict(zip(likelihood.spec.names, theta.tolist(), strict=True)))
    names = [state.name for state in likelihood.spec.states]
    spreads = np.array([1.0 if name in sizes.equations.logarithms else typical[name] for name in names])
    for slack in SLACKS:
        variances = (slack * sizes.spread * spreads / 3) ** 2 / sizes.time_scale
        relaxed.engine = replace(
            likelihood.engine.relaxed(np.append(variances, np.zeros(len(likelihood.engine.module.WINDOWS)))),
            allowance=ALLOWANCE,
        )
        found = optimise(relaxed, theta, rough=True, steps=RELAXED_STEPS).theta
        inside = (likelihood.lower < found) & (found < likelihood.upper)
        theta = np.where(inside, found, theta)
    return theta
