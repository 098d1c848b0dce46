"""Where the cache lives, and how its entries are locked."""

import atexit
import functools
import os
import shutil
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any


def folder() -> Path:
    """The cache folder: SYMSSM_CACHE_DIR, or else the user's own."""
    if chosen := os.environ.get("SYMSSM_CACHE_DIR"):
        return Path(chosen).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("symssm", appauthor=False)


def writable(*parts: str) -> Path:
    """A folder in the cache. If the cache cannot be written, one that lasts as long as the process."""
    path = folder().joinpath(*parts)
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError:
        path = _scratch().joinpath(*parts)
        path.mkdir(parents=True, exist_ok=True)
    return path


def lock(path: Path) -> AbstractContextManager[Any]:
    """A lock held by the operating system, which lets go when its holder dies."""
    from filelock import FileLock

    return FileLock(path.with_name(path.name + ".lock"))


@functools.cache
def _scratch() -> Path:
    path, owner = tempfile.mkdtemp(prefix="symssm-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(path, ignore_errors=True) if os.getpid() == owner else None)
    return Path(path)
