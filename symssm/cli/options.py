"""Arguments and options that the commands share, and how their text is read."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]


def number(text: str) -> float:
    """A number, or a ratio such as 1/252."""
    top, slash, bottom = text.partition("/")
    try:
        return float(top) / float(bottom) if slash else float(top)
    except (ValueError, ZeroDivisionError):
        raise click.BadParameter(f"{text!r} is not a number.") from None


def count(text: str) -> int:
    """A whole number, which may be written as 1e6."""
    value = number(str(text))
    if not (0 <= value < math.inf and value.is_integer()):
        raise click.BadParameter(f"{text!r} is not a whole number.")
    return int(value)


def numbers(text: str) -> float | list[float]:
    values = [number(part) for part in text.replace(",", " ").split()]
    return values[0] if len(values) == 1 else values


def terms(text: str) -> int | str:
    return text if text == "auto" else count(text)


def step(text: str) -> float | str:
    """A number, or a duration such as 10ms."""
    return text if re.fullmatch(r"[\d.]+ ?[A-Za-zµ]+", text) else number(text)


def pairs(texts: Iterable[str]) -> dict[str, str]:
    """Texts such as a=1,b=2. A comma separates only where another name= follows."""
    found = {}
    for part in (part for text in texts for part in re.split(r",\s*(?=[^\W\d][\w.]*\s*=)", text)):
        name, equals, value = (piece.strip() for piece in part.partition("="))
        if not (name and equals and value):
            raise click.BadParameter(f"{part!r} is not of the form NAME=VALUE.")
        if name in found:
            raise click.BadParameter(f"{name} is given twice.")
        found[name] = value
    return found


def assignments(texts: Iterable[str]) -> dict[str, float]:
    return {name: number(value) for name, value in pairs(texts).items()}


def _start_state(texts: tuple[str, ...]) -> Any:
    return assignments(texts) if "=" in texts[0] else numbers(",".join(texts))


def _kinds(texts: tuple[str, ...]) -> str | dict[str, str]:
    return texts[0] if len(texts) == 1 and "=" not in texts[0] else pairs(texts)


def repeated(*names: str, read: Callable[[Any], Any] = assignments, **settings: Any) -> Decorator:
    """An option that may be given several times, and is None if it is not given."""
    settings = {"metavar": "NAME=VALUE", **settings}
    return click.option(
        *names, multiple=True, callback=lambda _, __, texts: read(texts) if texts else None, **settings
    )


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _writable(context: click.Context, _: click.Parameter, path: Path | None) -> Path | None:
    """Checked before the work, so that none is lost."""
    if path is None or str(path) == "-":
        return None
    if not path.resolve().parent.is_dir():
        raise click.BadParameter(f"There is no folder {path.parent}.")
    if not path.exists() and not os.access(path.resolve().parent, os.W_OK):
        raise click.BadParameter(f"The folder {path.parent} cannot be written to.")
    return path


def output(*names: str, help: str) -> Decorator:
    kind = click.Path(dir_okay=False, writable=True, readable=False, path_type=Path)
    return click.option(*names, type=kind, callback=_writable, help=help)


def require_distinct(*paths: str | Path | None) -> None:
    """No output may replace an input, or another output."""
    files = [Path(path).resolve() for path in paths if path is not None]
    for position, file in enumerate(files):
        if file in files[:position] and (file.is_file() or not file.exists()):
            raise click.UsageError(f"{file} is named twice, and would be overwritten. Choose another name.")


def echo_json(value: Any) -> None:
    click.echo(json.dumps(_finite(value), indent=2, allow_nan=False, default=str))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def executor(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    """What --workers and --scheduler ask for."""
    if scheduler is None:
        yield workers
        return
    if workers is not None:
        raise click.UsageError("Give --workers or --scheduler, not both.")
    try:
        from distributed import Client

        client = Client(scheduler, set_as_default=False)
    except ImportError:
        raise click.UsageError("--scheduler needs Dask. Run: pip install 'symssm[dask]'") from None
    except (OSError, ValueError) as error:
        raise click.UsageError(f"No Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        yield client


model_file = click.argument("model_file", metavar="MODEL.toml")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
seed = click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="The same seed gives the same results."
)
design = together(
    click.option("--n", "-n", type=count, metavar="N", help="The number of steps."),
    click.option("--dt", type=number, metavar="STEP", help="The length of a step, such as 0.01 or 1/252."),
    repeated("--x0", read=_start_state, help="The state at the start, by name or as a list."),
)
times = click.option(
    "--times", metavar="LIST|FILE", help="In place of --n and --dt: 0,0.5,2, or a file with a column t."
)
known_inputs = together(
    repeated("--input", "constants", help="An input that is constant."),
    click.option(
        "--inputs", "inputs_file", metavar="FILE", help="A table of the inputs, with a row for each time."
    ),
)
workers = together(
    click.option(
        "--workers",
        type=click.IntRange(1),
        metavar="N",
        help="Local processes. One for each core by default.",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler."),
)
data = together(
    click.option(
        "--dt", type=step, metavar="STEP", help="The rows are evenly spaced by this, such as 0.01 or 1/252."
    ),
    click.option("--time", metavar="COLUMN", help="The column of times or dates. By default t or time."),
    click.option(
        "--time-unit", metavar="UNIT", help="The unit that dates are turned into: s, min, h, D, year."
    ),
    repeated(
        "--column", "columns", read=pairs, metavar="NAME=COLUMN", help="The column for a name in the model."
    ),
    repeated("--values", read=_kinds, metavar="[NAME=]KIND", help="level (the default), increment or rate."),
    click.option("--series", metavar="COLUMN", help="The column that labels independent series."),
    click.option("--dayfirst/--monthfirst", default=None, help="How to read a date such as 01/02/2024."),
    click.option("--date-format", metavar="FORMAT", help="The dates' format, such as '%d/%m/%Y %H:%M'."),
    click.option("--timezone", metavar="ZONE", help="The zone of local dates, such as Europe/Paris."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    repeated("--missing", read=list, metavar="CODE", help="A code for a missing value, such as -999."),
    click.option("--empty-rows", type=click.Choice(["skip", "missing"]), help="What an empty row means."),
    click.option("--delimiter", metavar="CHARACTER", help="One character, 'tab' or 'space'."),
    click.option("--encoding", metavar="NAME", help="Needed unless it is UTF-8, UTF-16 or Windows-1252."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
)
