"""Models that are derived from one whose parameters differ by series."""

from dataclasses import replace

from symssm.spec.description import Spec
from symssm.spec.grammar import parse
from symssm.spec.review import Review


def for_moment_filter(spec: Spec) -> Spec | None:
    """The same model in the nonlinear family, if that family's filter gives it the same likelihood.

    That filter runs many vectors of parameters side by side, and is exact for a linear model.
    """
    if spec.family != "linear":
        return spec if spec.family == "nonlinear" else None
    review, given = Review(spec, {}), {start.state for start in spec.starts if start.kind != "stationary"}
    timed = any(review.uses(parse(state.drift), "t") for state in spec.states)
    obstacles = (
        any(name.startswith("dB") for name in spec.noises),
        any(found.averaged for _, found in review.means),
        sum(len(output.noise) for output in spec.outputs) > len(spec.errors),
        any(len(output.noise) > 1 for output in spec.outputs),
        timed and len(given) < len(spec.states),  # its stationary start ignores what the time did before
    )
    return None if any(obstacles) else replace(spec, family="nonlinear")
