"""A hash of a source file and of all that it imports from the package, found without running any of it.

The patterns err towards too many files, which costs only a compilation. Parsing would be exact, but
would add a fifth of a second to every start.
"""

import functools
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path(__file__).parents[__name__.count(".")]  # the folder that holds the package
_NAMES = r"(\((?:#.*\n|[^)#])*\)|[^#;\n]*)"
_FROM = re.compile(rf"from +(\.+|(?=symssm\b))([\w.]*) +import\b *{_NAMES}")
_IMPORT = re.compile(r"\n(?:.*[:;])? *import +([\w., ]*\bsymssm\b[\w., ]*)")
_FOR_TYPES = re.compile(r"\nif TYPE_CHECKING:.*(?:\n(?: .*|(?=\n)))*")


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:20]


def stamp(path: Path) -> str:
    """It depends on the files' contents, and not on where the package lies."""
    return _stamp(path, None if path.is_relative_to(_ROOT / "symssm") else path.read_bytes())


@functools.cache
def _stamp(path: Path, content: bytes | None) -> str:
    """A generated module comes with its content, since it may be written and imported again."""
    found = [(path, content)]
    for source in found:
        found += [(each, None) for each in _read(*source)[1] if (each, None) not in found]
    return digest(*(_read(*source)[0] for source in found))


@functools.cache
def _file_of(module: str, within: Path = _ROOT) -> Path | None:
    """The source of a module, or of a package's own names."""
    base = within.joinpath(*module.split("."))
    candidates = base / "__init__.py", base.with_name(f"{base.name}.py")
    return next((path for path in candidates if path.is_file()), None)


@functools.cache
def _read(path: Path, content: bytes | None) -> tuple[bytes, list[Path]]:
    """A file of the package is read once, so a stamp taken on import stays that of the running code."""
    content = path.read_bytes() if content is None else content
    text = "\n" + content.decode().replace("\r", "").replace("\\\n", " ")
    if path.name != "__init__.py":  # there, such a block lists the names that are imported on first use
        text = _FOR_TYPES.sub("", text)
    return content, list(dict.fromkeys(filter(None, _imported(text, path))))


def _imported(text: str, path: Path) -> Iterator[Path | None]:
    for dots, module, names in _FROM.findall(text):
        if len(dots) <= len(path.parents):
            within = path.parents[len(dots) - 1] if dots else _ROOT
            source = _file_of(module, within)
            if source is None or source.name != "__init__.py":
                yield source
                continue
            for name in re.findall(r"(?:^|[(,])\s*([\w*]+)", re.sub("#.*", "", names)):
                yield (submodule := _file_of(name, source.parent))
                if submodule is None or _binds(source, name):
                    yield source
    for modules in _IMPORT.findall(text):
        for module in re.findall(r"\bsymssm\b[\w.]*", modules):  # this binds each package on the way too
            parts = module.split(".")
            yield from (_file_of(".".join(parts[: depth + 1])) for depth in range(len(parts)))


@functools.cache
def _binds(package: Path, name: str) -> bool:
    """Whether a package may give the name of one of its modules to something else."""
    text = package.read_text("utf-8")
    imported = " ".join(names for *_, names in _FROM.findall(text))
    return bool(re.search(rf"\b{name}\b|\*", imported) or re.search(rf"^(def )?{name}\b", text, re.MULTILINE))
