"""Where the windows of an average open among the rows, and which of them cannot be."""

from typing import NamedTuple

import numpy as np

from symssm.support.arrays import Flags, Floats, Integers
from symssm.support.errors import DataError

TOUCHING = 1e-6  # of a width: a window that reaches this little past a row opens at that row


class Openings(NamedTuple):
    """For each window with a width, in the order of the rows."""

    ends: Integers  # the row at which it closes
    rows: Integers  # the row in whose step it opens. A series' first row has all earlier time for its step.
    before: Floats  # how long before that row it opens

    @property
    def depths(self) -> Integers:
        """For each window: itself, and the earlier ones that close after it opens."""
        return 1 + np.arange(len(self.ends)) - self.ends.searchsorted(self.rows)

    @property
    def overlaps(self) -> Integers:
        """The windows, by number, that open before the last one has closed."""
        return np.flatnonzero(self.depths > 1)


class WindowError(DataError):
    """`row` is the one at fault. The message reads on from the name of its place."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


def openings(steps: Floats, edges: Integers, widths: Floats, used: Flags) -> Openings:
    """Of the windows on the `used` rows. Each step ends at its row, and is 0 at a series' first."""
    ends = np.flatnonzero(used & (widths > 0))
    rows, before = ends.copy(), widths[ends]
    firsts = edges[edges.searchsorted(ends, "right") - 1]
    if (long := np.flatnonzero(before * (1 - TOUCHING) > steps[ends])).size:
        times = steps.cumsum()
        opens = times[ends[long]] - before[long]
        rows[long] = times.searchsorted(opens + TOUCHING * before[long], "right").clip(
            firsts[long], ends[long]
        )
        before[long] -= times[ends[long]] - times[rows[long]]
    return Openings(ends, rows, np.where(rows > firsts, np.minimum(before, steps[rows]), before))


def require_lengths(widths: Floats, used: Flags, name: str) -> None:
    """`name` is the output's."""
    for row in np.flatnonzero(used & ~((widths >= 0) & (widths < np.inf)))[:1].tolist():
        raise WindowError(f"gives the average in {name} a width of {widths[row]:g}, which is no length.", row)


def checked_openings(steps: Floats, edges: Integers, widths: Floats, used: Flags, name: str) -> Openings:
    """The openings, if every width is a length of time and no windows overlap."""
    require_lengths(widths, used, name)
    found = openings(steps, edges, widths, used)
    for number in found.overlaps[:1].tolist():
        last, row = found.ends[number - 1 : number + 1].tolist()
        raise WindowError(
            f"averages {name} over {widths[row]:.10g}, but its last window closed only "
            f"{steps[last + 1 : row + 1].sum():.10g} earlier, and windows may not overlap. A window ends at "
            "its row's time, and its width is in the unit of the times. Check both, or leave out the row.",
            row,
        )
    return found


def require_after_start(found: Openings, edges: Integers, name: str, state: str) -> None:
    """For a state with a declared start, before which it has no law."""
    for number in np.flatnonzero(np.isin(found.rows, edges))[:1].tolist():
        raise WindowError(
            f"averages {name} over a window that opens {found.before[number]:g} before {state}(0) holds. "
            "Give the model an earlier start_time, or leave that value blank.",
            int(found.ends[number]),
        )
