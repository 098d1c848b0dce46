"""Small kernels that Python itself runs in a process which makes one fit, until the cache has them.

Compiling them would take seconds, and save such a process milliseconds.
"""

import contextlib
import functools
import time
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from symssm.compiled.kernel import is_stored, kernel
from symssm.support import lifetime

PATIENCE = 0.15  # seconds in Python for each kernel, after which it is compiled after all
LARGEST = 50_000  # numbers in an argument, since a call cannot be cut short


def deferred(function: Callable[..., Any]) -> Callable[..., Any]:
    """Use in place of `kernel`, for a function that is also plain Python, like its helpers."""
    compiled, spent = kernel(function, compact=True, fastmath=False), 0.0

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal spent
        if lifetime.BRIEF and spent < PATIENCE:
            if _size(arguments) <= LARGEST and (spent or not is_stored(compiled)):
                began = time.thread_time()
                # Where machine code would give inf or NaN, Python may raise an error.
                with np.errstate(all="ignore"), contextlib.suppress(ArithmeticError, ValueError):
                    result = _plain(function)(*arguments)
                    spent += time.thread_time() - began
                    return result
            spent = PATIENCE
        return compiled(*arguments)

    return call


def _size(argument: Any) -> int:
    return max(map(_size, argument)) if isinstance(argument, tuple) else getattr(argument, "size", 1)


@functools.cache
def _plain(function: Any) -> Callable[..., Any]:
    """The function, with Python's version of each helper that it calls."""
    names = function.__globals__.copy()
    for name in function.__code__.co_names:
        if hasattr(names.get(name), "py_func"):
            names[name] = _plain(names[name].py_func)
    return types.FunctionType(function.__code__, names)
