"""What the commands print and write. A file is checked before the work, so that none is lost."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from symssm.cli.options import Decorator, count, together
from symssm.plots.library import require_picture_format
from symssm.support.jsonable import jsonable


def file(*names: str, help: str, check: Callable[[Path], None] | None = None) -> Decorator:
    """An option that names a file to write."""

    def checked(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
        if path is None or (str(path) == "-" and context.command.name == "simulate"):
            return None
        if str(path) == "-":
            raise click.BadParameter("Name a file, since standard output carries the summary.")
        if not path.resolve().parent.is_dir():
            raise click.BadParameter(f"There is no folder {path.parent}.")
        if not path.exists() and not os.access(path.resolve().parent, os.W_OK):
            raise click.BadParameter(f"The folder {path.parent} cannot be written to.")
        if check:
            check(path)
        return path

    kind = click.Path(dir_okay=False, writable=True, readable=False, path_type=Path)
    return click.option(*names, type=kind, callback=checked, help=help)


def table(*names: str, help: str) -> Decorator:
    return file(*names, help=help, check=require_table)


def picture(*names: str, help: str) -> Decorator:
    return file(*names, help=help, check=require_picture_format)


def require_table(path: Path) -> None:
    from symssm.data.files import require_table_format

    require_table_format(path)


def require_distinct(inputs: list[str | None], outputs: list[Path | None]) -> None:
    """No output may replace an input, or another output."""
    taken = [Path(os.path.realpath(os.path.expanduser(path))) for path in inputs if path]
    for path in (path.resolve() for path in outputs if path):
        if path in taken and (path.is_file() or not path.exists()):
            raise click.UsageError(f"{path} is named twice, and would be overwritten. Choose another name.")
        taken.append(path)


def write_forecast(ahead: Any, path: Path) -> None:
    """An output that is itself a state has one pair of columns."""
    from symssm.data.files import write_table

    states, seen = ahead.to_frame(), ahead.outputs.to_frame()
    write_table(states.join(seen.drop(columns=states.columns, errors="ignore")), path)


def echo_json(value: Any) -> None:
    click.echo(json.dumps(jsonable(value), indent=2, default=str))


estimated_states = together(
    table("--states", help="Write the smoothed states and their sd as a table."),
    table("--forecast", help="Write the states and outputs after the last row, with their sd, as a table."),
    click.option("--steps", type=count, metavar="N", help="For --forecast: how many steps ahead."),
    click.option(
        "--inputs", "future", metavar="FILE", help="For --forecast: a table of the inputs at those steps."
    ),
)
