"""The eigenvalues of a drift that can oscillate, and values for them that the data's periodogram suggests.

No optimiser finds a sharp resonance from afar. So start values are solved to give the drift drawn
eigenvalues, by way of its characteristic polynomial, whose coefficients are all positive if it is stable.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from symssm.data.dataset import Dataset
from symssm.families.linear.system import System
from symssm.inference.periodogram import Resonance, resonances, usual_step
from symssm.support.arrays import Floats, Integers

Roots = NDArray[np.complex128]

ALIAS = 4.0  # the log-likelihood by which an oscillation above the Nyquist rate must win: odds of 50 to 1
CANDIDATES = 8  # peaks of the periodogram that are kept
LONGEST = 2**16  # rows that go into a periodogram
NEGLIGIBLE = 1e-9  # a root or coefficient that is so small, at ordinary parameters, is always 0


class Block(NamedTuple):
    """States that drive one another, and can oscillate."""

    states: Integers
    order: int  # the number of its eigenvalues that are not always 0
    terms: Integers  # the coefficients of their polynomial that are not always 0
    fewest: int  # complex pairs
    most: int
    in_roots: bool  # it is always stable and its pairs never turn real, as when the parameters are the roots

    def roots(self, drift: Floats) -> Roots:
        found = np.linalg.eigvals(drift[self.states][:, self.states]).astype(complex)
        return found[np.argsort(-abs(found))[: self.order]]

    def measure(self, drift: Floats) -> tuple[Floats, Floats]:
        """What `logs` gives for the drift's eigenvalues, and its slopes, from the drift's jets."""
        jets = drift[self.states][:, self.states]
        try:
            roots, vectors = np.linalg.eig(jets[:, :, 0])
            moves = np.einsum("ai,ijp,ja->ap", np.linalg.inv(vectors), jets[:, :, 1:], vectors)
        except np.linalg.LinAlgError:
            return np.full(len(self.terms), np.nan), np.zeros((len(self.terms), jets.shape[2] - 1))
        kept = np.argsort(-abs(roots))[: self.order]
        if self.in_roots:
            kept = kept[_upper(roots[kept], self.most)]
            values = np.r_[roots[kept].real, roots[kept[: self.most]].imag]
            return np.log(abs(values)), np.vstack([moves[kept].real, moves[kept[: self.most]].imag]) / values[
                :, None
            ]
        # The first row has all the roots, and each other row has 0 for one: minus the derivative in it.
        table = _polynomials(roots[kept] * (1 - np.eye(self.order + 1, self.order, -1)))
        values, slopes = table[0, self.terms].real, -(table[1:, self.terms - 1].T @ moves[kept]).real
        return np.log(abs(values)), slopes / values[:, None]

    def logs(self, roots: Roots) -> Floats:
        """The logarithms of the polynomial's coefficients, or those of the roots' two parts."""
        if self.in_roots:
            upper = roots[_upper(roots, self.most)]
            return np.log(abs(np.r_[upper.real, upper[: self.most].imag]))
        return np.log(abs(_polynomials(roots[None])[0, self.terms]))


def _upper(roots: Roots, pairs: int) -> Integers:
    """One root of each pair, and then the real ones, the fastest first."""
    return np.lexsort((roots.real, -roots.imag))[: len(roots) - pairs]


def _polynomials(roots: Roots) -> Roots:
    """The coefficients, the highest power first, for each row of roots."""
    table = np.eye(1, roots.shape[1] + 1, dtype=complex).repeat(len(roots), axis=0)
    for column in roots.T:
        table[:, 1:] -= column[:, None] * table[:, :-1]
    return table


def drift_of(system: System, theta: Floats) -> Floats:
    return system.coefficients(theta, 0).drift[: system.size, : system.size, 0, 0]


@functools.lru_cache(maxsize=256)
def groups_of(system: System) -> list[Integers]:
    """The groups of two or more states that drive one another."""
    reach = system.module.MOVES[:, : system.size]
    groups = (np.flatnonzero(row) for row in reach & reach.T)
    return [group for state, group in enumerate(groups) if len(group) > 1 and group[0] == state]


def blocks_of(system: System, trials: Floats) -> list[Block]:
    """The groups that oscillate at some of these parameters. The first trial is of an ordinary size."""
    drifts = np.array([drift_of(system, theta) for theta in trials])
    drifts, found = drifts[np.isfinite(drifts).all(axis=(1, 2))], []
    for states in groups_of(system) if len(drifts) else ():
        roots = np.linalg.eigvals(drifts[:, states][:, :, states]).astype(complex)
        if (roots.imag > abs(roots.real)).any():
            largest = roots[0] / abs(roots[0]).max()
            moving = largest[abs(largest) > math.sqrt(NEGLIGIBLE)]  # a double root at 0 has half the digits
            terms = np.flatnonzero(abs(np.poly(moving)) > NEGLIGIBLE * np.poly(-abs(moving)))[1:]
            pairs = (roots.imag > 0).sum(axis=1).clip(0, len(moving) // 2)
            in_roots = bool(np.ptp(pairs) == 0 and (roots.real < 0).all())
            found.append(Block(states, len(moving), terms, int(pairs.min()), int(pairs.max()), in_roots))
    return found


def alias_handicap(system: System, data: Dataset, theta: Floats) -> float:
    """On a grid, an oscillation above the Nyquist rate fits nearly as well as its alias below."""
    if not groups_of(system) or not np.isfinite(drift := drift_of(system, theta)).all():
        return 0.0
    if not (frequency := np.linalg.eigvals(drift).imag.max()):
        return 0.0
    steps = np.array([data.step]) if data.step else data.steps[data.steps > 0]
    if not len(steps) or frequency * steps.min() <= math.pi:
        return 0.0
    return ALIAS * bool(abs(steps / steps.min() - np.rint(steps / steps.min())).max() < 1e-3)


def _high_passed(values: Floats) -> Floats:
    """Less their mean over a few rows. At very uneven times this keeps more of a wave than changes do."""
    return values - np.convolve(np.pad(values, 3, "edge"), np.full(7, 1 / 7), "valid")


class Rates:
    """Draws eigenvalues for the blocks. `spans` are the logarithms of the data's shortest and longest."""

    def __init__(
        self, system: System, blocks: list[Block], data: Dataset, spans: tuple[float, float]
    ) -> None:
        self.blocks, self.data, self.spans = blocks, data, spans
        reached = system.module.MOVES[:, np.concatenate([block.states for block in blocks])].any(axis=1)
        self.outputs = system.module.SEES[:, : system.size][:, reached].any(axis=1)  # that can oscillate
        # Series are laid end to end: their phases are unrelated, wherever they lie in time.
        self.times = data.steps[:LONGEST].cumsum()
        self.step = usual_step(self.times)

    @functools.cached_property
    def optima(self) -> list[Resonance]:
        """The most striking first. A slow state leaks into all frequencies, and so is also filtered out."""
        found, most = list[Resonance](), CANDIDATES - 2
        for column in self.data.values[:LONGEST, self.outputs].T:
            seen = np.flatnonzero(column == column)
            if len(seen) < 8:
                continue
            times, values = self.times[seen], column[seen] - column[seen].mean()
            step = usual_step(times)
            # A sample of a long record begins with rows that are close together, and then thins out.
            near = int(np.searchsorted(times, times[0] + 4 * len(times) * step))
            found += resonances(times[:near], _high_passed(values[:near]), step, most)
            found += resonances(times, values, max(2 * step, np.ptp(times) / len(times)), most)
        distinct: list[Resonance] = []
        for optimum in sorted(found, reverse=True)[: 3 * CANDIDATES]:
            if all(
                abs(optimum.frequency - each.frequency) > 2 * min(optimum.width, each.width)
                for each in distinct
            ):
                distinct.append(optimum)
        return distinct[:CANDIDATES]

    def draw(self, random: np.random.Generator, likeliest: bool) -> list[Roots]:
        found: list[Roots] = []
        for block in self.blocks:
            pairs = (
                block.most
                if likeliest or random.random() < 0.7
                else random.integers(block.fewest, block.most + 1)
            )
            taken = np.concatenate([np.empty(0, complex), *found])
            found.append(self._more(taken, block.order, int(pairs), random, likeliest))
        return found

    def varied(self, roots: list[Roots], random: np.random.Generator) -> list[Roots]:
        """The same, but for one real root, two of them, or a pair."""
        place = random.integers(len(roots))
        own, block = random.permutation(roots[place]), self.blocks[place]
        partner = own == own[0].conjugate() if own[0].imag else (own.imag == 0) & (random.random() < 0.6)
        dropped = np.union1d([0], np.flatnonzero(partner)[:2])
        kept = np.delete(own, dropped)
        pairs = (kept.imag > 0).sum()
        wanted = len(dropped) == 2 and pairs < block.most and (pairs < block.fewest or random.random() < 0.8)
        more = self._more(np.concatenate(roots), len(dropped), int(wanted), random, False)
        return [np.r_[kept, more] if i == place else each for i, each in enumerate(roots)]

    def mirrored(self, roots: list[Roots]) -> list[Roots] | None:
        """With the aliases of any frequencies above the Nyquist rate of the commonest step."""
        steps = np.diff(self.times)
        if not len(short := steps[(steps > 0) & (steps < 1.6 * self.step)]):
            return None
        rate = math.tau / np.median(short)
        if all(each.imag.max() <= rate / 2 for each in roots):
            return None
        return [each - 1j * rate * np.rint(each.imag / rate) for each in roots]

    def _more(
        self, taken: Roots, count: int, pairs: int, random: np.random.Generator, likeliest: bool
    ) -> Roots:
        """So many roots. Pairs go to the peaks that have none yet, and now and then anywhere."""
        low, high = -self.spans[1] - 1, -self.spans[0]
        found = (-np.exp(random.uniform(low, high + 0.5, count - 2 * pairs))).tolist()
        for _ in range(pairs):
            others = np.r_[taken, found]
            others = others[others.imag > 0]
            left = [
                each for each in self.optima if (abs(others.imag - each.frequency) > 2 * each.width).all()
            ]
            rank = 0 if likeliest else random.geometric(0.3) - 1
            if rank < len(left) and (likeliest or random.random() < 0.8):
                _, frequency, width = left[rank]
                decay = min(width * math.exp(0.7 if likeliest else random.normal(0.5, 1)), frequency)
            else:
                top = math.pi / self.step
                frequency = top * (
                    random.random() if random.random() < 0.5 else math.exp(random.uniform(low - high, 0))
                )
                decay = frequency * math.exp(random.uniform(-3.5, -0.5))
            found += [complex(-decay, frequency), complex(-decay, -frequency)]
        return np.array(found, dtype=complex)
