"""Each series' label in the columns that parameters are declared `by`."""

from typing import Any

import numpy as np
import pandas as pd

from symssm.data.table import Column
from symssm.support.arrays import Integers


def series_labels(column: Column, edges: Integers, order: Integers | None) -> tuple[str, ...]:
    """`order` is the user's row for each row. A label may be written once, and left blank in other rows."""
    codes, distinct = pd.factorize(pd.Series(column.cells))
    texts = [label_text(label) for label in distinct]
    rows = np.arange(edges[-1]) if order is None else order
    renumbered, labels = pd.factorize(np.array([text or None for text in texts], dtype=object))
    codes = np.append(renumbered, -1)[codes[rows]]
    own = np.maximum.reduceat(codes, edges[:-1]).repeat(np.diff(edges))
    alone = " If the data hold several series, name their column in series=." * (len(edges) == 2)
    for faults, problem in (
        (own < 0, "and no label anywhere in that series."),
        ((codes >= 0) & (codes != own), f"but other labels too in that series, which must have one.{alone}"),
    ):
        if faults.any():
            raise column.refusal(np.isin(np.arange(len(column.cells)), rows[faults]), problem)
    return tuple(labels[own[edges[:-1]]])


def label_text(label: Any) -> str:
    """A reader may take 1 for 1.0, which must not change a parameter's name."""
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label).strip()
