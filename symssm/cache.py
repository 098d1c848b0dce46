"""A model's description in, its generated module out.

An entry's name hashes the model and every source that the generator imports, so it is known before any
algebra and is never stale.
"""

import contextlib
import functools
import inspect
import json
import shutil
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import symssm_templates

from symssm.compiled.collector import collector_paused
from symssm.family import family_of
from symssm.spec.description import Spec
from symssm.support import progress
from symssm.support.sources import digest, stamp
from symssm.support.storage import Slot, Stored, folder

__all__ = ["clear", "entries", "folder", "module", "remember"]

_modules: dict[str, ModuleType] = {}
_loading = threading.RLock()


def module(spec: Spec) -> ModuleType:
    """The model's generated module, which is generated if the cache has no sound copy."""
    if spec.key not in _modules:
        with _loading:
            slot = Slot(_entry(spec), "symssm", ".py")
            stored = slot.read() or _generate(spec, slot)
            _modules[spec.key] = sys.modules.get(stored.path.stem) or _execute(stored)
    return _modules[spec.key]


def remember(spec: Spec, label: str, compute: Callable[[], Any]) -> Any:
    """A JSON value that follows from the model, the label, and what the file of `compute` imports."""
    sources = stamp(Path(compute.__code__.co_filename))
    slot = Slot(_entry(spec), digest(label.encode(), sources.encode()), ".json")
    if stored := slot.read():
        return json.loads(stored.content)
    text = json.dumps(compute())
    with contextlib.suppress(OSError):
        slot.write(text.encode())
    return json.loads(text)


def entries() -> list[Path]:
    """The generated modules in the cache."""
    return sorted(folder().glob("models/*/symssm_*.py"))


def clear() -> None:
    """Delete what symssm has put in the cache folder, and nothing else."""
    name = "[0-9a-f]" * 20
    for pattern in f"models/{name}-{name}", f"kernels/{name}":
        for entry in folder().glob(pattern):
            shutil.rmtree(entry)
    _modules.clear()


@functools.cache
def _generator_stamp(family: type) -> str:
    templates = sorted(Path(symssm_templates.__file__).parent.rglob("*.j2"))
    return digest(stamp(Path(inspect.getfile(family))).encode(), *(path.read_bytes() for path in templates))


def _entry(spec: Spec) -> str:
    return f"models/{spec.key}-{_generator_stamp(type(family_of(spec)))}"


def _generate(spec: Spec, slot: Slot) -> Stored:
    with slot.locked(), collector_paused():
        if stored := slot.read():  # made by the process that held the lock
            return stored
        progress.notice("deriving the model's code")
        return slot.write(family_of(spec).source(spec).encode())


def _execute(stored: Stored) -> ModuleType:
    path = stored.path
    loaded = ModuleType(path.stem)
    loaded.__file__ = str(path)
    code = compile(stored.content, path, "exec")  # no bytecode file, which could be damaged too
    sys.modules[path.stem] = loaded  # cached machine code finds its function's globals by this name
    try:
        exec(code, vars(loaded))
    except BaseException:
        del sys.modules[path.stem]
        raise
    return loaded
