"""Fits of the same data, side by side."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from symssm import structure
from symssm.errors import DataError, ModelError, listed
from symssm.fit import Fit
from symssm.spec.description import Spec


class Comparison(pd.DataFrame):
    """A table that prints whole, where pandas would hide the columns in the middle."""

    def __repr__(self) -> str:
        return self.to_string(na_rep="", float_format="{:.2f}".format, formatters={"pvalue": "{:.3g}".format})


def compare(*fits: Any, **named: Fit) -> pd.DataFrame:
    """AIC, BIC and likelihood-ratio tests, with a row for each fit in the order given.

    Each fit is tested against the best of the largest fits that have fewer parameters.
    """
    labelled = _labelled(fits, named)
    _require_comparable(labelled)
    rows = [
        {"parameters": fit.estimated, "loglik": fit.loglik, "aic": fit.aic, "bic": fit.bic}
        for fit in labelled.values()
    ]
    table = pd.DataFrame(rows, pd.Index(list(labelled), dtype=object, name="fit"))
    table["delta_aic"], table["delta_bic"] = (table[key] - table[key].min() for key in ("aic", "bic"))
    tests = [_tested(fit, labelled) for fit in labelled.values()]
    return Comparison(table.join(pd.DataFrame(tests, table.index, ["against", "lr", "df", "pvalue", "note"])))


def _labelled(fits: tuple[Any, ...], named: dict[str, Fit]) -> dict[Any, Fit]:
    match fits:
        case (Mapping() as mapping,):
            fits, named = (), {**mapping, **named}
        case ([*several],):
            fits = tuple(several)
    if not (fits or named) or not all(isinstance(fit, Fit) for fit in (*fits, *named.values())):
        raise ModelError("compare takes fits, as in compare(small, large) or compare(one=small, two=large).")
    found: dict[Any, Fit] = {}
    for number, fit in enumerate(fits, 1):
        label = ", ".join([fit.model.name, *(f"{name}={value:g}" for name, value in fit.fixed.items())])
        found[f"{label} ({number})" if label in found or label in named else label] = fit
    return found | named


def _require_comparable(fits: dict[Any, Fit]) -> None:
    (first, one), *others = fits.items()
    for label, other in others:
        if other.fingerprint != one.fingerprint:
            raise DataError(f"{first} and {label} are fits of different data, so they cannot be compared.")
        if other.nobs != one.nobs:
            raise DataError(
                f"{first} is the likelihood of {one.nobs} observations and {label} of {other.nobs}, since "
                "they are conditioned on different first rows. Give the models starts of the same kind."
            )
        if (other.method == "quasi") != (one.method == "quasi"):
            raise DataError(f"Only one of {first} and {label} is a quasi-likelihood. Fit both by one method.")


def _tested(fit: Fit, fits: dict[Any, Fit]) -> tuple[Any, float, float, float, str]:
    """The smaller fit that this one is tested against, the statistic, its df, the p-value and a note."""
    from scipy.special import chdtrc

    caution = "" if fit.converged else "did not converge"
    smaller = {label: each for label, each in fits.items() if each.estimated < fit.estimated}
    if not smaller:
        return None, math.nan, math.nan, math.nan, caution
    nulls = {label: _null(each, fit) for label, each in smaller.items()}
    label = max(smaller, key=lambda k: (nulls[k] is not None, smaller[k].estimated, smaller[k].loglik))
    small, null = smaller[label], nulls[label]
    lr, df = 2 * (fit.loglik - small.loglik), fit.estimated - small.estimated
    if null is None and _equations(fit.model.spec) == _equations(small.model.spec):
        return None, math.nan, math.nan, math.nan, caution or "contains none of the smaller models"
    if lr < -1e-3:
        reason = "does not contain the smaller model" if null is None else "is not at its highest maximum"
        return label, lr, df, math.nan, caution or reason
    lr = max(lr, 0.0)
    bound = [name for name, value in (null or {}).items() if value in fit.ranges[name]]
    # With one on its bound, half of the samples lose a degree of freedom. With more, this is an upper limit.
    fewer = chdtrc(df - 1, lr) if df > 1 else float(lr < 1e-6)
    pvalue = (chdtrc(df, lr) + fewer) / 2 if bound else chdtrc(df, lr)
    return label, lr, df, float(pvalue), caution or _note(fit, null, bound)


def _note(fit: Fit, null: dict[str, float] | None, bound: list[str]) -> str:
    if null is None:
        return "valid only if the models are nested, away from any bound"
    held = {**fit.fixed, **{name: null[name] for name in bound}}
    if bound and (lost := structure.verdict(fit.model.spec, held).undetermined):
        return f"approximate: the smaller model leaves {listed(lost)} undetermined"
    return f"allows for {listed(bound)} on a bound" + "; conservative" * (len(bound) > 1) if bound else ""


def _null(small: Fit, large: Fit) -> dict[str, float] | None:
    """Values of the larger model's further parameters that turn it into the smaller one, if any are found."""
    given, held = _constants(small), _constants(large)
    if _equations(small.model.spec) == _equations(large.model.spec):
        nested = all(given.get(name) == value for name, value in held.items())
        return {name: value for name, value in given.items() if name not in held} if nested else None
    return _null_by_trial(small, large, {**dict(small.maximum), **given})


def _null_by_trial(small: Fit, large: Fit, values: dict[str, float]) -> dict[str, float] | None:
    """Shared names keep their values, and new ones are tried at 0, until the two likelihoods agree."""
    names = [name for name in large.model.parameters if name not in large.fixed]
    new = [name for name in names if name not in values]
    trials = [new, *([name] for name in new)] if len(names) - len(new) >= small.estimated else []
    for zeros in trials:
        theta = {name: values.get(name, 0.0 if name in zeros else large.maximum[name]) for name in names}
        with contextlib.suppress(DataError), np.errstate(all="ignore"):  # a saved fit has no data
            if abs(large.likelihood.loglik(theta) - small.loglik) < 1e-6 + 1e-11 * abs(small.loglik):
                return {name: theta[name] for name in names if name in zeros or name in _constants(small)}
    return None


def _constants(fit: Fit) -> dict[str, float]:
    return fit.model.spec.constants | fit.fixed


def _equations(spec: Spec) -> Spec:
    return replace(spec, parameters=(), implicit=False)
