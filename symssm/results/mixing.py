"""Whether draws can be trusted, by parameter and in words. ArviZ supplies the statistics."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from symssm.inference.importance import Component
from symssm.results.landscape import Landscape
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import listed

RHAT, ESS = 1.01, 400  # the limits of Vehtari and others (2021), for four chains
FAILED_RHAT, FAILED_SHARE = 1.1, 0.01  # an R-hat, and a share of divergences, that make draws useless
FEWEST = 8  # draws in a chain, for either to be worked out
MINOR = 0.01  # the least share of the posterior at which a mode is worth a warning
MISSED = 0.1  # a mode with less than this part of the draws that it should have
CLUSTERED = 2.0  # standard errors by which the divergences' mean rank must be off to blame a parameter


def statistics(draws: Floats, names: Sequence[str]) -> pd.DataFrame:
    """The bulk and tail effective sample sizes, and rank-normalised split R-hat.

    The draws are by name, chain and draw.
    """
    from arviz_stats.base import array_stats  # it takes half a second

    table = pd.DataFrame(np.nan, pd.Index(names, dtype=object), ["ess", "ess_tail", "rhat"])
    if draws.shape[2] >= FEWEST:
        if draws.shape[1] == 1:
            draws = draws[..., draws.shape[2] % 2 :].reshape(len(draws), 2, -1)
        with np.errstate(all="ignore"):
            table["ess"] = array_stats.ess(draws, method="bulk")
            table["ess_tail"] = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
            table["rhat"] = array_stats.rhat(draws)
    return table


def converged(table: pd.DataFrame, diverged: Flags) -> bool:
    return bool(not (table["rhat"] > FAILED_RHAT).any() and diverged.mean() <= FAILED_SHARE)


def mixing_warnings(table: pd.DataFrame) -> list[str]:
    found, least = [], table[["ess", "ess_tail"]].min(axis=1).fillna(0)
    if apart := [f"{name} ({value:.3f})" for name, value in table["rhat"].items() if value > RHAT]:
        found.append(
            f"The chains have not mixed: R-hat is above {RHAT} for {listed(apart)}. Take more draws, or use "
            "tighter priors or a simpler model."
        )
    if few := [f"{name} ({value:.0f})" for name, value in least.items() if value < ESS]:
        found.append(
            f"The effective sample size is below {ESS} for {listed(few)}, so the means and quantiles are "
            "rough. Take more draws."
        )
    return found


def divergence_warnings(draws: pd.DataFrame, diverged: Flags) -> list[str]:
    """Divergences cluster where the posterior is too narrow for the step, which points to the cause."""
    if not (count := int(diverged.sum())):
        return []
    offsets = (draws.rank(pct=True)[diverged].mean() - 0.5) * np.sqrt(12 * count)
    blamed = offsets[abs(offsets) >= min(CLUSTERED, abs(offsets).max())].sort_values(key=lambda x: -abs(x))
    places = [f"{name} is {'high' if offset > 0 else 'low'}" for name, offset in blamed.items()]
    return [
        f"{count:,} of {len(diverged):,} draws followed a divergence, mostly where {listed(places[:3])}. The "
        "chains may have kept out of that region. A tighter prior there helps."
    ]


def mode_warnings(landscape: Landscape, points: Floats, weighs_modes: bool) -> list[str]:
    """On each mode beside the one with most draws. A draw belongs to the mode that explains it best."""
    modes, found = landscape.modes, []
    nearest = np.argmax([mode.log_density(mode.squares(points)) for mode in modes], axis=0)
    shares = np.bincount(nearest, minlength=len(modes)) / len(points)
    main = modes[shares.argmax()]
    for mode, share in zip(modes, shares, strict=True):
        if mode is main or max(mode.share, share) < MINOR:
            continue
        if share < MISSED * mode.share:
            found.append(
                f"The chains missed a second mode that the search found, at {_place(landscape, mode, main)}. "
                f"It holds about {mode.share:.0%} of the posterior. Use bounds or priors that choose between "
                "the modes."
            )
        else:
            weight = (
                "" if weighs_modes else f", though by its height and width it holds about {mode.share:.0%}"
            )
            found.append(
                f"The posterior has a second mode, at {_place(landscape, mode, main)}, with {share:.0%} of "
                f"the draws{weight}. Means and standard deviations mix the modes. Bounds or priors can "
                "choose between them."
            )
    return found


def _place(landscape: Landscape, mode: Component, main: Component) -> str:
    """The parameters in which a mode stands out from the main one."""
    density = landscape.density
    widths = np.hypot(*(np.linalg.norm(each.root, axis=1) for each in (mode, main)))
    gaps = abs(mode.centre - main.centre) / widths
    here, there = (density.coordinates.theta(each.centre) for each in (mode, main))
    return listed(
        f"{density.objective.parameters[i]} = {here[i]:.4g} (against {there[i]:.4g})"
        for i in np.flatnonzero(gaps >= min(2, gaps.max() / 2))
    )
