"""The options that the commands share, and how their text is read."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from symssm.family import built_in

Decorator = Callable[[Any], Any]
METHOD_OPTIONS = {name: option for family in built_in() for name, option in family.options.items()}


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


def count_or_auto(text: str) -> int | str:
    return text if text == "auto" else count(text)


READERS: dict[str, Any] = {"N": count, "N|auto": count_or_auto, "NUMBER": number, "LIST": numbers}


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


def start_state(texts: tuple[str, ...]) -> Any:
    return assignments(texts) if "=" in texts[0] else numbers(",".join(texts))


def one_or_all(texts: tuple[str, ...]) -> str | list[str]:
    return texts[0] if len(texts) == 1 else list(texts)


def kinds(texts: tuple[str, ...]) -> str | dict[str, str]:
    return texts[0] if len(texts) == 1 and "=" not in texts[0] else pairs(texts)


def indices(texts: tuple[str, ...]) -> dict[str, Any]:
    """Texts such as n=3, months=3,12 or axes=x,y. A list of one ends with a comma."""
    from symssm.spec.indices import literal  # with numpy

    found = {}
    for name, text in pairs(texts).items():
        values = [literal(part.strip()) for part in text.split(",") if part.strip()]
        found[name] = values if "," in text else values[0]
    return found


def estimators(texts: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    """Texts such as quasi, method=quasi, or late:method=quasi,drop=100,fixed.b=0.3."""
    found = {}
    for text in texts:
        label, colon, rest = text.partition(":")
        if label in found:
            raise click.BadParameter(f"{label} is given twice.")
        found[label] = _fit_options(rest if colon else text if "=" in text else f"method={text}")
    return found


def _fit_options(text: str) -> dict[str, Any]:
    readers = {name: READERS[option.metavar] for name, option in METHOD_OPTIONS.items()} | {
        "restarts": click.BOOL,
        "priors": click.BOOL,
    }
    options: dict[str, Any] = {}
    for name, value in pairs([text]).items():
        group, dot, parameter = name.partition(".")
        if group in ("fixed", "start") and dot:
            options.setdefault(group, {})[parameter] = number(value)
        elif group in ("prior", "priors") and dot:
            options.setdefault("priors", {})[parameter] = value
        elif group in ("fixed", "start"):
            raise click.BadParameter(f"Name the parameter, as in {group}.b=0.3.")
        else:
            options[name] = readers.get(name, str)(value)
    return options


def laws(texts: tuple[str, ...]) -> dict[str, str] | bool:
    return False if texts == ("none",) else pairs(texts)


def given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def require_level(level: float | None) -> None:
    if level is not None and not 0 < level < 1:
        raise click.UsageError(f"--level must lie between 0 and 1, such as 0.95, not {level:g}.")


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


model_file = together(
    click.argument("model_file", metavar="MODEL.toml"),
    repeated("--index", "indices", read=indices, help="Replace a size or a list in the model's [indices]."),
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
seed = click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="The same seed gives the same results."
)
priors = repeated(
    "--prior",
    "--priors",
    "priors",
    read=laws,
    metavar="NAME=LAW",
    help="Such as 'a=LogNormal(0, 1)'. a=flat takes away a prior of the model file, and 'none' all of them.",
)
design = together(
    click.option("--n", "-n", type=count, metavar="N", help="The number of steps."),
    click.option("--dt", type=number, metavar="STEP", help="The length of a step, such as 0.01 or 1/252."),
    repeated("--x0", read=start_state, help="The state at the start, by name or as a list."),
)
method = together(
    click.option(
        "--method",
        metavar="NAME",
        help=" ".join(f"If {family.name}: {', '.join(family.methods)}." for family in built_in()),
    ),
    *(
        click.option(f"--{name}", type=READERS[metavar], metavar=metavar, help=f"For {owner}. {text}")
        for name, (owner, metavar, text) in METHOD_OPTIONS.items()
    ),
)
times = click.option(
    "--times", metavar="LIST|FILE", help="In place of --n and --dt: 0,0.5,2, or a file with a column t."
)
panel = click.option(
    "--series", type=count, metavar="N", help="So many series, each with new random effects."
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
