"""Writing a file so that it is never left half written."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# On Windows, a file made in a private folder stays private when it is moved out.
_SCRATCH_MODE = 0o777 if os.name == "nt" else 0o700


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path of the same name, which takes the place of `path` once the block succeeds."""
    given = Path(path)
    with naming(path):
        if given.exists() and not given.is_file():  # a device or a pipe must not be replaced
            yield given
            return
        target = given.resolve()
        folder = target.with_name(f".symssm-{os.urandom(6).hex()}")
        folder.mkdir(_SCRATCH_MODE)
        try:
            yield (scratch := folder / given.name)
            if target.exists():
                scratch.chmod(target.stat().st_mode)
            os.replace(scratch, target)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """An error such as a full disk names this file, and not a scratch file or none."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from None
