"""Bad input ends in a message and an exit status, not in a traceback."""

import errno
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from symssm.cli.options import METHOD_OPTIONS
from symssm.support.errors import DataError, ModelError

INTERRUPTED, PIPE_CLOSED = 130, 141  # as shells report SIGINT and SIGPIPE
KEYWORDS = (
    "dt|time|times|time_unit|values|series|date_format|timezone|decimal|missing|empty_rows|delimiter|encoding"
    "|sheet|method|start|fixed|n|x0|sampler|checkpoint|seed|origin|duplicates"
) + "".join(f"|{name}" for name in METHOD_OPTIONS)
FLAGS: tuple[tuple[str, Any], ...] = (
    (r"\bmissing=\[\]", "--missing none"),
    (r"\b(missing|time)=\[([^\]]+)\]", lambda m: " ".join(f"--{m[1]} {each}" for each in m[2].split(", "))),
    (r"\bcolumns=\{'([^']*)': ([^}]*)\}", r"--column \1=\2"),
    (r"\binputs=\{'([^']*)': [^}]*\}", r"--input \1=VALUE or --inputs FILE"),
    (r"\b(fixed|start|x0)=\{['\"]([^'\"]*)['\"]: ([^,}]*)\}", r"--\1 \2=\3"),
    (r"\bcolumns=", "--column"),
    (r"\bdayfirst=True", "--dayfirst"),
    (r"\bdayfirst=False", "--monthfirst"),
    (rf"(?<![\w'\"-])(?<!--column )(?<!--fixed )(?<!--start )({KEYWORDS})=(?=['\d-])", r"--\1 "),
    (rf"(?<![\w'\"-])({KEYWORDS})=(?=[.,]?(\s|$))", r"--\1"),
    (r"--(time|date|empty)_", r"--\1-"),
)


class BadInput(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        with _explained():  # --help and --version print here
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a name such as θ, on a console without it
        with _explained():
            return super().invoke(ctx)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (ModelError, DataError) as error:
        raise BadInput(with_flags(str(error))) from None
    except MemoryError:
        raise BadInput("There is not enough memory. Use fewer rows or steps.") from None
    except KeyboardInterrupt as interrupt:
        click.echo(" ".join(["\nInterrupted.", *getattr(interrupt, "__notes__", ())]), err=True)
        sys.exit(INTERRUPTED)
    except OSError as error:
        _abandon_unwritable_output()
        if error.errno == errno.EPIPE:  # the reader, such as head, has seen enough
            sys.exit(PIPE_CLOSED)
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
        raise BadInput(f"{cause.rstrip('.')}.") from None


def with_flags(message: str) -> str:
    """A message that names the command's flags in place of Python's keywords."""
    for keyword, flag in FLAGS:
        message = re.sub(keyword, flag, message)
    return message


def _abandon_unwritable_output() -> None:
    """Otherwise Python would try again to write what is pending as it exits, and complain."""
    sys.unraisablehook = lambda _: None
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
