"""symssm sample"""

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
@options.priors
@click.option("--draws", type=options.count, metavar="N", help="In each chain. The default is 1000.")
@click.option("--chains", type=options.count, metavar="N", help="The default is 4.")
@options.seed
@click.option(
    "--sampler",
    type=click.Choice(["auto", "independence", "nuts"]),
    help="The default, auto, takes the independence sampler wherever it is efficient.",
)
@options.method
@options.repeated("--start", help="A start value for the search for modes. None is needed.")
@options.repeated("--fixed", help="Hold a parameter at a value.")
@options.data
@options.workers
@click.option(
    "--level",
    type=options.number,
    metavar="NUMBER",
    default="0.95",
    help="Of the intervals. The default is 0.95.",
)
@options.as_json
@outputs.file(
    "--out", "-o", help="Save the posterior as JSON, or the draws as .csv, .tsv, .xlsx or .parquet."
)
@outputs.estimated_states
@outputs.table("--effects", help="Write each series' random effects and their sd as a table.")
@outputs.picture("--plot", help="Draw a picture: .png, .svg or .pdf.")
@click.option(
    "--plot-kind",
    type=click.Choice(["trace", "pairs", "states", "forecast"]),
    help="The default, trace, has each parameter's chains and histogram.",
)
def sample(
    model_file: str,
    indices: Any,
    data_file: str,
    workers: int | None,
    scheduler: str | None,
    level: float,
    as_json: bool,
    out: Path | None,
    states: Path | None,
    forecast: Path | None,
    steps: int | None,
    future: str | None,
    effects: Path | None,
    plot: Path | None,
    plot_kind: str | None,
    **settings: Any,
) -> None:
    """Draw from the posterior of a model's parameters, given a data file or standard input (-)."""
    outputs.require_distinct([model_file, data_file, future], [out, states, forecast, effects, plot])
    ahead = bool(forecast) or plot_kind == "forecast"
    if ahead != (steps is not None) or (future and not ahead):
        raise click.UsageError("A forecast needs --steps, and --steps and --inputs go with a forecast.")
    if plot_kind and not plot:
        raise click.UsageError("--plot-kind goes with --plot.")
    options.require_level(level)
    model, data = symssm.load(model_file, indices), sys.stdin.buffer if data_file == "-" else data_file
    if effects and not model.spec.effects:
        raise click.UsageError("--effects needs a model with random effects.")
    with options.executor(workers, scheduler) as executor:
        posterior = model.sample(data, executor=executor, **options.given(settings))
    if as_json:
        outputs.echo_json(posterior.to_dict(level))
    else:
        click.echo(with_flags(str(posterior.report(level))))
    if out:
        posterior.save(out)
    for path, table in ((states, posterior.smooth), (effects, posterior.effects)):
        if path:
            from symssm.data.files import write_table

            write_table(table().to_frame(), path)
    if forecast:
        outputs.write_forecast(posterior.forecast(steps, inputs=future), forecast)
    if plot:
        from matplotlib.figure import Figure

        request = {"steps": steps, "inputs": future} if plot_kind == "forecast" else {}
        write_picture(posterior.plot(plot_kind or "trace", figure=Figure(), **request), plot)
    sys.exit(0 if posterior.converged else 1)
