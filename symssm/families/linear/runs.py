"""Long regular runs of rows, through one of two steady-state filters."""

from types import ModuleType

import numpy as np
from scipy.linalg.lapack import dpotrf

from symssm.compiled.lanes import LANES
from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import traced
from symssm.families.linear.basis import Basis, NoSteadyState
from symssm.families.linear.general import Totals, misfit, variance_information
from symssm.families.linear.kalman import FADES
from symssm.families.linear.plan import Run
from symssm.families.linear.steady_state import Recursion, SteadyState
from symssm.families.linear.sweeps import (
    COPIES,
    DEEP_COPIES,
    Sweep,
    in_lanes,
    innovation_sums,
    moment_sums,
    sweep,
)
from symssm.families.linear.system import System
from symssm.support.arrays import Floats

TESTED_ROWS = 2**17  # enough to tell whether the model fits
WORTH_MOMENTS = 2**15  # rows
MOST_CANCELLATION = 1e3  # of the regressors' squares, in those of the innovations
MOST_OMITTED = 1e-10  # of the innovations' squares, by a basis that was made for other parameters


class InnovationFilter:
    """Sums the innovations and their slopes row by row. It keeps its digits on any data."""

    def __init__(self, module: ModuleType, recursion: Recursion) -> None:
        self.module, self.basis = module, Basis(recursion.transition, COPIES)
        weights, precision, relative, self.steady = _prepared(self.basis.lattice, *recursion, copies=COPIES)
        whiten, failed = dpotrf(precision)
        if failed:
            raise NoSteadyState
        # With innovations of unit variance, the products of their slopes can be summed over outputs.
        self.weights = (whiten @ weights[:, :, 0].reshape(len(whiten), -1)).reshape(*weights.shape[:2], -1)
        self.weights[:, :, 0] = weights[:, :, 0, 0]
        self.spread_information = variance_information(relative)
        self.variances = recursion.variance[:, :, 0, 0].diagonal()[:, None]

    def across(self, run: Run, law: Floats, totals: Totals) -> Floats:
        """Adds a run to the totals. Returns the state's covariance beside its mean, from the same before.

        Raises NoSteadyState, and adds nothing, if the result would have no digits.
        """
        module, (total, information, correlations) = self.module, totals
        sloped = total.shape[3] > 1
        kernel = innovation_sums(module, COPIES if sloped else 1, 1, sloped)
        sums, ends, *_ = sweep(module, run, self.basis, *kernel, self.weights)
        products, slopes = (
            sums[: -correlations.size - module.P**2],
            sums[-correlations.size - module.P**2 : -correlations.size],
        )
        products, rows = products.reshape(module.OUTPUTS, -1), run.rows(self.basis.memory)
        loglik, law = _sound(*_absorbed(law, run.centre, ends, products, rows, bundle=self.steady))
        total += loglik
        if sloped:
            slopes = slopes.reshape(module.P, module.P)
            information[0, 0, 1:, 1:] += slopes + run.count * self.spread_information
            if total.shape[2] > 1:
                total[0, 0, 1:, 1:] -= slopes
            correlations += sums[-correlations.size :].reshape(correlations.shape) / self.variances
        return law

    def misfit(self) -> float:
        """Beyond what the totals' correlations show."""
        return 0.0


def _sound(loglik: Floats, law: Floats, sound: Floats) -> tuple[Floats, Floats]:
    if not sound.item():
        raise NoSteadyState
    return loglik, law


@traced
def _prepared(lattice: Matrix, *recursion: Matrix, copies: int) -> list[Matrix | SteadyState]:
    steady, variance = SteadyState.of(recursion, lattice, copies)[0], recursion[4]
    return [steady.weights(), steady.precision.value, steady.precision.value @ variance, steady]


@traced
def _absorbed(
    law: Matrix, centre: Matrix, ends: Matrix, products: Matrix, rows: Matrix, bundle: list[Matrix]
) -> list[Matrix]:
    """As `SteadyState.absorb`, but for the products of the innovations' slopes.

    The innovations are the kernel's plus `omitted` times the signals, which has derivatives but no value.
    """
    steady = SteadyState(*bundle)
    weights = steady.level(centre)[1].beside(steady.weights()[:, len(centre) :])
    # The kernel uses the values of the weights on 1, on the regressors and on the first copy of the basis.
    used = np.arange(weights.shape[1]) <= ends.shape[1] * (1 + len(law))
    omitted, signals = weights - weights.value.only(used), weights.shape[1]
    squares = products[:, signals:].mirrored() + 2 * (omitted @ products[:, :signals].T)
    return steady.absorb(law, centre, ends, steady.precision.dot(squares), rows)


class Moments:
    """The runs' sweeps with one basis."""

    def __init__(self, system: System, recursion: Recursion, runs: list[Run]) -> None:
        self.system, self.basis = system, Basis(recursion.transition, DEEP_COPIES)
        self.sweeps: dict[tuple[int, int], Sweep] = {}
        regressors, rows = len(runs[0].centre) - 1, sum(run.count for run in runs)
        # The mean outer product of the centred regressors.
        self.spread = (
            np.add.reduce([self.of(run).sums[: regressors**2] for run in runs]).reshape(
                regressors, regressors
            )
            / rows
        )

    def of(self, run: Run) -> Sweep:
        module, key = self.system.module, (run.first, run.count)
        if key not in self.sweeps:
            self.sweeps[key] = sweep(module, run, self.basis, *moment_sums(module))
        return self.sweeps[key]


class MomentFilter:
    """Needs only a few moments of the data, which one pass gives for all nearby parameters.

    The sum of the squared innovations is linear in the regressors' products with themselves and with their
    filtered past. Taken for a deep basis, those serve every filter whose poles lie near its own.
    """

    def __init__(self, moments: Moments, recursion: Recursion) -> None:
        self.moments, self.basis, self.variance = moments, moments.basis, recursion.variance
        omitted, self.steady = _prepared_for_moments(self.basis.lattice, *recursion, copies=self.basis.copies)
        self.omitted: float = omitted.item()
        self.runs: list[Run] = []

    def across(self, run: Run, law: Floats, totals: Totals) -> Floats:
        """As `InnovationFilter.across`, with no information."""
        sums, ends, *_ = self.moments.of(run)
        rows = run.rows(self.basis.memory)
        loglik, law = _sound(*_moments_absorbed(law, run.centre, ends, sums, rows, bundle=self.steady))
        totals[0][:] += loglik
        self.runs.append(run)
        return law

    def misfit(self) -> float:
        """From the innovations at the start of each of the longest run's first pieces."""
        if not self.runs:
            return 0.0
        module, run = self.moments.system.module, max(self.runs, key=lambda run: run.count)
        *_, starts, length = self.moments.of(run)
        add_up, size = innovation_sums(module, COPIES, COPIES)
        count, sums = min(length, TESTED_ROWS // LANES), np.zeros((size, 1, LANES))
        weights = _weights(bundle=self.steady)[0][:, :, None]
        state = in_lanes(starts[:LANES, : COPIES * module.HIDDEN])
        add_up(run.record, run.first, length, count, self.basis.lattice, state, sums, weights)
        correlations = sums[-module.OUTPUTS * len(FADES) :].sum(axis=(1, 2)).reshape(module.OUTPUTS, -1)
        return misfit(correlations / self.variance[:, :, 0, 0].diagonal()[:, None], max(count * LANES, 1))


@traced
def _prepared_for_moments(lattice: Matrix, *recursion: Matrix, copies: int) -> list[Matrix | SteadyState]:
    steady, omitted = SteadyState.of(recursion, lattice, copies)
    return [omitted, steady]


@traced
def _weights(bundle: list[Matrix]) -> list[Matrix]:
    return [SteadyState(*bundle).weights().value]


@traced
def _moments_absorbed(
    law: Matrix, centre: Matrix, ends: Matrix, sums: Matrix, rows: Matrix, bundle: list[Matrix]
) -> list[Matrix]:
    """As `SteadyState.absorb`, from the moments.

    Adding up x' gramian x less the same a row later cancels every product of two states in the innovations'
    squares. What is left is products of a regressor with a regressor or a state, the two ends, and the bias.
    """
    steady, regressors = SteadyState(*bundle), ends.shape[1]
    gain, direct, gramian = steady.gain[:, :-1], steady.direct[:, :-1], steady.gramian
    products, total = sums[:-regressors].reshape(-1, regressors), sums[-regressors:]
    bias, (first, last) = steady.level(centre)[1], steady.states(ends)
    unbiased = direct @ total - steady.design @ (steady.resting.T @ (gain @ total + first - last))
    squares = (
        (direct.T @ (steady.precision @ direct) + gain.T @ (gramian @ gain)).dot(products[:regressors])
        - 2 * steady.coupling.dot(steady.state @ products[regressors:])
        + (first - last).dot(gramian @ (first + last))
        + (steady.precision @ bias).dot(2 * unbiased + rows[0] * bias)
    )
    return steady.absorb(law, centre, ends, squares, rows)


class Runs:
    def __init__(self, system: System, runs: list[Run]) -> None:
        self.system, self.all = system, runs
        self.long = sum(run.count for run in runs) >= WORTH_MOMENTS
        self.moments: Moments | None = None

    def filter(self, recursion: Recursion, informs: bool) -> InnovationFilter | MomentFilter:
        """Raises NoSteadyState if there is none. Moments do not give the information."""
        if self.long and not informs:
            moments = self.moments = self.moments or Moments(self.system, recursion, self.all)
            loss = 1 + _cancellation(recursion.direct, recursion.variance, moments.spread)[0].item()
            if loss < MOST_CANCELLATION:
                if (found := MomentFilter(moments, recursion)).omitted * loss < MOST_OMITTED:
                    return found
                moments = self.moments = Moments(self.system, recursion, self.all)
                return MomentFilter(moments, recursion)
        return InnovationFilter(self.system.module, recursion)


@traced
def _cancellation(direct: Matrix, variance: Matrix, spread: Matrix) -> list[Matrix]:
    weights = direct[:, :-1].value
    return [(weights.T @ variance.value.solve(weights)[0]).dot(spread).value]
