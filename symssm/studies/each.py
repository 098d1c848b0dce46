"""One fit for each series."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import pandas as pd

from symssm.data.prepare import prepare
from symssm.studies.outcomes import Outcome, attempt, outcome_table, rehearse, split_options
from symssm.studies.running import run
from symssm.support.errors import DataError

if TYPE_CHECKING:
    from symssm.model import Model


def fit_each(model: Model, data: Any, series: Any, executor: Any, options: dict[str, Any]) -> pd.DataFrame:
    fitting, reading = split_options(options)
    if series is None:
        raise DataError("Name the column that labels the series in series=.")
    dataset = prepare(model.spec, data, series=series, **reading)
    assert dataset.labels is not None
    rehearse(model, next(dataset.split()), fitting)
    outcomes: dict[int, Outcome] = {}
    job = functools.partial(attempt, model, options=fitting)
    run(job, enumerate(dataset.split()), len(dataset.labels), executor, outcomes.update)
    index = pd.Index(
        dataset.labels, name=series if isinstance(series, str) else "series", tupleize_cols=False
    )
    return outcome_table(model, [outcomes[number] for number in range(len(index))], index)
