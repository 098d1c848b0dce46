"""A staged function as machine code, which the cache keeps."""

import ctypes
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numba

from symssm.compiled.kernel import collector_paused, global_compiler_lock
from symssm.compiled.staging import staged
from symssm.support import progress
from symssm.support.arrays import Floats
from symssm.support.sources import digest, stamp
from symssm.support.storage import Slot

# The processor that numba compiles for, which under NUMBA_CPU_NAME need not be this one.
_CPU, _FEATURES = (getattr(numba.config, name) for name in ("CPU_NAME", "CPU_FEATURES"))
_TARGET = {
    "cpu": _CPU or llvm.get_host_cpu_name(),
    "features": llvm.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES,
}


class Native:
    """Call it with C-ordered arrays of floats, none of which it both writes and gets twice."""

    def __init__(
        self, function: Callable[..., None], tables: int, *constants: Any, rewrite: Callable[[str], str] = str
    ) -> None:
        """`function` takes the constants, whose reprs must say all about them, and then so many tables.

        `rewrite` may change its LLVM text, and its repr must say all about it too.
        """
        source = Path(inspect.getfile(function))
        key = digest(repr((constants, rewrite, _TARGET, llvmlite.__version__)).encode())
        slot = Slot(f"kernels/{stamp(source)}", f"{source.stem}.{function.__name__}-{key}", ".o")
        with global_compiler_lock, collector_paused():  # LLVM's context is numba's too
            if not (stored := slot.read()):
                _announce()
                stored = slot.write(
                    _compiled(rewrite(staged(functools.partial(function, *constants), tables)))
                )
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(stored.content))
            self._engine.finalize_object()
            address = self._engine.get_function_address("main")
        self._function = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * tables)(address)

    def __call__(self, *tables: Floats) -> int:
        return int(self._function(*map(_address, tables)))


def _address(table: Floats) -> int:
    """Through the buffer where that is allowed, which takes a third of the time."""
    flags = table.flags
    assert table.dtype.char == "d" and flags.c_contiguous
    if flags.writeable and table.size:
        return ctypes.addressof(ctypes.c_char.from_buffer(table))  # type: ignore[arg-type]
    return table.ctypes.data


@functools.cache
def _announce() -> None:
    progress.notice("compiling the model; the cache keeps the result")


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(**_TARGET, opt=2, jit=True)


def _compiled(text: str) -> bytes:
    machine, module = _machine(), llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return bytes(machine.emit_object(module))
