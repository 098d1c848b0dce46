"""A model's description in, its generated module out.

An entry's name hashes the model and every source of the generator, so it is known before any
algebra and is never stale. A module's name hashes its text, so damage shows.
"""

import contextlib
import functools
import hashlib
import importlib
import json
import shutil
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import symssm_templates

from symssm import progress, storage
from symssm.compiled.collector import collector_paused
from symssm.files import replacing
from symssm.spec.description import Spec
from symssm.storage import folder

__all__ = ["clear", "entries", "folder", "module", "remember"]

_modules: dict[str, ModuleType] = {}
_loading = threading.RLock()


def module(spec: Spec) -> ModuleType:
    """The model's generated module, which is generated if the cache has no sound copy."""
    if spec.key not in _modules:
        with _loading:
            entry = _entry(spec)
            with storage.lock(entry / "module"):
                path = _sound_module(entry) or _generate(spec, entry)
            _modules[spec.key] = sys.modules.get(path.stem) or _execute(path)
    return _modules[spec.key]


def remember(spec: Spec, label: str, compute: Callable[[], Any]) -> Any:
    """A JSON value that follows from the model and the label, stored beside the model's module."""
    path = _entry(spec) / f"{_digest(label.encode())}.json"
    with contextlib.suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    text = json.dumps(compute())
    with contextlib.suppress(OSError), replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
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


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


@functools.cache
def _generator_stamp() -> str:
    package, templates = Path(__file__).parent, Path(symssm_templates.__file__).parent
    sources = [path for stage in ("spec", "symbolic", "codegen") for path in (package / stage).rglob("*.py")]
    sources += [package / "structure.py", *templates.glob("*.j2")]
    return _digest(b"".join(path.read_bytes() for path in sorted(sources)))


def _entry(spec: Spec) -> Path:
    return storage.writable("models", f"{spec.key}-{_generator_stamp()}")


def _sound_module(entry: Path) -> Path | None:
    return next((p for p in entry.glob("symssm_*.py") if p.stem == f"symssm_{_digest(p.read_bytes())}"), None)


def _generate(spec: Spec, entry: Path) -> Path:
    progress.notice("deriving the model's code")
    with collector_paused():
        content = importlib.import_module(f"symssm.codegen.{spec.family}").source(spec).encode()
    path = entry / f"symssm_{_digest(content)}.py"
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return path


def _execute(path: Path) -> ModuleType:
    loaded = ModuleType(path.stem)
    loaded.__file__ = str(path)
    code = compile(path.read_bytes(), path, "exec")  # no bytecode file, which could be damaged too
    sys.modules[path.stem] = loaded  # numba's cache finds a function's globals by this name
    try:
        exec(code, vars(loaded))
    except BaseException:
        del sys.modules[path.stem]
        raise
    return loaded
