"""numba functions whose machine code is cached by content, and survives a damaged cache."""

import contextlib
import functools
import hashlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock

from symssm import progress, storage
from symssm.compiled.collector import collector_paused

_PACKAGES = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (symssm[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_announced: set[bool] = set()


def kernel(function: Callable[..., Any] | None = None, *, name: str | None = None, **options: Any) -> Any:
    """Use in place of numba.njit. Closures of one function each need a `name` of their own.

    `compact=True` is for code outside the loops over the data, and compiles much faster.
    """
    if function is None:
        return functools.partial(kernel, name=name, **options)
    if name:
        function.__name__ = function.__qualname__ = name
    dispatcher = _dispatcher(function, **options)
    compile_or_load = dispatcher.compile

    def compile_once(signature: Any) -> Any:
        with global_compiler_lock, collector_paused():  # before a file lock, or threads could deadlock
            dispatcher._cache = _Cache(function)
            with storage.lock(Path(dispatcher._cache.cache_path, function.__qualname__)):
                return compile_or_load(signature)

    dispatcher.compile = compile_once
    return dispatcher


def helper(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """A function that only kernels call. It is cached as a part of them."""
    if function is None:
        return functools.partial(helper, **options)
    return _dispatcher(function, no_cpython_wrapper=True, **options)


def _dispatcher(function: Callable[..., Any], compact: bool = False, **options: Any) -> Any:
    lighter = {"pipeline_class": _Compact} if compact else {}
    dispatcher = numba.njit(**{**_OPTIONS, **lighter, **options})(function)
    template = dispatcher.get_call_template
    # Otherwise each constant argument gets a compilation of its own.
    dispatcher.get_call_template = lambda args, kws: template(tuple(map(numba.types.unliteral, args)), kws)
    return dispatcher


class _CompactLibrary(JITCodeLibrary):
    """Its functions stay small and out of line, since each of their callers compiles them again."""

    def add_ir_module(self, ir_module: Any) -> None:
        for function in ir_module.functions:
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
                function.attributes.add("optsize")
        super().add_ir_module(ir_module)


class _Compact(Compiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _CompactLibrary(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


@functools.cache
def _stamp(path: Path) -> str:
    """A hash of a source file and of all that it imports from the package."""
    sources, waiting = {}, [path]
    while waiting:
        if (source := waiting.pop()) not in sources and source.is_file():
            sources[source] = source.read_text(encoding="utf-8")
            for module, names in _IMPORT.findall(sources[source]):
                base = _PACKAGES.joinpath(*module.split("."))
                waiting += [base.with_suffix(".py"), *(base / f"{n}.py" for n in re.findall(r"\w+", names))]
    return hashlib.sha256("".join([numba.__version__, *sources.values()]).encode()).hexdigest()[:20]


class _Locator(caching._CacheLocator):
    def __init__(self, source: str) -> None:
        self._py_file = source
        self._path = str(storage.writable("kernels", self.get_source_stamp()))

    def get_cache_path(self) -> str:
        return self._path

    def get_source_stamp(self) -> str:
        return _stamp(Path(self._py_file))

    def get_disambiguator(self) -> str:
        return "0"

    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> "_Locator":
        return cls(inspect.getfile(py_func))


class _Implementation(caching.CompileResultCacheImpl):
    _locator_classes: list[Any] = [_Locator]


class _Cache(caching.FunctionCache):
    _impl_class = _Implementation

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            if found := super().load_overload(sig, target_context):
                return found
        except Exception:  # unpickling a damaged file can raise anything
            with contextlib.suppress(OSError):
                self.flush()
        if (ours := self._py_func.__module__.startswith("symssm.")) not in _announced:
            _announced.add(ours)
            progress.notice(
                f"compiling {'shared routines' if ours else 'the model'}; the cache keeps the result"
            )
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only the next compilation
            super().save_overload(sig, data)
