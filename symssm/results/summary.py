"""A fit on one screen."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from symssm.likelihood import Likelihood
from symssm.results.intervals import standard_errors
from symssm.spec.description import Spec
from symssm.spec.text import equations
from symssm.support.errors import counted, listed
from symssm.support.text import Code, Lines, Table, Text, digits_for, figure

if TYPE_CHECKING:
    from symssm.fit import Fit

APPLIED = "The estimates come from other data. The log-likelihood is that of these data."
STARTS = {
    "stationary": "{} from the stationary law",
    "diffuse": "{} diffuse (conditioned on the first observations)",
    "declared": "{} as declared",
    "estimated": "{} from a law estimated across the series",
}


def summary(fit: Fit, level: float, method: str) -> Text:
    title = f"{type(fit.model).__name__} {fit.model.name}".removesuffix(" model")
    state = "converged" if fit.converged else "DID NOT CONVERGE"
    scores = f"log-likelihood {fit.loglik:.4f}, AIC {fit.aic:.3f}, BIC {fit.bic:.3f}"
    sizes = f"{counted(fit.nobs, 'observation')}, {counted(fit.estimated, 'estimated parameter')}"
    return Text.of(
        Lines([f"{title}, {fit.method} fit, {state}"]),
        Code(equations(fit.model.spec)),
        _estimates(fit, level, method),
        Lines([scores, sizes, *_methods(fit) * (method == "auto"), *fit.setting, *[APPLIED] * fit.applied]),
        Lines([f"Warning: {warning}" for warning in fit.warnings]),
    )


def setting(likelihood: Likelihood) -> tuple[str, ...]:
    """What the likelihood takes for granted: the rows, the start, and how the noise is read."""
    spec, data = likelihood.spec, likelihood.data
    spacing = f"every {data.step:.6g}" if data.step else "at uneven times"
    series = f"{len(data.edges) - 1:,} series, " * (data.labels is not None)
    options = ", ".join(f"{name} = {value}" for name, value in likelihood.tuning.items())
    start = [f"Start: {_start(likelihood)}.", *likelihood.start_notes]
    lines = [f"Data: {series}rows {spacing}.", *start, f"Noise: {_reading(spec)}."]
    return (*lines, *([f"Options: {options}."] if options else []))


def _start(likelihood: Likelihood) -> str:
    spec = likelihood.spec
    if spec.family == "fractional":
        before = any(likelihood.data.increments)
        return "one step before the first row" if before else "conditioned on the first level"
    if likelihood.method == "quasi":
        return "the settled filter, from m0"
    groups = {kind: [name for name, own in likelihood.starts.items() if own == kind] for kind in STARTS}
    return "; ".join(STARTS[kind].format(listed(names)) for kind, names in groups.items() if names)


def _reading(spec: Spec) -> str:
    wiener = [name for name in spec.noises if name.startswith("dW")]
    hursts = [f"the Hurst index of {name} is {hurst}" for name, hurst in spec.hurst if name not in wiener]
    parts = [f"{listed(wiener)} read as Itô"] if wiener else []
    if others := [name for name in spec.noises if name not in wiener]:
        parts.append(f"{listed(others)} read as geometric (Stratonovich at H = 1/2)")
    return "; ".join(parts + hursts) or "none in the states"


def _estimates(fit: Fit, level: float, method: str) -> Table:
    ends = fit.conf_int(level, method, fit.estimates)
    errors = standard_errors(fit, fit.sandwich().to_numpy() if method == "sandwich" else None)
    plain = {} if np.array_equal(fit.theta, fit.optimum.theta) else dict(fit.maximum)
    kind = f"{100 * level:g}%" + f" {method}" * (method not in ("auto", "wald"))
    rows = [["", "estimate", "stderr", f"{kind} lower", "upper", *["plain maximum"] * bool(plain), ""]]
    held = [""] * (3 + bool(plain))
    for name, estimate in fit.estimates.items():
        digits = digits_for(estimate, errors[name])
        cells = [figure(errors[name], 3), *(figure(end, digits) for end in ends.loc[name])]
        cells += [figure(plain[name], digits) if name in plain else ""] * bool(plain)
        shown = held if name in fit.fixed else cells
        rows.append([name, figure(estimate, digits), *shown, _note(fit, name, method)])
    constants = fit.model.spec.constants.items()
    return Table(rows + [[name, f"{value:g}", *held, "fixed in the model"] for name, value in constants])


def _methods(fit: Fit) -> list[str]:
    """Which method each default interval came from."""
    groups: dict[str, list[str]] = {}
    for name in fit.estimates:
        if name not in fit.fixed:
            groups.setdefault(fit.auto.method(name).replace("wald", "Wald"), []).append(name)
    parts = (
        [f"{method} for {listed(names)}" for method, names in groups.items()] if len(groups) > 1 else groups
    )
    return [f"Intervals: {'; '.join(parts)}."] if parts else []


def _note(fit: Fit, name: str, method: str) -> str:
    notes = {
        "fixed": name in fit.fixed,
        "derived": name not in fit.model.parameters,
        "at its bound": name in fit.at_bound,
        "interval by profile": method in ("wald", "sandwich") and name in fit.irregular,
    }
    return ", ".join(note for note, applies in notes.items() if applies)
