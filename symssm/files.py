"""Writing a file so that it is never left half written."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path of the same name, which takes the place of `path` once the block succeeds."""
    given = Path(path)
    with naming(path):
        if given.exists() and not given.is_file():  # a device or a pipe must not be replaced
            yield given
            return
        target = given.resolve()
        with tempfile.TemporaryDirectory(prefix=".symssm-", dir=target.parent) as folder:
            yield (scratch := Path(folder, given.name))
            if target.exists():
                scratch.chmod(target.stat().st_mode)
            os.replace(scratch, target)


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """An error such as a full disk names this file, and not a scratch file or none."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from None
