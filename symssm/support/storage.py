"""The cache's files. Each is written whole under a name that hashes its content, so damage shows.

Reading therefore needs neither a lock nor leave to write. A lock only spares others the same work.
"""

import atexit
import contextlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from symssm.support.files import replacing
from symssm.support.sources import digest

PATIENCE = 120.0  # seconds to wait for a lock, whose holder may have been suspended
_POLL = 0.05  # seconds between tries


def folder() -> Path:
    """The cache folder: SYMSSM_CACHE_DIR, or else the user's own."""
    if chosen := os.environ.get("SYMSSM_CACHE_DIR"):
        return Path(chosen).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("symssm", appauthor=False)


class Stored(NamedTuple):
    path: Path
    content: bytes


class Slot(NamedTuple):
    """The place of one file: `entry`/`stem`_<hash>`suffix` in the cache folder."""

    entry: str
    stem: str
    suffix: str

    def read(self) -> Stored | None:
        """A sound copy, if there is one. Damaged ones are deleted."""
        for root in folder(), *_scratch_folders:
            with contextlib.suppress(OSError):
                for path in sorted((root / self.entry).glob(self._name("*"))):
                    with contextlib.suppress(OSError):
                        if path.name == self._name(digest(content := path.read_bytes())):
                            return Stored(path, content)
                        path.unlink()
        return None

    def write(self, content: bytes) -> Stored:
        """If the cache cannot be written, the file lasts as long as the process."""
        try:
            return self._write(folder(), content)
        except OSError:
            return self._write(_scratch(), content)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Holds a lock of the operating system, which lets go when its holder dies, if one can be had."""
        path = folder() / self.entry / f"{self.stem}.lock"
        with contextlib.ExitStack() as held:
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryFile(dir=path.parent) as unshared:
                    usable = _lock(unshared)  # some file systems say that every file is taken
                file, deadline = held.enter_context(path.open("ab")), time.monotonic() + PATIENCE
                while usable and not _lock(file) and time.monotonic() < deadline:
                    time.sleep(_POLL)
            yield

    def _name(self, seal: str) -> str:
        return f"{self.stem}_{seal}{self.suffix}"

    def _write(self, root: Path, content: bytes) -> Stored:
        path = root / self.entry / self._name(digest(content))
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            scratch.write_bytes(content)
        return Stored(path, content)


def _lock(file: IO[bytes]) -> bool:
    """False if another holds it. filelock would fall back on marker files, which outlive their holders."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


_scratch_folders: list[Path] = []


def _scratch() -> Path:
    if not _scratch_folders:
        path, owner = tempfile.mkdtemp(prefix="symssm-"), os.getpid()
        atexit.register(lambda: shutil.rmtree(path, ignore_errors=True) if os.getpid() == owner else None)
        _scratch_folders.append(Path(path))
    return _scratch_folders[0]
