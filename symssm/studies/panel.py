"""Simulated panels: many series, each with its own inputs, labels and random effects."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from symssm import design
from symssm.data.groups import label_text
from symssm.spec.description import Spec
from symssm.spec.series import labelled, places, ungrouped
from symssm.spec.values import bounded_theta
from symssm.support.arrays import Floats
from symssm.support.errors import DataError

MOST_ROWS = 10**8

Draw = Callable[[Spec, Floats, Floats], dict[str, Floats]]  # one series' columns, from its theta and inputs


def simulated_panel(
    spec: Spec, params: Mapping[str, float], times: Floats, inputs: Any, series: Any, draw: Draw
) -> pd.DataFrame:
    """Without a number of `series` it is one series, and has no column for their numbers."""
    count = series_count(series, times)
    groups = series_groups(spec, params, inputs, count)
    whole, own = labelled(spec, groups), ungrouped(spec)
    thetas = bounded_theta(whole, params, "params")[places(whole, groups, count)]
    paths = [draw(own, *each) for each in zip(thetas, panel_inputs(spec, inputs, times, count), strict=True)]
    columns = {name: np.concatenate([path[name] for path in paths]) for name in paths[0]}
    numbers = {} if series is None else {series_column(spec): np.arange(1, count + 1)}
    labels = {
        name: np.repeat(own, len(times)) for name, own in (numbers | groups).items() if name not in columns
    }
    return pd.DataFrame(labels | columns, copy=False)


def series_count(series: Any, times: Floats) -> int:
    return 1 if series is None else design.whole_number(series, "series", MOST_ROWS // len(times) or 1)


def series_column(spec: Spec) -> str:
    """The name of the column that numbers the series."""
    name, taken = "series", {*spec.inputs, *spec.groupings, *dict(spec.expressions()), *spec.names}
    while name in taken:
        name += "_"
    return name


def series_groups(spec: Spec, params: Mapping[str, float], inputs: Any, count: int) -> dict[str, Any]:
    """The labels that `inputs` give, or else those in the parameters' names, dealt to the series in turn."""
    groups = {}
    for column in spec.groupings:
        prefixes = [f"{each.name}[" for each in spec.parameters if each.by == column]
        keys = [*map(str, params.keys() if hasattr(params, "keys") else ())]
        named = [key[len(prefix) : -1] for prefix in prefixes for key in keys if key.startswith(prefix)]
        given = inputs[column] if hasattr(inputs, "keys") and column in inputs else [*dict.fromkeys(named)]
        if labels := [*map(label_text, np.ravel(given).tolist())]:
            groups[column] = [labels[i % len(labels)] for i in range(count)]
    return groups


def panel_inputs(spec: Spec, inputs: Any, times: Floats, count: int) -> Floats:
    """By series, time and input. An input may have a row for each series, or one value for each."""
    given = dict(inputs) if hasattr(inputs, "keys") else {}
    tables = {}
    for name in (name for name in spec.inputs if name in given and not callable(given[name])):
        table = np.asarray(given[name], dtype=object)
        if table.ndim == 2 or (table.shape == (count,) and count != len(times)):
            if len(table) != count:
                raise DataError(f"The input {name!r} has {len(table)} rows, but there are {count} series.")
            tables[name] = [row[0] if len(row) == 1 else row for row in table.reshape(count, -1)]
    if not tables:
        return np.tile(design.input_rows(spec, inputs, times), (count, 1, 1))
    each = (given | {name: rows[i] for name, rows in tables.items()} for i in range(count))
    return np.array([design.input_rows(spec, own, times) for own in each])
