"""A linear model's likelihood at many vectors of parameters, by a filter that runs them side by side."""

from symssm.family import family_of
from symssm.likelihood import Likelihood
from symssm.spec.series import for_moment_filter


def in_lanes(likelihood: Likelihood) -> Likelihood | None:
    """The same likelihood from the moment filter, if there is one. A diffuse start would only be near it."""
    spec, data = for_moment_filter(likelihood.spec), getattr(likelihood, "given", None)
    if spec is None or data is None or any(data.increments) or "diffuse" in likelihood.starts.values():
        return None
    other = family_of(spec).likelihood(spec, data, None, likelihood.fixed)
    return other if (other.starts, other.nobs) == (likelihood.starts, likelihood.nobs) else None
