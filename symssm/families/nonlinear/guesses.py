"""Start values: the best of many draws from the balance of the model's terms."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from symssm.families.nonlinear.likelihood import AFFORDABLE, FilterLikelihood
from symssm.families.nonlinear.windows import anchored
from symssm.family import family_of
from symssm.inference.optimise import optimise
from symssm.inference.waves import Tuner, has_waves
from symssm.spec.description import Spec
from symssm.spec.families import with_family
from symssm.spec.grammar import parse
from symssm.spec.review import Review
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError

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
MEDIAN_ROWS, CLIPPED = 1001, 3.0  # longer than a shock; and times the distance that 9 values in 10 are within
EXCERPT = 10  # times shorter than the record
LEAST_SCALE = 0.3  # of its typical size


def guesses(likelihood: FilterLikelihood, known: Mapping[str, float]) -> Iterator[Floats]:
    size = int(likelihood.rows.edges[-1])
    batches = int(np.clip(SEARCHED // len(likelihood.data.values), *BATCHES))
    rng, rows = np.random.default_rng(0), likelihood.rows.head(int(np.clip(size // 20, *SCREENED_ROWS)))
    engine, count = replace(likelihood.engine, allowance=ALLOWANCE), WORK // min(size, SCREENED_ROWS[0])
    free = np.array([name not in known for name in likelihood.names])
    tuner = Tuner(likelihood.waves(free), likelihood.data) if has_waves(likelihood.spec) else None
    for batch, width in zip(range(batches), itertools.cycle(WIDTHS)):
        count = min(count * (1 + bool(batch)), MOST_DRAWS)
        draws = likelihood.sizes.draws(
            known, likelihood.lower, likelihood.upper, count, width, rng, slow=batch % 3 == 1
        )
        if tuner:
            tuned = np.array([tuner.tuned(theta, attempt, rng) for attempt, theta in enumerate(draws)])
            draws = np.where((likelihood.lower < tuned) & (tuned < likelihood.upper), tuned, draws)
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


def from_normal_twin(likelihood: FilterLikelihood, start: Mapping[str, float]) -> Floats | None:
    """For a long record of a linear model with Student's errors: its fit with normal ones, outliers clipped.

    The linear family searches such a record at every time scale, in less time than one pass here takes.
    """
    spec, data, module = likelihood.spec, likelihood.data, likelihood.engine.module
    heavy = [i for i, output in enumerate(spec.outputs) if output.law == "StudentT"]
    if not (heavy and module.LINEAR and likelihood.nobs > AFFORDABLE) or likelihood.engine.grid:
        return None
    outputs = tuple(replace(o, law="Normal", shape="") if o.law == "StudentT" else o for o in spec.outputs)
    twin = replace(spec, outputs=outputs)
    used = {name for _, text in twin.expressions() for name in parse(text).names()}
    twin = replace(twin, parameters=tuple(each for each in spec.parameters if each.name in used))
    try:
        twin = with_family(twin, Review(twin, {}), choose=True)
        if family_of(twin) is family_of(spec):
            return None
        values = np.column_stack([_clipped(x) if i in heavy else x for i, x in enumerate(data.values.T)])
        fixed, given = ({k: v for k, v in each.items() if k in used} for each in (likelihood.fixed, start))
        normal = family_of(twin).likelihood(twin, replace(data, values=values, loan=None), None, fixed)
        known = dict(zip(twin.names, normal.maximum(given).theta.tolist(), strict=True))
    except (DataError, ModelError):
        return None
    # A scale that the twin puts at 0 must leave room for outliers.
    typical, errors = (
        likelihood.sizes.typical(likelihood.fixed),
        _of_the_errors(spec, np.zeros(len(spec.names))),
    )
    for name in errors.keys() & known.keys() - fixed.keys():
        known[name] = max(abs(known[name]), LEAST_SCALE * typical[name])
    bounds, rng = (likelihood.lower, likelihood.upper), np.random.default_rng(0)
    theta = likelihood.sizes.draws({**start, **known, **likelihood.fixed}, *bounds, 1, 0.0, rng)[0]
    theta = np.where(theta < likelihood.lower, -theta, theta).clip(*bounds)
    if len(data.edges) > 2 or anchored(spec):
        return theta
    # The tails are fitted first where they show, on an excerpt around the worst outlier.
    worst, count = int(np.nansum(abs(data.values - values), axis=1).argmax()), len(values) // EXCERPT
    first = np.clip(worst - count // 2, 0, len(values) - count)
    excerpt = likelihood.on(likelihood.rows._replace(edges=np.array([first, first + count], float)))
    return optimise(excerpt, theta, free=likelihood.free & np.isin(spec.names, [*errors]), near=True).theta


def _clipped(values: Floats) -> Floats:
    """Drawn in to a few usual distances from their running median."""
    from scipy.ndimage import median_filter

    seen, clipped = ~np.isnan(values), values.copy()
    centres = median_filter(values[seen], MEDIAN_ROWS)
    reach = CLIPPED * np.quantile(abs(values[seen] - centres), 0.9)
    clipped[seen] = values[seen].clip(centres - reach, centres + reach)
    return clipped
