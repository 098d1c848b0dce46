"""The conditions that depend on a design: its information, its step, and the limit contrasts."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from symssm.checks.precision import Design, inverse
from symssm.families.fractional.algebra import FractionalSystem
from symssm.families.linear.algebra import LinearSystem
from symssm.structure import Verdict
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import ModelError, listed
from symssm.symbolic.arithmetic import Deadline
from symssm.symbolic.condition import Condition, every, proved, refuted, sampled, undecided, witness
from symssm.symbolic.sampling import matrices

Contrast = Callable[[Floats], float]
FASTEST = 3.0  # rate * step, beyond which rows keep under 5% of a disturbance


def information(design: Design) -> Condition:
    try:
        lost = design.lost
    except ModelError as error:
        return refuted(str(error), fatal=True)
    if lost:
        return refuted(f"This design says nothing of {listed(lost)}.", fatal=True)
    return sampled("The design's information is positive definite.")


def small_noise_information(design: Design, system: FractionalSystem) -> Condition:
    """Assumption 6, on Gamma_H, which knows only the path without noise."""
    from symssm.families.fractional.information import small_noise_information

    if not (whole := information(design)).holds:
        return whole
    chosen = drift_parameters(design, system)
    try:
        limit = small_noise_information(
            design.spec, design.theta, design.n, design.dt, design.x0, **design.extras
        )
    except ModelError as error:
        return undecided(str(error))
    variances = inverse(limit[np.ix_(chosen, chosen)]).diagonal()
    if flat := np.array(design.spec.names)[chosen][np.isnan(variances)].tolist():
        return refuted(
            f"Gamma_H is singular: the path without noise says nothing of {listed(flat)}, so only the noise "
            "informs the fit. Start away from rest, with x0=."
        )
    return sampled("Gamma_H is positive definite.")


def drift_parameters(design: Design, system: FractionalSystem) -> Flags:
    """Those of the small-noise theory: the free ones that are in no noise."""
    noise = system.sigma.free_symbols.union(*(each.free_symbols for each in (system.epsilon, *system.hurst)))
    return design.free & ~np.isin(design.spec.names, [symbol.name for symbol in noise])


def separation(
    design: Design, verdict: Verdict, contrast: Contrast, moving: Flags, budget: Deadline
) -> Condition:
    """Whether the limit contrast falls away from the given parameters, at rivals near and far."""
    if verdict.identifiable is False:
        return refuted("The contrast is flat, because the model is not identifiable.")
    truth, sizes = verdict.canonical(design.theta), np.where(design.theta, abs(design.theta), 1)
    found: list[tuple[float, Floats]] = []
    for rival in _rivals(design, moving):
        if found and budget.is_spent():
            break
        if distance := (((verdict.canonical(rival) - truth) / sizes) ** 2).sum():
            with contextlib.suppress(ModelError):  # a rival may have no filter, or leave the domain
                found.append((-contrast(rival) / distance, rival))
    found = [(fall, rival) for fall, rival in found if np.isfinite(fall)]
    if not found:
        return undecided("The contrast was defined at no rival parameters.") if moving.any() else proved()
    fall, rival = min(found, key=lambda pair: pair[0])
    if fall <= 1e-13 * np.median([each for each, _ in found]):
        where = witness(dict(zip(np.array(design.spec.names)[moving], rival[moving], strict=True)))
        return refuted(f"The limit contrast is as high at {where}.")
    return sampled(f"The limit contrast is lower at every rival point tried, {len(found)} in all.")


def resolution(design: Design, system: LinearSystem) -> dict[str, Condition]:
    """Whether the step can follow the drift's oscillations and rates."""
    roots = np.linalg.eigvals(matrices(system.drift, {}))
    nyquist, fastest = np.pi / design.dt, -roots.real.min()
    aliased = (
        refuted(
            f"An oscillation of angular frequency {w:.4g} looks like one of "
            f"{abs((w + nyquist) % (2 * nyquist) - nyquist):.4g}. Use dt under {np.pi / w:.4g}."
        )
        for w in np.sort(roots.imag[roots.imag >= nyquist])[::-1]
    )
    coarse = f"The rate {fastest:.4g} is too fast for the step, and may be bounded only from below."
    resolved = proved("The step resolves every rate.")
    if fastest * design.dt > FASTEST:
        resolved = refuted(f"{coarse} Use dt under {FASTEST / fastest:.4g}.")
    return {"aliasing": every(aliased, "No oscillation is too fast for the step."), "resolution": resolved}


def _rivals(design: Design, moving: Flags) -> Iterator[Floats]:
    """Second maxima favour changed signs and exchanged values, so those come before random points."""
    theta, indices, rng = design.theta, np.flatnonzero(moving), np.random.default_rng(0)
    everyone = np.arange(len(theta))
    rivals = [np.where(everyone == i, -theta, theta) for i in indices]
    for i, j in itertools.islice(itertools.combinations(indices, 2), 45):
        rivals.append(theta[np.where(everyone == i, j, np.where(everyone == j, i, everyone))])
    for spread in np.repeat([0.1, 0.5, 1.5], 4):
        shift = spread * rng.standard_normal(len(theta)) * moving
        rivals.append(np.where(theta, theta * np.exp(shift), shift))
    lower, upper = np.array([(each.min, each.max) for each in design.spec.free]).reshape(-1, 2).T
    yield from (rival for rival in rivals if ((lower <= rival) & (rival <= upper)).all())
