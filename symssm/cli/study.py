"""symssm study"""

from pathlib import Path
from typing import Any

import click

import symssm
from symssm.cli import options, outputs, values
from symssm.cli.models import with_inputs
from symssm.plots.library import write_picture


@click.command()
@options.model_file
@options.repeated("--truth", "--params", "--param", "-p", "truth", help="The parameters' true values.")
@options.design
@options.times
@options.known_inputs
@click.option(
    "--replications", "-r", type=values.count, metavar="N", required=True, help="The number of paths."
)
@options.repeated(
    "--estimator",
    "--method",
    "estimators",
    read=values.estimators,
    metavar="METHOD|LABEL:OPTIONS",
    help="An estimator to compare, such as quasi or late:method=quasi,drop=100,fixed.b=0.3.",
)
@options.seed
@options.workers
@outputs.file("--checkpoint", help="Keep finished work in this file, and go on from what it holds.")
@outputs.table("--out", "-o", help="Write every fit to this table.")
@outputs.picture("--plot", help="Draw the histograms in this .png, .svg or .pdf file.")
@options.as_json
def study(
    model_file: str,
    truth: dict[str, float] | None,
    workers: int | None,
    scheduler: str | None,
    out: Path | None,
    plot: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Simulate and fit a model many times, and summarise each estimator's bias, spread and coverage."""
    from symssm.data.files import write_table

    read = [model_file, settings["inputs_file"], settings["times"]]
    outputs.require_distinct(read, [settings["checkpoint"], out, plot])
    model = symssm.load(model_file)
    with options.executor(workers, scheduler) as executor:
        result = symssm.study(model, truth or {}, executor=executor, **with_inputs(model, **settings))
    if as_json:
        outputs.echo_json(result.to_dict())
    else:
        click.echo(result)
    if out:
        write_table(result.estimates.reset_index(), out)
    if plot:
        write_picture(result.plot(), plot)
