"""Signs of life on standard error, for anything slow. SYMSSM_QUIET=1 turns them off."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
PATIENCE = 2.0  # seconds of work before a bar appears
LOG_SECONDS = 10.0  # between lines of progress, where a bar cannot be redrawn


def _quiet() -> bool:
    return os.environ.get("SYMSSM_QUIET", "0") not in ("", "0")


def notice(text: str) -> None:
    if not _quiet():
        print(f"symssm: {text}", file=sys.stderr, flush=True)


def bar(label: str, total: int | None = None, **options: Any) -> Any:
    """A tqdm bar that shows only once the work has proved slow. A log gets a plain line now and then."""
    options = {"desc": label, "total": total, "disable": _quiet(), "delay": PATIENCE, **options}
    if "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty()):
        from tqdm.auto import tqdm as drawn

        return drawn(leave=False, **options)
    from tqdm import tqdm

    pace = {"mininterval": LOG_SECONDS, "miniters": 1}
    line = "{desc}: {n}/{total}, {remaining} left" if total else "{desc}: {n} done"
    return tqdm(file=_Log(), leave=False, position=0, ncols=0, bar_format=line, **pace, **options)


class _Log:
    """Takes what tqdm draws, without the returns and blanks by which it redraws."""

    def write(self, text: str) -> None:
        if text.strip():
            notice(text.strip())


def watched(items: Iterable[T], label: str) -> Iterator[T]:
    """The items, counted on a bar once they have proved slow. Until then tqdm is not even imported."""
    began, remaining = time.monotonic(), iter(items)
    for count, item in enumerate(remaining, 1):
        yield item
        if time.monotonic() - began > PATIENCE:
            with bar(label, iterable=remaining, initial=count, delay=0) as rest:
                yield from rest
