"""symssm fit"""

import sys
from pathlib import Path
from typing import Any

import click

import symssm
from symssm.cli import options, outputs
from symssm.cli.failures import with_flags
from symssm.plots.library import write_picture


@click.command()
@options.model_file
@click.argument("data_file", metavar="DATA")
@options.method
@options.repeated("--start", help="A start value. None is needed.")
@options.repeated("--fixed", help="Hold a parameter at a value.")
@options.priors
@options.data
@click.option("--each", is_flag=True, help="With --series: one fit for each series, as a table.")
@options.workers
@click.option(
    "--intervals",
    type=click.Choice(["auto", "wald", "profile", "sandwich", "bootstrap"]),
    help="How confidence intervals are found. The default is auto.",
)
@click.option("--level", type=options.number, metavar="NUMBER", help="Their level. The default is 0.95.")
@options.as_json
@outputs.file("--out", "-o", help="Save the fit as JSON. With --each, write the table.")
@outputs.estimated_states
@click.option(
    "--parameter-uncertainty/--no-parameter-uncertainty",
    default=None,
    help="For --forecast: whether the sd includes the uncertainty of the estimates. It does by default.",
)
@outputs.picture("--plot", help="Draw the states and the residuals: .png, .svg or .pdf.")
@outputs.file("--report", help="Write the summary, diagnostics and pictures as one HTML page.")
def fit(
    model_file: str,
    indices: Any,
    data_file: str,
    each: bool,
    workers: int | None,
    scheduler: str | None,
    intervals: str | None,
    level: float | None,
    as_json: bool,
    out: Path | None,
    states: Path | None,
    forecast: Path | None,
    steps: int | None,
    future: str | None,
    parameter_uncertainty: bool | None,
    plot: Path | None,
    report: Path | None,
    **settings: Any,
) -> None:
    """Estimate a model's parameters from a data file, or from standard input if DATA is -."""
    outputs.require_distinct([model_file, data_file, future], [out, states, forecast, plot, report])
    if not each and (workers or scheduler):
        raise click.UsageError("--workers and --scheduler go with --each.")
    if each and (states or forecast or plot or report or intervals or level is not None):
        raise click.UsageError(
            "--states, --plot and --report describe one fit, and do not go with --each. "
            "Nor do --forecast, --intervals and --level."
        )
    if not forecast and (steps, future, parameter_uncertainty) != (None, None, None):
        raise click.UsageError("--steps, --inputs and --no-parameter-uncertainty go with --forecast.")
    if forecast and steps is None:
        raise click.UsageError("--forecast needs --steps.")
    options.require_level(level)
    if each and out:
        outputs.require_table(out)
    model = symssm.load(model_file, indices)
    settings = options.given(settings)
    data = sys.stdin.buffer if data_file == "-" else data_file
    if each:
        with options.executor(workers, scheduler) as executor:
            converged = _show_each(model.fit_each(data, executor=executor, **settings), as_json, out)
    else:
        result = model.fit(data, **settings)
        converged = _show(result, as_json, level or 0.95, intervals or "auto")
        _write(result, out, states, plot, report)
        if forecast:
            ahead = result.forecast(
                steps, inputs=future, parameter_uncertainty=parameter_uncertainty is not False
            )
            outputs.write_forecast(ahead, forecast)
    sys.exit(0 if converged else 1)


def _show(result: Any, as_json: bool, level: float, method: str) -> bool:
    if as_json:
        outputs.echo_json(result.to_dict(level, method))
    else:
        click.echo(with_flags(str(result.summary(level, method))))
    return result.converged


def _write(
    result: Any, out: Path | None, states: Path | None, plot: Path | None, report: Path | None
) -> None:
    if out:
        result.save(out)
    if states:
        from symssm.data.files import write_table

        write_table(result.smooth().to_frame(), states)
    if plot:
        from symssm.plots.figures import overview

        write_picture(overview(result.record), plot)
    if report:
        result.report(report)


def _show_each(table: Any, as_json: bool, out: Path | None) -> bool:
    from symssm.data.files import write_table

    if out or not as_json:
        write_table(table.reset_index(), out)
    if as_json:
        outputs.echo_json(table.to_dict("index"))
    return bool(table.select_dtypes(bool).all(axis=None))
