"""A fit as a small JSON file, without its data, and data attached to a fit."""

from __future__ import annotations

import copy
import hashlib
import json
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import symssm
from symssm import structure
from symssm.data.dataset import Dataset
from symssm.data.prepare import prepare
from symssm.inference.objective import Estimate
from symssm.inference.optimum import Optimum
from symssm.likelihood import Likelihood
from symssm.results import intervals
from symssm.results.derived import derived_table
from symssm.spec.grammar import parse
from symssm.spec.review import Review
from symssm.spec.storage import from_json, to_json
from symssm.spec.values import bounded_values
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError
from symssm.support.files import replacing
from symssm.support.jsonable import jsonable

if TYPE_CHECKING:
    from symssm.fit import Fit

FORMAT, VERSION = "symssm fit", 2
OUTDATED = (
    "This fit was made when t was held fixed between rows. Now t is the true time, so the estimates belong "
    "to another model. Fit it again."
)


class Conventions(NamedTuple):
    """What a fit settled from its data, and which holds again when data are attached."""

    origin: str | None
    start: dict[str, Any]

    @staticmethod
    def of(likelihood: Likelihood) -> Conventions:
        clock = likelihood.data.clock
        return Conventions(clock.origin if clock else None, likelihood.stored_start())


def fingerprint(data: Dataset) -> str:
    """A hash of the observed values, whatever the outputs' names and order."""
    columns = sorted(hashlib.sha256(column[column == column] + 0.0).digest() for column in data.values.T)
    return hashlib.sha256(b"".join(columns)).hexdigest()[:32]


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    _work_out(fit)
    own = ("method", "loglik", "nobs", "converged", "fixed", "tuning", "params", "at_bound", "starts")
    from_data = ("ranges", "irregular", "warnings", "setting", "fingerprint", "applied", "start_parameters")
    stored = {
        "format": FORMAT,
        "version": VERSION,
        "symssm": symssm.__version__,
        **{key: getattr(fit, key) for key in own + from_data},
        "covariance": fit.estimate.covariance,
        "derived": {name: row.tolist() for name, row in fit.derived.iterrows()},
        "profiled": [[*key, *ends] for key, ends in fit.profiled.items()],
        "peak": {key: getattr(fit.optimum, key) for key in ("theta", "value", "score", "curvature")},
        "intervals": intervals.stored(fit),
        **fit.conventions._asdict(),
        "name": fit.model.name,
        "model": to_json(fit.model.spec),
    }
    lines = (f'  "{key}": {json.dumps(value)}' for key, value in jsonable(stored, spell=True).items())
    with replacing(path) as scratch:
        scratch.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def load_fit(path: str | os.PathLike[str], data: Any = None, **data_options: Any) -> Fit:
    """A saved fit. With the data that were fitted, and their options, it can do all that it could before."""
    try:
        stored = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not a saved fit, or is damaged: {error}.") from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise DataError(f"{path} is not a saved fit. Make one with fit.save(path) or symssm fit --out.")
    if stored.get("version") not in range(1, VERSION + 1):
        raise DataError(
            f"{path} has format version {stored.get('version')!r}, and this symssm reads versions up to "
            f"{VERSION}. Upgrade symssm."
        )
    try:
        fit = _restored(_from_version_1(stored) if stored["version"] == 1 else stored)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise DataError(f"{path} is damaged: {'it lacks ' * isinstance(error, KeyError)}{error}") from None
    if data is None and not data_options:
        return fit
    attached = apply(fit, data, data_options)
    if attached.applied and not fit.applied:
        raise DataError(
            "These are not the data that were fitted, or not with the same options. To use the estimates "
            "on other data, call load_fit(path).apply(data)."
        )
    return attached


def apply(fit: Fit, data: Any, options: dict[str, Any]) -> Fit:
    _work_out(fit)
    if OUTDATED in fit.warnings:
        raise ModelError(OUTDATED)
    spec, (origin, start) = fit.model.spec, fit.conventions
    dataset = prepare(spec, data, origin or "series", **options)
    plain = fit.model.likelihood(dataset, fit.method, fit.fixed, **fit.tuning)
    plain.lower[:] = [fit.ranges[name][0] for name in fit.model.parameters]

    def reproduces(likelihood: Likelihood) -> bool:
        """Better than the hash, which changes with the last digit that a parser reads."""
        return likelihood.nobs == fit.nobs and math.isclose(
            likelihood.loglik(fit.optimum.theta), fit.loglik, rel_tol=1e-9, abs_tol=1e-6
        )

    likelihood = plain.resumed(start, fit.optimum.theta, not fit.applied)
    if not (same := reproduces(likelihood)):
        likelihood = plain.resumed(start, fit.optimum.theta, False)
    likelihood.given = dataset
    dated = dataset.clock is not None and dataset.clock.origin is not None
    if dated and not (same or origin or options.get("origin")) and spec.uses_time:
        raise DataError(
            "The model depends on the time, and this fit does not say at which date t = 0. Give that date "
            "in origin=. For a fit of dated rows saved by symssm 0.1.0, it is the first date that was fitted."
        )
    other = copy.copy(fit)
    other.attached, other.profiled, other.starts = likelihood, dict(fit.profiled), dict(likelihood.starts)
    for stale in "setting", "quantities", "survey", "_sandwich", *["auto"] * (same and not fit.applied):
        vars(other).pop(stale, None)
    other.fingerprint = fingerprint(likelihood.data)
    if dated and (origin is None or options.get("origin")):
        other.conventions = Conventions(_origin(dataset, given=bool(options.get("origin"))), start)
    if same:
        other.setting = fit.setting
    else:
        other.applied, other.loglik, other.nobs = True, likelihood.loglik(fit.theta), int(likelihood.nobs)
    return other


def _origin(data: Dataset, given: bool) -> str | None:
    """Without one, each series counted from its first date, which a single series thus reveals."""
    assert data.clock is not None
    return data.clock.origin if given or len(data.edges) > 2 else data.clock.starts[0].isoformat()


def _work_out(fit: Fit) -> None:
    """Works out what depends on the fitted data, while they are at hand."""
    for key in "derived", "ranges", "warnings", "setting", "fingerprint", "conventions":
        getattr(fit, key)
    intervals.work_out(fit)


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Then a declared start held at the first row, the equations alone set the others, and t was held."""
    spec = from_json(stored["model"])
    starts, warnings = {state.name: "diffuse" for state in spec.states}, list(stored["warnings"])
    if spec.family == "linear":
        kinds = structure.start_kinds(spec, bounded_values(spec, stored["fixed"], "fixed"))
        starts = {name: kind.replace("normal", "declared") for name, kind in zip(starts, kinds, strict=True)}
        review = Review(spec, {})
        terms = [term for state in spec.states for term in review.input_terms(parse(state.drift))]
        timed = {str(term) for term in terms if review.uses(term, "t")}
        warnings += [OUTDATED] * bool(timed - ({"t"} if spec.hold == "linear" else set()))
    model = stored["model"] | ({"start_time": "first"} if spec.starts else {})
    added = {"starts": starts, "start_parameters": 0, "origin": None, "start": {}, "intervals": None}
    return stored | added | {"model": model, "warnings": warnings}


def _restored(stored: dict[str, Any]) -> Fit:
    fit: Fit = object.__new__(symssm.Fit)
    fit.model = symssm.Model.from_spec(from_json(stored["model"]), str(stored["name"]))
    names, size, optimum = fit.model.parameters, len(fit.model.parameters), stored["peak"]
    fit.method, fit.loglik, fit.nobs = str(stored["method"]), float(stored["loglik"]), int(stored["nobs"])
    fit.fixed, fit.tuning = bounded_values(fit.model.spec, stored["fixed"], "fixed"), dict(stored["tuning"])
    fit.attached, fit.applied, fit.fingerprint = None, bool(stored["applied"]), str(stored["fingerprint"])
    fit.starts = {name: str(stored["starts"][name]) for name in fit.model.states}
    fit.start_parameters = int(stored["start_parameters"])
    fit.conventions = Conventions(stored["origin"] and str(stored["origin"]), dict(stored["start"]))
    fit.on_bound = np.array([name in stored["at_bound"] for name in names], dtype=bool)
    moving = ~fit.on_bound & np.array([name not in fit.fixed for name in names], dtype=bool)
    theta, score = _array(optimum["theta"], size), _array(optimum["score"], size)
    curvature = _array(optimum["curvature"], size, size)
    fit.optimum = Optimum(theta, float(optimum["value"]), score, curvature, moving, bool(stored["converged"]))
    estimates = _array([stored["params"][name] for name in names], size)
    fit.estimate = Estimate(estimates, _array(stored["covariance"], size, size))
    fit.derived = derived_table({name: _array(row, 2) for name, row in stored["derived"].items()})
    fit.ranges = {name: tuple(_array(stored["ranges"][name], 2).tolist()) for name in fit.estimates}
    fit.irregular, fit.warnings, fit.setting = (
        tuple(map(str, stored[key])) for key in ("irregular", "warnings", "setting")
    )
    fit.profiled = {(name, level): (float(low), float(high)) for name, level, low, high in stored["profiled"]}
    fit.auto = intervals.restored(fit, stored["intervals"])
    return fit


def _array(values: Any, *shape: int) -> Floats:
    return np.array(values, dtype=float).reshape(shape)
