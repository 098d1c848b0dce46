"""numba functions whose machine code is cached by content, and survives a damaged cache.

This is the one file that imports numba's private names. Others take the few that they need from here.
"""

import contextlib
import functools
import gc
import inspect
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import llvmlite
import numba
import numba.extending
from numba.core import caching, cgutils, config, serialize, sigutils
from numba.core.codegen import JITCodeLibrary, get_host_cpu_features
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.types.functions import BaseFunction
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.np.unsafe.ndarray import to_fixed_tuple

from symssm.support import progress
from symssm.support.frames import on_roomy_stack
from symssm.support.sources import digest, stamp
from symssm.support.storage import Slot, folder

__all__ = ["BARE", "LANES", "collector_paused", "helper", "bare", "intrinsic", "is_stored", "kernel"]
__all__ += ["AbstractTemplate", "cgutils", "infer_global", "to_fixed_tuple"]

intrinsic: Any = numba.extending.intrinsic  # its stubs do not know that callers leave out the first argument
_settings: Any = config  # its names are made as it loads

# Of the processor that numba compiles for, which under NUMBA_CPU_NAME need not be this one.
_FEATURES = get_host_cpu_features() if _settings.CPU_FEATURES is None else _settings.CPU_FEATURES
LANES = 8 if "+avx512f" in _FEATURES else 4

_TOOLS = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
# For code that makes no arrays, and must round alike however it is specialised.
BARE: dict[str, Any] = {"_nrt": False, "fastmath": False}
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
    dispatcher._cache = cache = _Cache(function)
    compile_or_load = dispatcher.compile

    def compile_once(signature: Any) -> Any:
        # In this order, or threads could deadlock.
        with _compiler(), _operators_remembered(), collector_paused(), cache.locks:
            return on_roomy_stack(compile_or_load, signature)

    dispatcher.compile = compile_once
    return dispatcher


def helper(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """A function that only kernels call. It is cached as a part of them."""
    if function is None:
        return functools.partial(helper, **options)
    return _dispatcher(function, no_cpython_wrapper=True, **options)


def bare(function: Callable[..., Any]) -> Any:
    """A helper that makes no arrays. Its loops are unrolled in its caller, which may know their lengths."""
    return helper(function, forceinline=True, compact=True, no_rewrites=True, **BARE)


def is_stored(compiled: Any) -> bool:
    """Whether the cache has machine code for a kernel, though perhaps for another processor."""
    cache = compiled._cache
    return any((folder() / cache.entry).glob(f"{cache.stem}-*.nbc"))


def _dispatcher(function: Callable[..., Any], compact: bool = False, **options: Any) -> Any:
    options["pipeline_class"] = _CompactCompiler if compact else _Compiler
    stamp(Path(inspect.getfile(function)))  # now, since the files may be edited before the first call
    with _compiler():
        dispatcher = numba.njit(**{**_OPTIONS, **options})(function)
    template = dispatcher.get_call_template
    # Otherwise each constant argument gets a compilation of its own.
    dispatcher.get_call_template = lambda args, kws: template(tuple(map(numba.types.unliteral, args)), kws)
    return dispatcher


@contextlib.contextmanager
def _compiler() -> Iterator[None]:
    """Our kernels are partly written in LLVM's instructions, so NUMBA_DISABLE_JIT cannot apply to them."""
    with global_compiler_lock, _patched(_settings, "DISABLE_JIT", 0):
        yield


class _Library(JITCodeLibrary):
    """A `compact` one keeps its functions small, and out of line unless they ask not to be."""

    compact = False

    def add_ir_module(self, ir_module: Any) -> None:
        for function in ir_module.functions:
            if self.compact and not function.is_declaration:
                function.attributes.add("optsize")
                if "alwaysinline" not in function.attributes:
                    function.attributes.add("noinline")
        super().add_ir_module(ir_module)

    def _optimize_functions(self, ll_module: Any) -> None:
        """The passes over the whole module do as much again."""
        if not self.compact:
            return super()._optimize_functions(ll_module)
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Compact code runs no faster for numba's first round of passes, or for a higher level."""
        if not self.compact:
            return super()._optimize_final_module()
        passes, builder = self._codegen._module_pass_manager(opt=1)
        passes.run(self._final_module, builder)


class _HelperLibrary(_Library):
    """A helper becomes machine code as a part of each caller, so it needs none of its own."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _Compiler(Compiler):
    compact = False

    def compile_extra(self, func: Any) -> Any:
        kind = _HelperLibrary if self.state.flags.no_cpython_wrapper else _Library
        self.state.library = library = kind(self.state.targetctx.codegen(), func.__qualname__)
        library.compact = self.compact
        library.enable_object_caching()
        return super().compile_extra(func)

    def define_pipelines(self) -> list[Any]:
        """Bare code has no closures or arrays to rewrite, and a bare helper keeps each variable's type."""
        (pipeline,) = super().define_pipelines()
        if not (flags := self.state.flags).nrt:
            needless = ["inline_closure_likes", "nopython_rewrites", "reconstruct_ssa" * flags.no_rewrites]
            pipeline.passes = [each for each in pipeline.passes if each[0].name() not in needless]
            pipeline.finalize()
        return [pipeline]


class _CompactCompiler(_Compiler):
    compact = True


@contextlib.contextmanager
def _operators_remembered() -> Iterator[None]:
    """numba tries dozens of rules each time that it types an operator, which takes a fifth of its time."""
    resolve = BaseFunction.get_call_type
    found: dict[Any, Any] = {}

    def remembered(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
        if getattr(function.typing_key, "__module__", "") != "_operator":
            return resolve(function, context, arguments, keywords)
        if (key := (function, tuple(arguments))) not in found:
            found[key] = resolve(function, context, arguments, keywords)
        return found[key]

    with _patched(BaseFunction, "get_call_type", remembered):
        yield


@contextlib.contextmanager
def _patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


class _Cache(caching.NullCache):
    """One file for each signature and processor. numba's own cache would run damaged machine code."""

    def __init__(self, function: Any) -> None:
        self.function, self.source = function, Path(inspect.getfile(function))
        self.entry, self.stem = f"kernels/{stamp(self.source)}", f"{self.source.stem}.{function.__name__}"
        self.locks = contextlib.ExitStack()  # held from a miss until the kernel is compiled

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        slot = self._slot(sig, target_context.codegen())
        if not (stored := slot.read()):
            self.locks.enter_context(slot.locked())
            stored = slot.read()
        if stored:
            return CompileResult._rebuild(target_context, *pickle.loads(stored.content))
        if (ours := self.function.__module__.startswith("symssm.")) not in _announced:
            _announced.add(ours)
            progress.notice(
                f"compiling {'shared routines' if ours else 'the model'}; the cache keeps the result"
            )
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:  # addresses, which hold only in this process
            with contextlib.suppress(OSError):  # a full disk costs only the next compilation
                self._slot(sig, cres.codegen).write(serialize.dumps(cres._reduce()))

    def _slot(self, signature: Any, codegen: Any) -> Slot:
        function, arguments = self.function, sigutils.normalize_signature(signature)[0]
        facts = function.__module__, [*map(str, arguments)], codegen.magic_tuple(), LANES, _TOOLS
        enclosed = serialize.dumps([cell.cell_contents for cell in function.__closure__ or ()])
        key = digest(repr(facts).encode(), function.__code__.co_code, enclosed)
        return Slot(self.entry, f"{self.stem}-{key}", ".nbc")


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Looking for cycles among the compiler's many objects takes an eighth of its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
