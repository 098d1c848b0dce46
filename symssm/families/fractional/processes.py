"""Until fit.py calls Family.processes."""

from typing import Any

from symssm.family import family_of


def processes(likelihood: Any, theta: Any) -> Any:
    return family_of(likelihood.spec).processes(likelihood, theta)
