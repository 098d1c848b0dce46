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
@outputs.picture("--plot", help="Draw each parameter's chains and histogram: .png, .svg or .pdf.")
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
    plot: Path | None,
    **settings: Any,
) -> None:
    """Draw from the posterior of a model's parameters, given a data file or standard input (-)."""
    outputs.require_distinct([model_file, data_file, future], [out, states, forecast, plot])
    if bool(forecast) != (steps is not None) or (future and not forecast):
        raise click.UsageError("--forecast needs --steps, and --steps and --inputs go with --forecast.")
    options.require_level(level)
    model, data = symssm.load(model_file, indices), sys.stdin.buffer if data_file == "-" else data_file
    with options.executor(workers, scheduler) as executor:
        posterior = model.sample(data, executor=executor, **options.given(settings))
    if as_json:
        outputs.echo_json(posterior.to_dict(level))
    else:
        click.echo(with_flags(str(posterior.report(level))))
    if out:
        posterior.save(out)
    if states:
        from symssm.data.files import write_table

        write_table(posterior.smooth().to_frame(), states)
    if forecast:
        outputs.write_forecast(posterior.forecast(steps, inputs=future), forecast)
    if plot:
        from matplotlib.figure import Figure

        write_picture(posterior.plot(figure=Figure()), plot)
    sys.exit(0 if posterior.converged else 1)
