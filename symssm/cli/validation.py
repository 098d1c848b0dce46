"""The options of `symssm fit` that validate a fit and draw it."""

import math
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click

from symssm.cli import options, outputs
from symssm.plots.library import KINDS, write_picture


def _spans(texts: tuple[str, ...]) -> list[float | str]:
    """Numbers or durations, such as 1,6h,inf."""
    parts = (part.strip() for text in texts for part in text.split(","))
    return [math.inf if part == "inf" else options.step(part) for part in parts]


def _names(texts: tuple[str, ...]) -> list[str]:
    return [part.strip() for text in texts for part in text.split(",")]


declared = options.together(
    click.option(
        "--diagnostics", is_flag=True, help="Also print the tests of the residuals, and the outliers."
    ),
    click.option("--lags", type=options.count, metavar="N", help="For --diagnostics: how many lags to test."),
    outputs.table("--residuals", help="Write the standardised residuals as a table."),
    outputs.table("--predict", help="Write each row's prediction, its sd and the observed value as a table."),
    outputs.table("--prediction-errors", help="Write the errors of prediction by output and horizon."),
    options.repeated(
        "--horizon",
        read=_spans,
        metavar="LIST",
        help="How far ahead to predict, such as 6, 6h, or inf for the free run.",
    ),
    outputs.table("--paths", help="Write paths of the states, drawn given the data, as a table."),
    click.option(
        "--count", type=options.count, metavar="N", help="For --paths: how many. The default is 100."
    ),
    click.option("--times", metavar="LIST|FILE", help="For --paths: 0,0.5,2, or a file with a column t."),
    options.seed,
    outputs.table("--spectrum", help="Write the spectrum of the data and of the model as a table."),
    options.repeated(
        "--frequencies", read=_spans, metavar="LIST", help="For --spectrum, in cycles a unit of time."
    ),
    outputs.table("--allan", help="Write the Allan deviation of the data and of the model as a table."),
    options.repeated("--taus", read=_spans, metavar="LIST", help="For --allan: the averaging times."),
    click.option(
        "--accumulates/--no-accumulates",
        default=None,
        help="Whether an output is a running total, shown as its rate.",
    ),
    outputs.picture("--plot", help="Draw a picture: .png, .svg or .pdf."),
    click.option("--plot-kind", type=click.Choice(KINDS), help="For --plot. The default is overview."),
    options.repeated(
        "--output",
        read=_names,
        metavar="NAME",
        help="The outputs for --plot, or one for --spectrum and --allan.",
    ),
    options.repeated(
        "--show-series",
        read=list,
        metavar="LABEL",
        help="The series for --plot, --paths, --spectrum and --allan.",
    ),
    options.repeated(
        "--names", read=_names, metavar="NAME", help="For --plot: the parameters, effects or states."
    ),
    outputs.file("--report", help="Write the summary, diagnostics and pictures as one HTML page."),
)

# The tables and the kinds of plot that each setting serves.
_SERVES = {
    "lags": ["diagnostics"],
    "horizon": ["predict", "prediction_errors", "predictions"],
    "count": ["paths"],
    "times": ["paths"],
    "seed": ["paths"],
    "frequencies": ["spectrum"],
    "taus": ["allan"],
    "plot_kind": ["plot"],
    "names": ["plot"],
    "accumulates": ["plot", "spectrum", "allan"],
    "output": ["plot", "spectrum", "allan"],
    "show_series": ["plot", "paths", "spectrum", "allan"],
}


@dataclass
class Validation:
    diagnostics: bool
    lags: int | None
    residuals: Path | None
    predict: Path | None
    prediction_errors: Path | None
    horizon: list[Any] | None
    paths: Path | None
    count: int | None
    times: str | None
    seed: int | None
    spectrum: Path | None
    frequencies: list[Any] | None
    allan: Path | None
    taus: list[Any] | None
    accumulates: bool | None
    plot: Path | None
    plot_kind: str | None
    output: list[str] | None
    show_series: list[str] | None
    names: list[str] | None
    report: Path | None

    @staticmethod
    def taken_from(settings: dict[str, Any]) -> "Validation":
        """It removes its own from a command's settings."""
        return Validation(**{field.name: settings.pop(field.name) for field in fields(Validation)})

    def __post_init__(self) -> None:
        for name, users in _SERVES.items():
            if getattr(self, name) is not None and not any(
                getattr(self, x, 0) or x == self.plot_kind for x in users
            ):
                flags = " or ".join(f"--{user}" for user in users if hasattr(self, user))
                raise click.UsageError(f"--{name} goes with {flags}.".replace("_", "-"))
        if len(self.horizon or []) != 1 and (
            self.predict or (self.horizon and self.plot_kind == "predictions")
        ):
            raise click.UsageError(
                "A prediction needs one --horizon, such as 6, 6h, or inf for the free run."
            )
        if (self.spectrum or self.allan) and len(self.output or []) > 1:
            raise click.UsageError("--spectrum and --allan take one --output.")

    @property
    def files(self) -> list[Path]:
        return [value for value in vars(self).values() if isinstance(value, Path)]

    def write(self, fit: Any, forecast: dict[str, Any]) -> None:
        """`forecast` has the options of a forecast, for its picture."""
        from symssm.data.files import write_table

        series, horizon = self._series(fit), self.horizon and self.horizon[0]
        signal = {"output": self.output and self.output[0], "accumulates": self.accumulates, "series": series}
        count = 100 if self.count is None else self.count
        for path, table in (
            (self.residuals, lambda: fit.residuals().reset_index()),
            (self.predict, lambda: fit.predict(horizon).to_frame()),
            (self.prediction_errors, lambda: fit.prediction_errors(self.horizon).reset_index()),
            (self.paths, lambda: fit.paths(count, self._times(), self.seed, series=series).reset_index()),
            (self.spectrum, lambda: fit.spectrum(self.frequencies, **signal).reset_index()),
            (self.allan, lambda: fit.allan(self.taus, **signal).reset_index()),
        ):
            if path:
                write_table(table(), path)
        if self.plot:
            from matplotlib.figure import Figure

            kind = self.plot_kind or "overview"
            own: dict[str, Any] = {
                "predictions": {"horizon": horizon},
                "paths": {"count": self.count, "seed": self.seed},
                "spectrum": {"frequencies": self.frequencies},
                "allan": {"taus": self.taus},
                "forecast": forecast,
            }
            chosen = {**signal, "output": self.output, "names": self.names, **own.get(kind, {})}
            given = {name: value for name, value in chosen.items() if value is not None}
            write_picture(fit.plot(kind, figure=Figure(), **given), self.plot)
        if self.report:
            fit.report(self.report)

    def _series(self, fit: Any) -> Any:
        """The labels as the data have them, which may be numbers."""
        if self.show_series is None:
            return None
        known = {str(label): label for label in fit.likelihood.data.labels or ()}
        return [known.get(text, text) for text in self.show_series]

    def _times(self) -> Any:
        from symssm.data.files import read_inputs

        if self.times is None or os.path.exists(self.times):
            return self.times and read_inputs(self.times, ["t"])["t"]
        try:
            return [*map(options.number, self.times.split(","))]
        except click.BadParameter:  # dates
            return self.times.split(",")
