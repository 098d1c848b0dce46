"""symssm fit"""

import sys
from pathlib import Path
from typing import Any

import click

import symssm
from symssm.cli import options, outputs, validation
from symssm.cli.failures import with_flags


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
@outputs.table("--effects", help="Write each series' random effects and their sd as a table.")
@outputs.estimated_states
@click.option(
    "--parameter-uncertainty/--no-parameter-uncertainty",
    default=None,
    help="For --forecast: whether the sd includes the uncertainty of the estimates. It does by default.",
)
@validation.declared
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
    effects: Path | None,
    states: Path | None,
    forecast: Path | None,
    steps: int | None,
    future: str | None,
    parameter_uncertainty: bool | None,
    **settings: Any,
) -> None:
    """Estimate a model's parameters from a data file, or from standard input if DATA is -."""
    checks = validation.Validation.taken_from(settings)
    written = [out, effects, states, forecast, *checks.files]
    outputs.require_distinct([model_file, data_file, future, checks.times], written)
    if not each and (workers or scheduler):
        raise click.UsageError("--workers and --scheduler go with --each.")
    if each and (
        effects or states or forecast or checks.files or checks.diagnostics or intervals or level is not None
    ):
        raise click.UsageError(
            "--states, --plot and --report describe one fit, and do not go with --each. "
            "Nor do --effects, --forecast, --intervals, --level and the options that validate a fit."
        )
    if (
        not forecast
        and checks.plot_kind != "forecast"
        and (steps, future, parameter_uncertainty) != (None, None, None)
    ):
        raise click.UsageError("--steps, --inputs and --no-parameter-uncertainty go with --forecast.")
    if forecast and steps is None:
        raise click.UsageError("--forecast needs --steps.")
    options.require_level(level)
    if each and out:
        outputs.require_table(out)
    model = symssm.load(model_file, indices)
    if effects and not model.spec.effects:
        raise click.UsageError("--effects needs a model with random effects.")
    settings = options.given(settings)
    data = sys.stdin.buffer if data_file == "-" else data_file
    if each:
        with options.executor(workers, scheduler) as executor:
            converged = _show_each(model.fit_each(data, executor=executor, **settings), as_json, out)
    else:
        result = model.fit(data, **settings)
        converged = _show(result, as_json, level or 0.95, intervals or "auto", checks)
        _write(result, out, effects, states)
        ahead: dict[str, Any] = {
            "steps": steps,
            "inputs": future,
            "parameter_uncertainty": parameter_uncertainty is not False,
        }
        checks.write(result, ahead)
        if forecast:
            outputs.write_forecast(result.forecast(**ahead), forecast)
    sys.exit(0 if converged else 1)


def _show(result: Any, as_json: bool, level: float, method: str, checks: validation.Validation) -> bool:
    shown = result.to_dict(level, method) if as_json else with_flags(str(result.summary(level, method)))
    if checks.diagnostics:
        found = result.diagnostics(level, checks.lags)
        shown = (
            {**shown, "diagnostics": found.to_dict()} if isinstance(shown, dict) else f"{shown}\n\n{found}"
        )
    if as_json:
        outputs.echo_json(shown)
    else:
        click.echo(shown)
    return result.converged


def _write(result: Any, out: Path | None, effects: Path | None, states: Path | None) -> None:
    from symssm.data.files import write_table

    if out:
        result.save(out)
    if effects:
        write_table(result.effects().to_frame(), effects)
    if states:
        write_table(result.smooth().to_frame(), states)


def _show_each(table: Any, as_json: bool, out: Path | None) -> bool:
    from symssm.data.files import write_table

    if out or not as_json:
        write_table(table.reset_index(), out)
    if as_json:
        outputs.echo_json(table.to_dict("index"))
    return bool(table.select_dtypes(bool).all(axis=None))
