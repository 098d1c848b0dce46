"""A long stretch cut into blocks that threads filter side by side.

A cut between two series is exact. Elsewhere the filter forgets its past, and its adjoint its future, so a
block begins some rows early and ends some rows late. If two neighbours then disagree at their cut, the
stretch is filtered whole. The cuts never depend on the number of threads, and so neither does the result.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from symssm.families.linear.kalman import DIFFUSE, FIRST
from symssm.support import threads
from symssm.support.arrays import Floats, Integers

WORTH_A_BLOCK = 10**7  # multiplications: about two milliseconds, beside which a thread costs little
MOST_BLOCKS = 256
FIRST_PROBE = 64  # rows
LONGEST_PROBE = 1 / 128  # of the stretch, which is all that a filter that never forgets will waste
OVERLAP = 1 / 32  # the most that a block's early rows may add to it


def worthwhile(work: int) -> int:
    """The most blocks into which so many multiplications are cut."""
    return min(work // WORTH_A_BLOCK, MOST_BLOCKS)


class Block(NamedTuple):
    """A law is jets of a covariance beside a mean, and a slope is the adjoint's N beside r."""

    sums: Any
    law: Floats  # after the last row
    slopes: tuple[Floats, Floats] | None = None  # before the first row, and after the last


class Cutter(NamedTuple):
    phases: Integers
    advance: Callable[[int, int, Floats], Any]  # carries a law from one row up to another
    noise: Callable[[], Floats]  # each state's variance over a usual step
    tolerance: float  # in standard deviations

    def filtered(self, run: Callable[..., Block], law: Floats, count: int) -> list[Block]:
        """`run` takes the first row, the stop, a law that it may change, and the number of late rows."""
        rows, overlap, usual = len(self.phases), 0, law
        if not self.phases[self._cuts(count)[1:-1]].all():
            overlap, usual = self._probed(law.copy())
            count = min(count, max(2, int(OVERLAP * rows / overlap)))
        blocks = overlap < rows and self._blocks(run, self._cuts(count), overlap, law, usual)
        return blocks or [run(0, rows, law)]

    def _cuts(self, count: int) -> list[int]:
        """A power of two of blocks, which begin with a series if one is near. None begins diffuse."""
        rows, count = len(self.phases), 2 ** (count.bit_length() - 1)
        cuts, reach = [0], rows // count // 4
        for row in (rows * block // count for block in range(1, count)):
            row += int((self.phases[row : row + reach + 1] & FIRST).argmax())
            cuts += [row] * bool(self.phases[row] != DIFFUSE)
        return [*cuts, rows]

    def _probed(self, law: Floats) -> tuple[int, Floats]:
        """Twice the rows in which the filter forgets a wrong law, or all rows; and a law to begin from."""
        first, length, size = FIRST_PROBE, FIRST_PROBE, law.shape[1] - 1
        self.advance(0, min(first, len(self.phases)), law)
        while length <= LONGEST_PROBE * len(self.phases):
            wrong = law.copy()
            wrong[:size, :size] *= 2
            wrong[:size, size, 0, 0] += self._spreads(law)
            for each in law, wrong:
                self.advance(first, first + length, each)
            if self._agree(law, wrong, 1 / self._spreads(law)):
                return 2 * length, law
            first, length = first + length, 4 * length
        return len(self.phases), law

    def _blocks(
        self, run: Callable[..., Block], cuts: list[int], overlap: int, law: Floats, usual: Floats
    ) -> list[Block] | None:
        joined = {row for row in cuts[1:-1] if not self.phases[row] & FIRST}

        def block(rows: tuple[int, int]) -> tuple[Floats, Block]:
            first, stop = rows
            before = (usual if first else law).copy()
            if first in joined:
                self.advance(first - overlap, first, before)
            return before, run(first, stop, before.copy(), overlap * (stop in joined))

        found = threads.each(block, [*pairwise(cuts)])
        for row, ((_, early), (before, late)) in zip(cuts[1:], pairwise(found), strict=False):
            if row in joined and not self._meet(early, before, late):
                return None
        return [each for _, each in found]

    def _meet(self, early: Block, before: Floats, late: Block) -> bool:
        """Whether the late block began from the right law, and the early one from the right slope."""
        spreads = self._spreads(early.law)
        if early.slopes and late.slopes and not self._agree(late.slopes[0], early.slopes[1], spreads):
            return False
        return self._agree(early.law, before, 1 / spreads)

    def _spreads(self, law: Floats) -> Floats:
        """The states' standard deviations, but no less than a step's noise, or than rounding would make."""
        values = law[: law.shape[1] - 1, :, 0, 0]
        return np.sqrt(abs(values.diagonal()) + abs(self.noise()) + 1e-8 * values[:, -1] ** 2 + 1e-200)

    def _agree(self, right: Floats, other: Floats, weights: Floats) -> bool:
        """The weights remove the states' units. A derivative is judged by its largest entry."""
        size, scale = len(weights), np.outer(weights, [*weights, 1])[:, :, None, None]
        with np.errstate(all="ignore"):
            largest = abs(scale * right[:size]).max(axis=(0, 1))
            largest[0, 0] = 1
            return bool((abs(scale * (right[:size] - other[:size])) <= self.tolerance * largest).all())
