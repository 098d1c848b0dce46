"""symssm study"""

import importlib.util
from pathlib import Path
from typing import Any

import click

import symssm
from symssm.cli import options
from symssm.cli.models import with_inputs
from symssm.files import replacing

READERS: dict[str, Any] = {"m0": options.numbers, "drop": options.terms}


def _estimators(texts: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    """Texts such as quasi, or late:method=quasi,drop=100,fixed.b=0.3."""
    found: dict[str, dict[str, Any]] = {}
    for text in texts:
        label, colon, rest = text.partition(":")
        if label in found:
            raise click.BadParameter(f"{label} is given twice.")
        settings = found[label] = {}
        for name, value in options.pairs(
            [rest if colon else text if "=" in text else f"method={text}"]
        ).items():
            group, dot, parameter = name.partition(".")
            if dot:
                settings.setdefault(group, {})[parameter] = options.number(value)
            else:
                settings[name] = READERS.get(name, str)(value)
    return found


@click.command()
@options.model_file
@options.repeated("--truth", "--params", "--param", "-p", "truth", help="The parameters' true values.")
@options.design
@options.times
@options.known_inputs
@click.option(
    "--replications", "-r", type=options.count, metavar="N", required=True, help="The number of paths."
)
@options.repeated(
    "--estimator",
    "--method",
    "estimators",
    read=_estimators,
    metavar="METHOD|LABEL:OPTIONS",
    help="An estimator to compare, such as quasi or late:method=quasi,drop=100,fixed.b=0.3.",
)
@options.seed
@options.workers
@options.output("--checkpoint", help="Keep finished work in this file, and go on from what it holds.")
@options.output("--out", "-o", help="Write every fit to this table.")
@options.output("--plot", help="Draw the histograms in this .png, .svg or .pdf file.")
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
    from symssm.data.writing import write_table

    options.require_distinct(model_file, settings["inputs_file"], settings["checkpoint"], out, plot)
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.UsageError("--plot takes a .png, .svg or .pdf file.")
    if plot and not importlib.util.find_spec("matplotlib"):
        raise click.UsageError("--plot needs matplotlib. Run: pip install 'symssm[plot]'")
    model = symssm.load(model_file)
    with options.executor(workers, scheduler) as executor:
        result = symssm.study(model, truth or {}, executor=executor, **with_inputs(model, **settings))
    if as_json:
        options.echo_json(result.to_dict())
    else:
        click.echo(result)
    if out:
        write_table(result.estimates.reset_index(), out)
    if plot:
        with replacing(plot) as scratch:
            result.plot().savefig(scratch)
