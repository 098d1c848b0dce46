"""A fit on one screen."""

from __future__ import annotations

import numpy as np
import pandas as pd

from symssm.results.findings import warnings
from symssm.results.intervals import irregular, standard_errors
from symssm.results.labels import label, unit
from symssm.results.record import Record, remembered
from symssm.spec.description import Spec
from symssm.spec.text import equations
from symssm.support.errors import counted, listed
from symssm.support.text import Code, Lines, Table, Text, digits_for, figure

NOTICEABLE = 0.05  # an error of an approximate log-likelihood
APPLIED = "The estimates come from other data. The log-likelihood is that of these data."


def summary(record: Record, ends: pd.DataFrame, level: float, method: str) -> Text:
    title = record.family.title(record.spec) + f" {record.name}" * (record.name != "model")
    state = "converged" if record.converged else "DID NOT CONVERGE"
    doubt = f" (approximate, to within about {record.loglik_error:.1g})" * (record.loglik_error >= NOTICEABLE)
    scores = f"log-likelihood {record.loglik:.4f}{doubt}, AIC {record.aic:.3f}, BIC {record.bic:.3f}"
    scores += f", log prior {record.logprior:.4f}" * bool(record.spec.priors)
    kind = f"{record.method} fit" + " at the posterior's mode" * bool(record.spec.priors)
    sizes = f"{counted(record.nobs, 'observation')}, {counted(record.estimated, 'estimated parameter')}"
    return Text.of(
        Lines([f"{title}, {kind}, {state}"]),
        Code(equations(record.spec)),
        _estimates(record, ends, level, method),
        Lines(
            [
                scores,
                sizes,
                *_methods(record) * (method == "auto"),
                *setting(record),
                *[APPLIED] * record.applied,
            ]
        ),
        Lines([f"Warning: {warning}" for warning in warnings(record)]),
    )


@remembered
def setting(record: Record) -> tuple[str, ...]:
    """What the likelihood takes for granted: the rows, the start, and how the noise is read."""
    spec, likelihood, data = record.spec, record.likelihood, record.likelihood.data
    spacing = f"every {data.step:.6g} {unit(spec, 't', data)}".strip() if data.step else "at uneven times"
    series = f"{len(data.edges) - 1:,} series, " * (data.labels is not None)
    options = ", ".join(f"{name} = {value}" for name, value in likelihood.tuning.items())
    start = [f"Start: {likelihood.start_text()}.", *likelihood.start_notes]
    lines = [f"Data: {series}rows {spacing}.", *start, f"Noise: {_reading(spec)}."]
    if spec.priors:
        lines.append(f"Priors: {'; '.join(f'{name} ~ {text.strip()}' for name, text in spec.priors)}.")
    return (*lines, *([f"Options: {options}."] if options else []))


def _reading(spec: Spec) -> str:
    wiener = [name for name in spec.noises if name.startswith("dW")]
    hursts = [f"the Hurst index of {name} is {hurst}" for name, hurst in spec.hurst if name not in wiener]
    parts = [f"{listed(wiener)} read as Itô"] if wiener else []
    hursts += [f"{name} is flicker noise" for name in spec.flicker]
    if others := [name for name in spec.noises if name not in (*wiener, *spec.flicker)]:
        parts.append(f"{listed(others)} read as geometric (Stratonovich at H = 1/2)")
    return "; ".join(parts + hursts) or "none in the states"


def _estimates(record: Record, ends: pd.DataFrame, level: float, method: str) -> Table:
    errors = standard_errors(record, method)
    plain = {} if np.array_equal(record.theta, record.optimum.theta) else dict(record.maximum)
    kind = f"{100 * level:g}%" + f" {method}" * (method not in ("auto", "wald"))
    rows = [["", "estimate", "stderr", f"{kind} lower", "upper", *["plain maximum"] * bool(plain), ""]]
    labels = {
        name: label(name, unit(record.spec, name)) for name in (*record.estimates, *record.spec.constants)
    }
    held = [""] * (3 + bool(plain))
    for name, estimate in record.estimates.items():
        digits = digits_for(estimate, errors[name])
        cells = [figure(errors[name], 3), *(figure(end, digits) for end in ends.loc[name])]
        cells += [figure(plain[name], digits) if name in plain else ""] * bool(plain)
        shown = held if name in record.fixed else cells
        rows.append([labels[name], figure(estimate, digits), *shown, _note(record, name, method)])
    constants = record.spec.constants.items()
    return Table(
        rows + [[labels[name], f"{value:g}", *held, "fixed in the model"] for name, value in constants]
    )


def _methods(record: Record) -> list[str]:
    """Which method each default interval came from."""
    groups: dict[str, list[str]] = {}
    for name in record.estimates:
        if name not in record.fixed:
            groups.setdefault(record.auto.method(name).replace("wald", "Wald"), []).append(name)
    parts = (
        [f"{method} for {listed(names)}" for method, names in groups.items()] if len(groups) > 1 else groups
    )
    return [f"Intervals: {'; '.join(parts)}."] if parts else []


def _note(record: Record, name: str, method: str) -> str:
    notes = {
        "fixed": name in record.fixed,
        "derived": name not in record.spec.names,
        "at its bound": name in record.at_bound,
        "rests on the priors": name in record.rests_on_prior,
        "interval by profile": method in ("wald", "sandwich") and name in irregular(record),
    }
    return ", ".join(note for note, applies in notes.items() if applies)
