"""A fit as one self-contained web page."""

from __future__ import annotations

import base64
import io
import math
import os
from collections.abc import Callable, Iterator
from html import escape

import pandas as pd

from symssm.plots.figures import Picture
from symssm.plots.layout import arranged
from symssm.plots.library import DPI, MISSING, has_matplotlib
from symssm.results.labels import label, unit
from symssm.results.predictions import prediction_unit
from symssm.results.record import Record
from symssm.support.errors import DataError, ModelError
from symssm.support.files import replacing
from symssm.support.text import Lines, Table, Text, figure
from symssm.version import __version__

CORRELATED, STRONGEST = 12, 10  # parameters whose whole matrix is shown, and otherwise the pairs that are
TABULATED = 3  # outputs whose errors are shown for every horizon
PREDICTED = 10**6  # values, beyond which predictions would take most of the report's time
PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 54em; margin: 2em auto; padding: 0 1em }}
h2 {{ margin-top: 1.8em; border-bottom: 1px solid #1f6fb2; break-after: avoid }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px; margin: 1em 0 }}
th, td {{ padding: 0.15em 0.7em; white-space: nowrap; border-bottom: 1px solid #e2e5e8 }}
th {{ border-bottom-color: #1c2126 }}
pre {{ background: #f4f6f8; padding: 1em; white-space: pre-wrap; font-size: 13px }}
figure {{ margin: 1em 0; break-inside: avoid }}
img {{ max-width: 100% }}
figcaption, footer {{ color: #555; font-size: 13px }}
footer {{ margin-top: 2em }}
</style>
</head>
<body>
<h1>{title}</h1>
{sections}
<footer>Made by symssm {version}.</footer>
</body>
</html>
"""
CAPTIONS = {
    "overview": "The data, with the signal and the hidden states as estimated from all of them, and the "
    "residuals. Bands hold 95%. A red title marks a test that rejects the model.",
    "residuals": "Each test's evidence. Under the model, 95% of the bars and dots lie in the shaded bands.",
    "predictions": "Predictions against the data. If the model is right, their bands hold 95% of the values.",
}


def write_report(record: Record, summary: Text, path: str | os.PathLike[str]) -> None:
    sections = "\n".join(f"<h2>{heading}</h2>\n{content}" for heading, content in _sections(record, summary))
    page = PAGE.format(title=escape(f"Fit of {record.name}"), sections=sections, version=__version__)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


def _sections(record: Record, summary: Text) -> Iterator[tuple[str, str]]:
    yield "Estimates", summary.html
    if (record.errors > 0).sum() > 1:
        yield "Correlations of the estimates", _correlations(record).html()
    picture = Picture(record)  # which works out the tests and the predictions once for all sections
    if record.attached is not None:
        yield "Overview", _figure(picture, "overview") if has_matplotlib() else Lines([MISSING]).html()
    yield "Residuals", _attempt(lambda: picture.checks.found.summary().html + _figure(picture, "residuals"))
    if record.attached is not None and record.nobs <= PREDICTED and record.spec.states:
        yield (
            "Predictions",
            _attempt(lambda: _errors(record, picture.errors).html + _figure(picture, "predictions")),
        )


def _attempt(section: Callable[[], str]) -> str:
    """What the data do not allow is explained in its place."""
    try:
        return section()
    except (DataError, ModelError) as error:
        return Lines([str(error)]).html()


def _correlations(record: Record) -> Table:
    used = record.errors > 0
    names, errors = list(record.params.index[used]), record.errors[used]
    matrix = record.estimate.covariance[used][:, used] / errors / errors[:, None]
    if len(names) <= CORRELATED:
        rows = [
            [name, *(f"{x:z.2f}" * (j < i) for j, x in enumerate(matrix[i]))] for i, name in enumerate(names)
        ]
        return Table([["", *names[:-1], ""], *rows[1:]])
    pairs = sorted(((i, j) for i in range(len(names)) for j in range(i)), key=lambda pair: -abs(matrix[pair]))
    rows = [[f"{names[j]} and {names[i]}", f"{matrix[i, j]:z.2f}", ""] for i, j in pairs[:STRONGEST]]
    return Table([["the strongest pairs", "correlation", ""], *rows])


def _errors(record: Record, table: pd.DataFrame) -> Text:
    if len(record.outputs) > TABULATED:
        table = table[table.index.isin([table.index[0][1], math.inf], "horizon")]
    horizon = label("horizon", unit(record.spec, "t", record.likelihood.data))
    rows = [["", horizon, "values", "bias", "rms error", "expected", "in 95% band", ""]]
    for (name, ahead), count, *sizes, coverage in table.query("count > 0").itertuples():
        when = "free run" if ahead == math.inf else f"{ahead:.4g}"
        numbers = f"{count:,}", *(figure(size, 3) for size in sizes), f"{coverage:.0%}"
        rows.append([label(name, prediction_unit(record, name)), when, *numbers, ""])
    words = (
        "Each value is predicted from the data up to a horizon before it, and in the free run from the "
        "start and the inputs alone. If the model is right, the root mean square (rms) error is about that "
        "expected."
    )
    return Text.of(Lines([words]), Table(rows))


def _figure(picture: Picture, kind: str) -> str:
    if not has_matplotlib():
        return ""
    from matplotlib.figure import Figure

    buffer = io.BytesIO()
    arranged(picture.blocks(kind), Figure()).savefig(buffer, format="png", dpi=DPI)
    source = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    caption = f"<figcaption>{escape(CAPTIONS[kind])}</figcaption>"
    return f'\n<figure><img alt="{kind}" src="{source}">{caption}</figure>'
