"""A fit as a small JSON file, without its data, and data attached to a fit."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from symssm import structure
from symssm.data.dataset import Dataset
from symssm.data.prepare import prepare
from symssm.data.states import quantile
from symssm.inference.objective import Estimate, Optimum
from symssm.likelihood import Likelihood
from symssm.results import intervals
from symssm.results.estimation import likelihood_of
from symssm.results.findings import warnings
from symssm.results.record import Conventions, Record, derived_table
from symssm.results.summary import setting
from symssm.results.survey import Ends, Mixture, Stored
from symssm.spec.grammar import parse
from symssm.spec.review import Review
from symssm.spec.storage import from_json, to_json
from symssm.spec.values import bounded_values
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError
from symssm.support.files import replacing
from symssm.support.jsonable import jsonable
from symssm.version import __version__

T = TypeVar("T")

FORMAT, VERSION = "symssm fit", 2
LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)  # at which the default intervals are stored
WALD_LEVELS = LEVELS[2:]  # and the profiles that stand in for Wald's
OUTDATED = (
    "This fit was made when t was held fixed between rows. Now t is the true time, so the estimates belong "
    "to another model. Fit it again."
)


def save(record: Record, path: str | os.PathLike[str]) -> None:
    auto, zs = record.auto, [*map(quantile, LEVELS)]
    memo = worked_out(record)
    own = ("method", "loglik", "nobs", "converged", "fixed", "tuning", "params", "at_bound", "starts")
    traced = [name for name in record.estimates if auto.method(name) != "wald"]
    stored = {
        "format": FORMAT,
        "version": VERSION,
        "symssm": __version__,
        **{
            key: getattr(record, key)
            for key in (
                *own,
                "start_parameters",
                "applied",
                "fingerprint",
                "loglik_error",
                "logprior",
                "rests_on_prior",
            )
        },
        **{key: memo[key] for key in ("ranges", "irregular", "warnings")},
        "setting": setting(record),
        "covariance": record.estimate.covariance,
        "derived": {name: row.tolist() for name, row in record.derived.iterrows()},
        "profiled": [[*key, *ends] for key, ends in memo["profiled"].items()],
        "peak": {key: getattr(record.optimum, key) for key in ("theta", "value", "score", "curvature")},
        "intervals": {
            "ends": {name: [auto.method(name), *(auto.ends(name, z) for z in zs)] for name in traced},
            "mixtures": auto.mixtures,
        },
        **record.conventions._asdict(),
        "name": record.name,
        "model": to_json(record.spec),
    }
    write_json(stored, path)


def write_json(stored: dict[str, Any], path: str | os.PathLike[str]) -> None:
    lines = (f'  "{key}": {json.dumps(value)}' for key, value in jsonable(stored, spell=True).items())
    with replacing(path) as scratch:
        scratch.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def read_json(
    path: str | os.PathLike[str], form: str, newest: int, makers: str, restore: Callable[[dict[str, Any]], T]
) -> T:
    """What `restore` makes of a file of this format. `makers` says how to get one."""
    kind = form.removeprefix("symssm ")
    try:
        stored = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not a saved {kind}, or is damaged: {error}.") from None
    found = stored.get("format") if isinstance(stored, dict) else None
    if found != form and found in ("symssm fit", "symssm posterior"):
        other = found.removeprefix("symssm ")
        raise DataError(f"{path} is not a saved {kind}, but a {other}. Read it with symssm.load_{other}.")
    if found != form:
        raise DataError(f"{path} is not a saved {kind}. Make one with {makers}.")
    if stored.get("version") not in range(1, newest + 1):
        raise DataError(
            f"{path} has format version {stored.get('version')!r}, and this symssm reads versions up to "
            f"{newest}. Upgrade symssm."
        )
    try:
        return restore(stored)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, StopIteration) as error:
        raise DataError(f"{path} is damaged: {'it lacks ' * isinstance(error, KeyError)}{error}") from None


def load(path: str | os.PathLike[str], data: Any, data_options: dict[str, Any]) -> Record:
    record = read_json(path, FORMAT, VERSION, "fit.save(path) or symssm fit --out", _restored)
    if data is None and not data_options:
        return record
    attached = apply(record, data, data_options)
    if attached.applied and not record.applied:
        raise DataError(
            "These are not the data that were fitted, or not with the same options. To use the estimates "
            "on other data, call load_fit(path).apply(data)."
        )
    return attached


def apply(record: Record, data: Any, options: dict[str, Any]) -> Record:
    """The record with these data attached."""
    memo = worked_out(record)
    if OUTDATED in memo["warnings"]:
        raise ModelError(OUTDATED)
    spec, (origin, start) = record.spec, record.conventions
    likelihood, same = reattached(record, data, options)
    dataset = likelihood.given
    dated = dataset.clock is not None and dataset.clock.origin is not None
    if dated and not (same or origin or options.get("origin")) and spec.uses_time:
        raise DataError(
            "The model depends on the time, and this fit does not say at which date t = 0. Give that date "
            "in origin=. For a fit of dated rows saved by symssm 0.1.0, it is the first date that was fitted."
        )
    if dated and (origin is None or options.get("origin")):
        memo["conventions"] = Conventions(_origin(dataset, given=bool(options.get("origin"))), start)
    other = replace(record, attached=likelihood, starts=dict(likelihood.starts), memo=memo)
    if not same:
        return replace(other, applied=True, loglik=likelihood.loglik(record.theta), nobs=int(likelihood.nobs))
    memo["setting"] = setting(record)
    if not record.applied:  # with its own data again, it can work out intervals at any level
        del memo["auto"]
    return other


def reattached(record: Record, data: Any, options: dict[str, Any]) -> tuple[Likelihood, bool]:
    """The likelihood of these data under the record's conventions, and whether they are the fitted ones."""
    origin, start = record.conventions
    dataset = prepare(record.spec, data, origin or "series", **options)
    plain = likelihood_of(record.spec, dataset, record.method, record.fixed, **record.tuning)
    plain.lower[:] = [record.ranges[name][0] for name in record.spec.names]

    def reproduces(likelihood: Likelihood) -> bool:
        """Better than the hash, which changes with the last digit that a parser reads."""
        return likelihood.nobs == record.nobs and math.isclose(
            likelihood.loglik(record.optimum.theta),
            record.loglik,
            rel_tol=1e-9,
            abs_tol=1e-6 + likelihood.jitter,
        )

    likelihood = plain.resumed(start, record.optimum.theta, not record.applied)
    if not (same := reproduces(likelihood)):
        likelihood = plain.resumed(start, record.optimum.theta, False)
    likelihood.family, likelihood.given = plain.family, dataset
    return likelihood, same


def _origin(data: Dataset, given: bool) -> str | None:
    """Without one, each series counted from its first date, which a single series thus reveals."""
    assert data.clock is not None
    return data.clock.origin if given or len(data.edges) > 2 else data.clock.starts[0].isoformat()


def worked_out(record: Record) -> dict[str, Any]:
    """What rests on the fitted data, worked out while they are at hand, as the start of another memo."""
    irregular = intervals.irregular(record)
    with contextlib.suppress(DataError):  # a file of version 1 may hold fewer
        for level in WALD_LEVELS:
            intervals.conf_int(record, level, "wald", irregular)
        intervals.automatic(record, [*record.estimates], LEVELS[-1])
    memo = {
        key: getattr(record, key) for key in ("derived", "ranges", "conventions", "auto", "rests_on_prior")
    }
    return memo | {
        "irregular": irregular,
        "warnings": warnings(record),
        "profiled": dict(intervals.profiled(record)),
    }


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Then a declared start held at the first row, only the summary named the starts, and t was held."""
    spec, model, texts = from_json(stored["model"]), dict(stored["model"]), list(stored["warnings"])
    starts = {state.name: "diffuse" for state in spec.states}
    line = next(text for text in stored["setting"] if text.startswith("Start: "))
    for names, kind in re.findall(r"[:;] ([^;]*?) (?:from the|as) (stationary|declared)", line):
        starts |= dict.fromkeys(re.split(", | and ", names), kind)
    if not spec.hurst:  # a model with hidden states
        review = Review(spec, {})
        terms = [term for state in spec.states for term in review.input_terms(parse(state.drift))]
        timed = {str(term) for term in terms if review.uses(term, "t")}
        texts += [OUTDATED] * bool(timed - ({"t"} if spec.hold == "linear" else set()))
    if any(starts[state.name] == "stationary" and not state.noise for state in spec.states):
        now = structure.start_kinds(spec, bounded_values(spec, stored["fixed"], "fixed"))
        quiet = [name for name, kind in zip(starts, now, strict=True) if starts[name] == "stationary" != kind]
        model["starts"] = [*model["starts"], *({"state": name, "kind": "stationary"} for name in quiet)]
    model |= {"start_time": "first"} if spec.starts else {}
    added = {"starts": starts, "start_parameters": 0, "origin": None, "start": {}, "intervals": None}
    return stored | added | {"model": model, "warnings": texts}


def _restored(stored: dict[str, Any]) -> Record:
    stored = _from_version_1(stored) if stored["version"] == 1 else stored
    spec, peak = from_json(stored["model"]), stored["peak"]
    fixed, size = bounded_values(spec, stored["fixed"], "fixed"), len(spec.names)
    moving = np.array(
        [name not in fixed and name not in stored["at_bound"] for name in spec.names], dtype=bool
    )
    slopes = _array(peak["score"], size), _array(peak["curvature"], size, size)
    optimum = Optimum(
        _array(peak["theta"], size), float(peak["value"]), *slopes, moving, bool(stored["converged"])
    )
    theta = _array([stored["params"][name] for name in spec.names], size)
    record = Record(
        spec,
        str(stored["name"]),
        str(stored["method"]),
        fixed,
        dict(stored["tuning"]),
        optimum,
        Estimate(theta, _array(stored["covariance"], size, size)),
        float(stored["loglik"]),
        int(stored["nobs"]),
        {state.name: str(stored["starts"][state.name]) for state in spec.states},
        int(stored["start_parameters"]),
        attached=None,
        applied=bool(stored["applied"]),
        logprior=float(stored.get("logprior", 0)),
        memo={key: tuple(map(str, stored[key])) for key in ("irregular", "warnings", "setting")},
    )
    profiled = {(name, level): (float(low), float(high)) for name, level, low, high in stored["profiled"]}
    record.memo.update(
        derived=derived_table({name: _array(row, 2) for name, row in stored["derived"].items()}),
        conventions=Conventions(stored["origin"] and str(stored["origin"]), dict(stored["start"])),
        fingerprint=str(stored["fingerprint"]),
        loglik_error=float(stored.get("loglik_error", 0)),
        rests_on_prior=tuple(map(str, stored.get("rests_on_prior", ()))),
        profiled=profiled,
    )
    record.memo.update(
        ranges={name: tuple(_array(stored["ranges"][name], 2).tolist()) for name in record.estimates},
        auto=_restored_intervals(record, stored["intervals"], profiled),
    )
    return record


def _restored_intervals(
    record: Record, kept: dict[str, Any] | None, found: dict[tuple[str, float], Ends]
) -> Stored:
    """A file of version 1 has kept nothing but the profiles that stood in for Wald's intervals."""
    methods, mixtures, size = dict.fromkeys((name for name, _ in found), "profile"), [], len(record.theta)
    if kept is not None:
        methods = {name: str(method) for name, (method, *_) in kept["ends"].items()}
        each = ((name, zip(LEVELS, rows, strict=True)) for name, (_, *rows) in kept["ends"].items())
        found = {(name, level): ends for name, rows in each for level, ends in rows}
        for index, weights, roots, offsets in kept["mixtures"]:
            count, parameter = len(weights), [*range(size)].index(index)
            mixtures.append(
                Mixture(parameter, _array(weights, count), _array(roots, count), _array(offsets, count, size))
            )
    tables = {name: [[0.0, record.estimates[name], record.estimates[name]]] for name in methods}
    for (name, level), (low, high) in sorted(found.items()):
        tables[name].append([quantile(level), float(low), float(high)])
    return Stored(methods, {name: np.array(rows) for name, rows in tables.items()}, mixtures)


def _array(values: Any, *shape: int) -> Floats:
    return np.array(values, dtype=float).reshape(shape)
