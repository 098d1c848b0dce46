"""The models that are derived from one whose parameters differ by series."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from symssm.spec.description import Spec
from symssm.spec.grammar import parse
from symssm.spec.review import Review
from symssm.support.arrays import Integers
from symssm.support.errors import DataError, listed

MOST_LABELS = 200  # of one column: the optimiser's work grows with the cube of the parameters

Groups = Mapping[str, Sequence[str]]  # for each column that parameters are `by`, each series' label


def labelled(spec: Spec, groups: Groups) -> Spec:
    """The model with a parameter `a[label]` for each label in the data, unless it has its labels already."""
    if not any(each.by and not each.labels for each in spec.parameters):
        return spec
    labels = {column: tuple(dict.fromkeys(each)) for column, each in groups.items()}
    for column, own in labels.items():
        if len(own) > MOST_LABELS:
            raise DataError(
                f"The column {column!r} has {len(own):,} labels, and by= allows {MOST_LABELS}. For a value "
                "in each of many series, use a random effect."
            )
    return replace(spec, parameters=tuple(replace(p, labels=labels.get(p.by, ())) for p in spec.parameters))


def ungrouped(spec: Spec) -> Spec:
    """The model of any one series, in which no parameter is `by` a column."""
    if not spec.groupings:
        return spec
    return replace(spec, parameters=tuple(replace(each, by="", labels=()) for each in spec.parameters))


def places(spec: Spec, groups: Groups, count: int) -> Integers:
    """For each of so many series, where its `ungrouped` parameters stand among the model's."""
    declared, first = [each for each in spec.parameters if each.value is None], 0
    found = np.empty((count, len(declared)), dtype=np.int64)
    for column, each in zip(found.T, declared, strict=True):
        numbers = {label: number for number, label in enumerate(each.labels)}
        own = groups[each.by] if each.labels else ()
        if strays := [label for label in own if label not in numbers]:
            raise DataError(
                f"{each.name} has no value for the label {strays[0]!r} of the column {each.by!r}, but only "
                f"for {listed(each.labels)}."
            )
        column[:] = first + np.array([numbers[label] for label in own] or 0)
        first += len(each.labels) or 1
    return found


def for_moment_filter(spec: Spec) -> Spec | None:
    """The same model in the nonlinear family, if that family's filter gives it the same likelihood.

    That filter runs many vectors of parameters side by side, and is exact for a linear model.
    """
    if spec.family != "linear":
        return spec if spec.family == "nonlinear" else None
    review, given = Review(spec, {}), {start.state for start in spec.starts if start.kind != "stationary"}
    timed = any(review.uses(parse(state.drift), "t") for state in spec.states)
    obstacles = (
        any(name.startswith("dB") for name in spec.noises),
        any(found.averaged for _, found in review.means),
        sum(len(output.noise) for output in spec.outputs) > len(spec.errors),
        any(len(output.noise) > 1 for output in spec.outputs),
        timed and len(given) < len(spec.states),  # its stationary start ignores what the time did before
    )
    return None if any(obstacles) else replace(spec, family="nonlinear")
