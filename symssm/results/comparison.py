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
from symssm.results.record import Record, hashed
from symssm.spec.description import Spec
from symssm.support.arrays import Flags, Floats, Integers
from symssm.support.errors import DataError, ModelError, counted, listed

PENALISED = "has priors: the log-likelihood is that at the posterior's mode, so there is no test"
INDECISIVE = "not decisive: the log-likelihoods are approximate"


class Comparison(pd.DataFrame):
    """A table that prints whole, where pandas would hide the columns in the middle."""

    def __repr__(self) -> str:
        text = self.to_string(na_rep="", float_format="{:.2f}".format, formatters={"pvalue": "{:.3g}".format})
        if rows := self.attrs.get("conditioned_rows"):
            text += f"\nThe starts differ, so every log-likelihood is conditioned on {counted(rows, 'row')}."
        return text


def compare(*fits: Any, **named: Any) -> pd.DataFrame:
    """AIC, BIC and likelihood-ratio tests, with a row for each fit in the order given.

    Each fit is tested against the best of the largest fits that have fewer parameters. Fits whose starts
    condition on different rows are all conditioned on those rows.
    """
    labelled = _labelled(fits, named)
    _require_comparable(labelled)
    logliks, nobs, dropped = _on_common_rows(labelled)
    table = pd.DataFrame(
        {"parameters": [record.estimated for record in labelled.values()], "loglik": [*logliks.values()]},
        pd.Index(list(labelled), dtype=object, name="fit"),
    )
    table["aic"] = 2 * table["parameters"] - 2 * table["loglik"]
    table["bic"] = math.log(max(nobs, 1)) * table["parameters"] - 2 * table["loglik"]
    table["delta_aic"], table["delta_bic"] = (table[key] - table[key].min() for key in ("aic", "bic"))
    tests = [_tested(label, labelled, logliks) for label in labelled]
    table = table.join(pd.DataFrame(tests, table.index, ["against", "lr", "df", "pvalue", "note"]))
    if any(errors := [record.loglik_error for record in labelled.values()]):
        _note_doubts(table, pd.Series(errors, table.index))
    found = Comparison(table)
    found.attrs["conditioned_rows"] = dropped
    return found


def _note_doubts(table: pd.DataFrame, errors: pd.Series) -> None:
    """Mark a test at 5%, or a lead in AIC, that the errors of approximate log-likelihoods could overturn."""
    from scipy.special import chdtri

    table.insert(2, "loglik_error", errors)
    reach = 2 * np.hypot(errors, table["against"].map(errors).astype(float))
    doubted = abs(table["lr"] - chdtri(table["df"].astype(float), 0.05)) < reach
    best = table["aic"].to_numpy().argsort()[:2]
    doubted.iloc[best[-1]] |= len(best) > 1 and table["delta_aic"].iloc[best[-1]] < 2 * math.hypot(
        *errors.iloc[best]
    )
    table.loc[doubted, "note"] = (table["note"] + "; " + INDECISIVE).str.removeprefix("; ")


def _labelled(fits: tuple[Any, ...], named: dict[str, Any]) -> dict[Any, Record]:
    match fits:
        case (Mapping() as mapping,):
            fits, named = (), {**mapping, **named}
        case ([*several],):
            fits = tuple(several)
    if not (fits or named) or not all(
        isinstance(getattr(fit, "record", None), Record) for fit in (*fits, *named.values())
    ):
        raise ModelError("compare takes fits, as in compare(small, large) or compare(one=small, two=large).")
    found: dict[Any, Record] = {}
    for number, record in enumerate((fit.record for fit in fits), 1):
        label = ", ".join([record.name, *(f"{name}={value:g}" for name, value in record.fixed.items())])
        found[f"{label} ({number})" if label in found or label in named else label] = record
    return found | {label: fit.record for label, fit in named.items()}


def _require_comparable(fits: dict[Any, Record]) -> None:
    (first, one), *others = fits.items()
    for label, other in others:
        if other.fingerprint != one.fingerprint and not _given_alike(one, other):
            raise DataError(f"{first} and {label} are fits of different data, so they cannot be compared.")
        if other.is_quasi != one.is_quasi:
            raise DataError(f"Only one of {first} and {label} is a quasi-likelihood. Fit both by one method.")


def _given_alike(*records: Record) -> bool:
    """One model may have summed the increments that the other took as they were, which keeps the density."""
    given = [record.attached.given for record in records if record.attached is not None]
    return len(given) == len(records) and len({hashed(data.values) for data in given}) == 1


def _on_common_rows(fits: dict[Any, Record]) -> tuple[dict[Any, float], int, int]:
    """The log-likelihoods, their observations, and how many rows some fit had to leave out for the others.

    Each is a sum of a term for each row, so a row that one fit conditions on is dropped from all.
    """
    logliks, (one, *_) = {label: record.loglik for label, record in fits.items()}, fits.values()
    attached = all(record.attached is not None for record in fits.values())
    if all(record.nobs == one.nobs for record in fits.values()):
        alike = all(record.starts == one.starts for record in fits.values())
        if alike or len(one.outputs) == 1 or one.is_quasi or not attached:
            return logliks, one.nobs, 0
    if not attached:
        raise DataError(
            "These fits are conditioned on different first rows, so comparing them needs the data. Attach "
            "them with symssm.load_fit(path, data, ...)."
        )
    rows = {label: _row_terms(record) for label, record in fits.items()}
    if len({len(terms) for terms, _, _ in rows.values()}) > 1:
        raise DataError("These fits have their values on different rows, so they cannot be compared.")
    dropped = np.any([partial for _, _, partial in rows.values()], axis=0)
    for label, (terms, counts, _) in rows.items():
        logliks[label] -= float(terms[dropped].sum())
        nobs = int(counts[~dropped].sum())
    return logliks, nobs, int(dropped.sum())


def _row_terms(record: Record) -> tuple[Floats, Integers, Flags]:
    """For each row with a value: its term, the observations in that, and whether any is conditioned on."""
    data = record.likelihood.data
    terms, counts = record.likelihood.row_logliks(record.theta if record.applied else record.optimum.theta)
    given = np.count_nonzero(~np.isnan(data.values), axis=1)
    if any(data.increments):  # a sum of increments starts from a 0 that is no observation
        given[data.edges[:-1] + (0 if data.lead is None else data.lead)] = 0
    return terms[given > 0], counts[given > 0], (counts < given)[given > 0]


def _tested(
    own: Any, fits: dict[Any, Record], logliks: dict[Any, float]
) -> tuple[Any, float, float, float, str]:
    """The smaller fit that this one is tested against, the statistic, its df, the p-value and a note."""
    from scipy.special import chdtrc

    record = fits[own]
    warning = "" if record.converged else "did not converge"
    smaller = {label: each for label, each in fits.items() if each.estimated < record.estimated}
    smaller = {label: each for label, each in smaller.items() if not each.spec.priors}
    if not smaller or record.spec.priors:
        return None, math.nan, math.nan, math.nan, warning or PENALISED * bool(record.spec.priors)
    nulls = {label: _null(each, record) for label, each in smaller.items()}
    label = max(smaller, key=lambda k: (nulls[k] is not None, smaller[k].estimated, logliks[k]))
    small, null = smaller[label], nulls[label]
    lr, df = 2 * (logliks[own] - logliks[label]), record.estimated - small.estimated
    if null is None and _equations(record.spec) == _equations(small.spec):
        return None, math.nan, math.nan, math.nan, warning or "contains none of the smaller models"
    if lr < -1e-3 and (null is None or record.starts == small.starts):  # else dropped rows may explain it
        reason = "does not contain the smaller model" if null is None else "is not at its highest maximum"
        return label, lr, df, math.nan, warning or reason
    lr = max(lr, 0.0)
    bound = [name for name, value in (null or {}).items() if value in record.ranges[name]]
    # With one on its bound, half of the samples lose a degree of freedom. With more, this is an upper limit.
    fewer = chdtrc(df - 1, lr) if df > 1 else float(lr < 1e-6)
    pvalue = (chdtrc(df, lr) + fewer) / 2 if bound else chdtrc(df, lr)
    return label, lr, df, float(pvalue), warning or _note(record, null, bound)


def _note(record: Record, null: dict[str, float] | None, bound: list[str]) -> str:
    if null is None:
        return "valid only if the models are nested, away from any bound"
    held = {**record.fixed, **{name: null[name] for name in bound}}
    if bound and (lost := structure.verdict(record.spec, held).undetermined):
        return f"approximate: the smaller model leaves {listed(lost)} undetermined"
    return f"allows for {listed(bound)} on a bound" + "; conservative" * (len(bound) > 1) if bound else ""


def _null(small: Record, large: Record) -> dict[str, float] | None:
    """Values of the larger model's further parameters that turn it into the smaller one, if any are found."""
    given, held = _constants(small), _constants(large)
    if _equations(small.spec) == _equations(large.spec):
        nested = all(given.get(name) == value for name, value in held.items())
        return {name: value for name, value in given.items() if name not in held} if nested else None
    return _null_by_trial(small, large, {**dict(small.maximum), **given})


def _null_by_trial(small: Record, large: Record, values: dict[str, float]) -> dict[str, float] | None:
    """Shared names keep their values, and new ones are tried at 0, until the two likelihoods agree."""
    names = [name for name in large.spec.names if name not in large.fixed]
    new = [name for name in names if name not in values]
    trials = [new, *([name] for name in new)] if len(names) - len(new) >= small.estimated else []
    for zeros in trials:
        theta = {name: values.get(name, 0.0 if name in zeros else large.maximum[name]) for name in names}
        with contextlib.suppress(DataError), np.errstate(all="ignore"):  # a saved fit has no data
            if abs(large.likelihood.loglik(theta) - small.loglik) < 1e-6 + 1e-11 * abs(small.loglik):
                return {name: theta[name] for name in names if name in zeros or name in _constants(small)}
    return None


def _constants(record: Record) -> dict[str, float]:
    return record.spec.constants | record.fixed


def _equations(spec: Spec) -> Spec:
    return replace(spec, parameters=(), implicit=False, priors=())
