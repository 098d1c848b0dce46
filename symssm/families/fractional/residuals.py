"""What the drift leaves of each step, under one of the rules for integrating it.

In Lamperti coordinates a step is h ((1 - w) g(before) + w g(after)) plus noise. The paper's rule has
w = 0 and the trapezoid's w = 1/2, both with fractional Gaussian noise. The other two take w and the
noise's covariance from the drift's mean rate of decay, which is exact if the drift is linear.
"""

from functools import cached_property

import numpy as np

from symssm.families.fractional.coefficients import Coefficients
from symssm.families.fractional.covariance import step_factors
from symssm.families.fractional.jets import ONE, Jets, Sum, determinants_of
from symssm.families.fractional.steps import Pieces, Steps
from symssm.support.arrays import Floats, Integers

PLAIN_WEIGHTS = {"girsanov": 0.0, "trapezoid": 0.5}

# Lobatto's rule of four nodes on (0, 1), and Kronrod's extension to seven. Their ends let no jump hide.
_NODES = (1 + np.array([-1, -np.sqrt(2 / 3), -np.sqrt(0.2), 0, np.sqrt(0.2), np.sqrt(2 / 3), 1])) / 2
_KRONROD = np.array([77, 432, 625, 672, 625, 432, 77]) / 2940
_LOBATTO = np.array([1, 0, 5, 0, 5, 0, 1]) / 12

_TOLERANCE = 1e-9  # on the error of Lobatto's rule, as a share of the drift. That of Kronrod's is far less.
_ROUNDING = 4e-16  # of the time and the state, whose effects no shorter piece removes
_STEPS = 1024  # at a time, so that the tables stay in cache
_MOST_PIECES = 2**17  # of those steps at once. A drift that needs more counts as undefined.


class Residuals:
    def __init__(self, at: Coefficients, steps: Steps, method: str, lamperti_increments: list[Jets]) -> None:
        self.at, self.steps, self.method, self._increments = at, steps, method, lamperti_increments
        self._lengths = np.atleast_1d(steps.lengths)

    @cached_property
    def rates(self) -> list[Floats]:
        """The jet of each noise's rate of decay."""
        size, noises = self.at.size, range(len(self._increments))
        if self.method in PLAIN_WEIGHTS:
            return [np.zeros((size, size)) for _ in noises]
        return [-self._slopes[i, i].mean(size) for i in noises]

    @cached_property
    def noises(self) -> list[Sum]:
        """Before their scales are divided out."""
        whole, noises = ONE * self._lengths, []
        for increment, start, share in zip(
            self._increments, self._drifts(self.steps.before), self._shares, strict=True
        ):
            noises.append([(increment, ONE), (start, share - whole)])
        if self.method != "girsanov":
            for terms, end, share in zip(noises, self._drifts(self.steps.after), self._shares, strict=True):
                terms.append((end, -share))
        if self.method not in PLAIN_WEIGHTS and ("t" in self.at.spec.inputs or self.steps.pieces):
            for terms, more in zip(
                noises, forcing_terms(self.at, self.steps, [k[0, 0] for k in self.rates]), strict=True
            ):
                terms += more
        return [Sum(terms, self._variable(i)) for i, terms in enumerate(noises)]

    def jacobians(self) -> tuple[Floats, Floats]:
        """Of the map from a step's end to its noise, for each step or one for all, and the jet of Σ log."""
        if self.method == "girsanov":
            return np.ones(1), np.zeros((self.at.size, self.at.size))
        entries = {
            (i, j): Sum([(slope, -self._shares[i])], self._variable(i))
            for (i, j), slope in self._slopes.items()
        }
        found, jet = determinants_of(entries, 1.0, self.at.size)
        if 0.1 < np.count_nonzero(found < 0) / len(found) < 1:
            jet[
                0, 0
            ] = -np.inf  # the map folds over, so there is no density, and a wilder drift would only gain
        return found, jet * (len(self.steps) / len(found))

    @cached_property
    def _slopes(self) -> dict[tuple[int, int], Jets]:
        alike = self.at.module.AFFINE and len(self._lengths) == 1
        return self.at.slopes(self.steps.after[:1] if alike else self.steps.after)

    @cached_property
    def _shares(self) -> list[Floats]:
        """h w for each noise, as a factor that depends on its rate."""
        if self.method in PLAIN_WEIGHTS:
            return [ONE * (PLAIN_WEIGHTS[self.method] * self._lengths)] * len(self._increments)
        h = self._lengths
        powers = np.array([h, h * h, h * h * h])
        return [step_factors(rate[0, 0] * h)[0] * powers for rate in self.rates]

    def _variable(self, noise: int) -> int:
        moves = self.method not in PLAIN_WEIGHTS and self._slopes[noise, noise].variables
        return self.at.stand_ins(noise)[0] if moves else 0

    def _drifts(self, points: Floats) -> list[Jets]:
        return self.at.at("drift", points)


def forcing_terms(at: Coefficients, steps: Steps, rates: list[float]) -> list[list[tuple[Jets, Floats]]]:
    """The effect of inputs or t that bend the drift within a step, by adaptive Lobatto-Kronrod quadrature.

    A state that decays at the rate k feels its drift at a share s of a step h with the weight K(s), which is
    proportional to exp(-k h (1 - s)) and has unit area. The rule for a step weighs only the ends, which is
    exact for a drift that is a straight line in time. This is the integral of K times the departure from that
    line, with the states held: for each noise, the terms of a Sum whose variable is its rate.
    """
    size, lengths = len(rates), np.broadcast_to(steps.lengths, len(steps))
    ends = np.stack([steps.before, steps.after], axis=1)
    ends[:, 1, :size] = ends[:, 0, :size]
    sizes = abs(at.values("drift", ends[:, 0])).max(axis=1)
    pieces, decays = _pieces(at, steps, ends[..., size:]), np.outer(rates, lengths)
    blocks = np.split(np.arange(len(steps)), range(_STEPS, len(steps), _STEPS))
    tables = np.concatenate(
        [_integrals(at, ends[b], pieces.of(b), decays[:, b], lengths[b], sizes) for b in blocks], 2
    )
    tables *= (lengths ** np.c_[1:4])[:, None]
    by_order = zip(*(at.entries("drift", table) for table in tables), strict=True)
    return [list(zip(entries, -np.eye(3)[:, :, None], strict=True)) for entries in by_order]


def _pieces(at: Coefficients, steps: Steps, inputs: Floats) -> Pieces:
    """Those that span blank rows, and if the drift holds t, every other step as one piece."""
    if steps.pieces and "t" not in at.spec.inputs:
        return steps.pieces
    whole = Pieces(np.arange(len(steps)), np.zeros(len(steps)), np.ones(len(steps)), inputs)
    if not steps.pieces:
        return whole
    others = np.delete(whole.steps, steps.pieces.steps)
    order = np.argsort(np.r_[others, steps.pieces.steps], kind="stable")
    return Pieces._make(
        np.concatenate([a[others], b])[order] for a, b in zip(whole, steps.pieces, strict=True)
    )


def _integrals(
    at: Coefficients, ends: Floats, pieces: Pieces, decays: Floats, lengths: Floats, sizes: Floats
) -> Floats:
    """A table of the drift's departures, weighed by K and by its two derivatives in the decay k h."""
    (used, owners), first, last = at.layout("drift"), *(at.table("drift", ends[:, i]) for i in (0, 1))
    out, first, last = np.zeros((3, *first.shape)), first[used], last[used]
    values, means = owners.searchsorted(range(len(sizes))), np.array([step_factors(z)[0][:2] for z in decays])
    times = ends[:, 0, -1] * ("t" in at.spec.inputs)  # t is the last input
    blur, floor = (_ROUNDING * abs(x) / lengths for x in (times, decays * ends[:, 0, : len(sizes)].T))
    piece: Integers = np.arange(len(pieces.steps))
    start, fraction = np.zeros(len(piece)), 1.0  # of each piece
    while 0 < len(piece) <= _MOST_PIECES + len(pieces.steps):
        step, inputs, within = pieces.steps[piece], pieces.inputs[piece], start + fraction * _NODES[:, None]
        shares, width = pieces.starts[piece] + pieces.widths[piece] * within, pieces.widths[piece] * fraction
        points = np.tile(ends[step, 0], (len(_NODES), 1, 1))
        points[..., len(sizes) :] = inputs[:, 0] + within[..., None] * (inputs[:, 1] - inputs[:, 0])
        table = at.table("drift", points.reshape(shares.size, -1))[used].reshape(-1, *shares.shape)
        drifts = table[values]
        table -= first[:, None, step] + shares * (last - first)[:, None, step]
        kernel = _kernel(decays[:, None, step], shares)
        sizes = np.fmax(sizes, abs(drifts).max(axis=(1, 2)))
        noise = blur[step] * np.ptp(drifts, axis=1) / width + floor[:, step]
        errors = abs((_KRONROD - _LOBATTO) @ (kernel * table[values])) - noise * kernel.max(axis=1)
        steep = (
            abs(decays[:, step]) * width**2 * kernel.max(axis=1) > 4
        )  # so K's peak could fall between nodes
        rough = ((width * errors > _TOLERANCE * sizes[:, None]) | steep).any(axis=0)

        lag, weights = shares - means[:, None, 0, step], kernel * np.outer(_KRONROD, width * ~rough)
        for order, factor in enumerate((1.0, lag, lag * lag - means[:, None, 1, step])[: at.order + 1]):
            totals = np.einsum("rnp,rnp->rp", table, (weights * factor)[owners])
            out[order, used] += [np.bincount(step, total, len(ends)) for total in totals]
        fraction /= 2
        piece, start = np.tile(piece[rough], 2), np.r_[start[rough], start[rough] + fraction]
    out[:, :, pieces.steps[piece]] = np.nan
    return out


def _kernel(decays: Floats, shares: Floats) -> Floats:
    size = np.maximum(abs(decays), 1e-300)
    return np.exp(-size * np.where(decays > 0, 1 - shares, shares)) * (size / -np.expm1(-size))
