"""Deeply recursive work, such as compiling, at full speed."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def on_roomy_stack(function: Callable[..., T], *arguments: Any) -> T:
    """CPython keeps frames in small blocks, and maps a new one each time that a call crosses a block's end.

    That takes a fifth of a compilation. This function's frame is so large that its block has room to spare.
    """
    return function(*arguments)


on_roomy_stack.__code__ = on_roomy_stack.__code__.replace(co_stacksize=2**15)
