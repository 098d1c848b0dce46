"""Arguments and options that the commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from symssm.cli.values import assignments, count, kinds, number, one_or_all, pairs, start_state, step

Decorator = Callable[[Any], Any]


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
    repeated("--x0", read=start_state, help="The state at the start, by name or as a list."),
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
    repeated(
        "--time",
        read=one_or_all,
        metavar="COLUMN",
        help="The column of times, by default t or time. Repeat it to join a date and a time.",
    ),
    click.option(
        "--time-unit", metavar="UNIT", help="The unit that dates are turned into: s, min, h, D, year."
    ),
    click.option(
        "--origin", metavar="DATE", help="The date at which t = 0, or 'series' for each one's first."
    ),
    repeated(
        "--column", "columns", read=pairs, metavar="NAME=COLUMN", help="The column for a name in the model."
    ),
    repeated("--values", read=kinds, metavar="[NAME=]KIND", help="level (the default), increment or rate."),
    click.option("--series", metavar="COLUMN", help="The column that labels independent series."),
    click.option("--duplicates", type=click.Choice(["drop", "keep"]), help="For rows that repeat exactly."),
    click.option("--dayfirst/--monthfirst", default=None, help="How to read a date such as 01/02/2024."),
    click.option(
        "--date-format",
        metavar="FORMAT",
        help="Such as '%d/%m/%Y %H:%M', excel, unix, unix_ms, unix_us, unix_ns.",
    ),
    click.option("--timezone", metavar="ZONE", help="The zone of local dates, such as Europe/Paris."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    repeated(
        "--missing",
        read=list,
        metavar="CODE",
        help="A code for lost values, such as -999; 'text' for any text; 'none' if there is no other.",
    ),
    click.option("--empty-rows", type=click.Choice(["skip", "missing"]), help="What an empty row means."),
    click.option("--delimiter", metavar="CHARACTER", help="One character, 'tab' or 'space'."),
    click.option("--encoding", metavar="NAME", help="Needed unless it is UTF-8, UTF-16 or Windows-1252."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
)
