"""The commands that need no data: check, generate, simulate, study and cache."""

import os
import sys
from pathlib import Path
from typing import Any

import click

import symssm
from symssm.cli import options, outputs
from symssm.cli.failures import with_flags
from symssm.plots.library import write_picture
from symssm.support.errors import counted


@click.command()
@options.model_file
@options.repeated("--at", help="The parameters at which to check, and to predict standard errors.")
@options.design
@options.repeated("--fixed", "--fix", "fixed", help="Hold a parameter at a value.")
@click.option("--method", metavar="NAME", help="The method of fitting to check for.")
@options.known_inputs
@click.option(
    "--precision", type=float, metavar="SHARE", help="Find the n for this relative error, such as 0.1."
)
@options.as_json
def check(model_file: str, indices: Any, as_json: bool, **settings: Any) -> None:
    """Say whether a model can be estimated, and with --at, --n and --dt how precisely."""
    model = symssm.load(model_file, indices)
    report = model.check(**with_inputs(model, **settings))
    if as_json:
        outputs.echo_json(report.to_dict())
    else:
        click.echo(with_flags(str(report)))
    sys.exit(0 if report.ok else 1)


@click.command()
@options.model_file
@click.argument("folder", required=False, type=click.Path(file_okay=False))
@click.option("--out", "-o", type=click.Path(file_okay=False), help="The same as FOLDER.")
def generate(model_file: str, indices: Any, folder: str | None, out: str | None) -> None:
    """Write a model's generated module into FOLDER (by default ./generated), and print its path."""
    if folder and out:
        raise click.UsageError("Give FOLDER or --out, not both.")
    click.echo(symssm.load(model_file, indices).generate(folder or out or "generated"))


@click.command()
@options.model_file
@options.repeated("--params", "--param", "-p", "params", help="The parameters' values.")
@options.design
@options.times
@options.panel
@options.known_inputs
@options.seed
@outputs.table(
    "--out", "-o", help="A .csv, .tsv, .csv.gz, .xlsx or .parquet file. By default standard output."
)
def simulate(
    model_file: str, indices: Any, params: dict[str, float] | None, out: Path | None, **settings: Any
) -> None:
    """Simulate a path, as a table that fit takes."""
    from symssm.data.files import write_table

    outputs.require_distinct([model_file, settings["inputs_file"], settings["times"]], [out])
    model = symssm.load(model_file, indices)
    write_table(model.simulate(params or {}, **with_inputs(model, **settings)), out)


def with_inputs(model: Any, constants: Any, inputs_file: str | None, **rest: Any) -> dict[str, Any]:
    """The options of a design, with its times and inputs read. The inputs' file may hold the times."""
    from symssm.data.files import read_inputs

    inputs: dict[str, Any] = dict(constants or {})
    times = rest.get("times")
    if inputs_file is not None:
        names = [name for name in model.spec.inputs if name != "t" and name not in inputs]
        inputs |= read_inputs(inputs_file, names)
        if "times" in rest and times is None and rest["n"] is None and rest["dt"] is None:
            times = inputs_file
    if times is not None:
        listed = not os.path.exists(times) and times.lstrip("-.")[:1].isdigit()
        rest["times"] = [*map(options.number, times.split(","))] if listed else read_inputs(times, ["t"])["t"]
    return {**rest, "inputs": inputs or None}


@click.command()
@click.argument("action", type=click.Choice(["list", "path", "clear"]), default="list")
@click.option("--clear", is_flag=True, help="The same as the action clear.")
def cache(action: str, clear: bool) -> None:
    """Show or empty the cache of generated and compiled code. SYMSSM_CACHE_DIR moves it."""
    from symssm import cache as store

    if action == "path" and not clear:
        click.echo(store.folder())
        return
    modules = store.entries()
    total = counted(len(modules), "model")
    if clear or action == "clear":
        store.clear()
        click.echo(f"Removed {total} from {store.folder()}")
        return
    files = [path for part in ("models", "kernels") for path in (store.folder() / part).rglob("*")]
    size = sum(path.stat().st_size for path in files if path.is_file())
    click.echo("\n".join([f"{store.folder()}: {total}, {size / 1e6:.1f} MB", *map(str, modules)]))


@click.command()
@options.model_file
@options.repeated("--truth", "--params", "--param", "-p", "truth", help="The parameters' true values.")
@options.design
@options.times
@options.panel
@options.known_inputs
@click.option(
    "--replications", "-r", type=options.count, metavar="N", required=True, help="The number of paths."
)
@options.repeated(
    "--estimator",
    "--method",
    "estimators",
    read=options.estimators,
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
    indices: Any,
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
    model = symssm.load(model_file, indices)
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
