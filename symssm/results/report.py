"""A fit as one self-contained page."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING

import symssm
from symssm.plots.figures import overview
from symssm.plots.library import MISSING, has_matplotlib
from symssm.support.errors import DataError
from symssm.support.files import replacing
from symssm.support.text import Lines, Table

if TYPE_CHECKING:
    from symssm.fit import Fit

PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: 0.2em 0.8em; border-bottom: 1px solid #ddd }}
pre {{ background: #f4f6f8; padding: 1em; overflow-x: auto }}
img {{ max-width: 100% }}
footer {{ color: #666; margin-top: 2em }}
</style>
</head>
<body>
<h1>{title}</h1>
{sections}
<footer>Made by symssm {version}.</footer>
</body>
</html>
"""


def write_report(fit: Fit, path: str | os.PathLike[str]) -> None:
    sections = "\n".join(f"<h2>{heading}</h2>\n{content}" for heading, content in _sections(fit))
    page = PAGE.format(
        title=escape(f"Fit of {fit.model.name}"), sections=sections, version=symssm.__version__
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


def _sections(fit: Fit) -> Iterator[tuple[str, str]]:
    yield "Estimates", fit.summary().html
    if (used := fit.errors > 0).sum() > 1:
        names, errors = list(fit.params.index[used]), fit.errors[used]
        rows = fit.estimate.covariance[used][:, used] / errors / errors[:, None]
        cells = [[name, *(f"{x:.2f}" for x in row), ""] for name, row in zip(names, rows, strict=True)]
        yield "Correlations of the estimates", Table([["", *names, ""], *cells]).html()
    try:
        yield "Residuals", fit.diagnostics().summary().html
    except DataError as error:
        yield "Residuals", Lines([str(error)]).html()
    if fit.attached is not None:
        yield "Pictures", _picture(fit) if has_matplotlib() else Lines([MISSING]).html()


def _picture(fit: Fit) -> str:
    buffer = io.BytesIO()
    overview(fit).savefig(buffer, format="png", dpi=120)
    content = base64.b64encode(buffer.getvalue()).decode()
    return (
        f'<img alt="The data, the smoothed states and the residuals" src="data:image/png;base64,{content}">'
    )
