"""Draws from a posterior: how they are made, what users get, and their file."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from symssm import structure
from symssm.data.states import States, quantile
from symssm.design import whole_number
from symssm.inference.objective import Estimate, Optimum
from symssm.inference.uncertainty import covariance
from symssm.results import mixing, saving, states
from symssm.results.estimation import prepared, spec_with, with_labels
from symssm.results.landscape import Landscape, improper, improper_tails, landscape
from symssm.results.outliers import outlier_warnings
from symssm.results.penalised import Penalised, penalised
from symssm.results.record import Conventions, Record
from symssm.results.summary import setting
from symssm.spec.description import Spec
from symssm.spec.storage import from_json, to_json
from symssm.spec.text import equations
from symssm.spec.values import bounded_values
from symssm.studies.chains import SAMPLERS, Run, run_chains
from symssm.studies.running import root_seed, rounds
from symssm.support import progress
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError, counted, listed, suggestion
from symssm.support.jsonable import jsonable
from symssm.support.text import Code, Lines, Table, Text, figure
from symssm.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT, VERSION = "symssm posterior", 1
MOST_CHAINS, MOST_DRAWS = 1000, 10**7  # the latter in all chains together
MIXED = 400  # draws over which states are averaged: their mean is then right to 5% of its own sd
INEXACT = 1.0  # an error of an approximate log-likelihood that may reshape a posterior


class Posterior:
    """Draws of the parameters given the data. All but the draws is worked out when it is asked for.

    `draws` is a table by chain and draw, with the parameters and then the named expressions. `stats` has the
    same rows: `lp` is the log density that was sampled, and `diverging` marks the divergences of NUTS.
    """

    def __init__(
        self,
        record: Record,
        draws: pd.DataFrame,
        stats: pd.DataFrame,
        sampler: str,
        seed: int,
        findings: Callable[[], Iterable[str]],
    ) -> None:
        self.record, self.draws, self.stats, self.sampler, self.seed = record, draws, stats, sampler, seed
        self._findings = findings

    @property
    def priors(self) -> dict[str, str]:
        return dict(self.record.spec.priors)

    @property
    def rests_on_prior(self) -> tuple[str, ...]:
        """The parameters that owe most of their variance to the priors."""
        return self.record.rests_on_prior

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        return (*self._faults, *self._findings())

    @property
    def converged(self) -> bool:
        """False if the chains clearly disagree, or often diverged. `warnings` is stricter."""
        return mixing.converged(self._mixing, self.stats["diverging"].to_numpy())

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """For all that varies: the mean, sd and quantiles, the effective sample sizes, and R-hat."""
        quantile(level)  # refuses a bad level
        draws, levels = self.draws[self._varying], [(1 - level) / 2, 0.5, (1 + level) / 2]
        quantiles = draws.quantile(levels).set_axis([f"{100 * p:.6g}%" for p in levels]).T
        return pd.concat(
            [draws.mean().rename("mean"), draws.std().rename("sd"), quantiles, self._mixing], axis=1
        )

    def smooth(self, times: Any = None, *, inputs: Any = None, series: Any = None) -> States:
        """The states given all of the data, with the parameters integrated out."""
        return self._averaged(lambda record: states.estimated(record, times, inputs, series, smooth=True))

    def forecast(
        self,
        steps: int | None = None,
        times: Any = None,
        inputs: Any = None,
        *,
        dt: Any = None,
        series: Any = None,
    ) -> States:
        """The posterior predictive law after the last row. The arguments are those of `Fit.forecast`."""
        return self._averaged(lambda record: states.forecast(record, steps, times, inputs, dt, series, False))

    def effects(self) -> States:
        """The `mean` and `sd` of each series' random effects, with the parameters integrated out."""
        return self._averaged(
            lambda record: record.family.effects(*record.likelihood.with_start(record.theta))
        )

    def plot(self, kind: str = "trace", *, figure: Figure | None = None, **options: Any) -> Figure:
        """A picture: "trace" or "pairs" of the draws, or "states" or "forecast" over the data.

        `names=` chooses among the draws. The others take the options of `smooth` and `forecast`.
        """
        from symssm.plots import figures, posteriors

        if kind in posteriors.KINDS:
            return posteriors.draw(self.record.spec, self.draws[self._varying], kind, figure, **options)
        makers: dict[str, Callable[..., States]] = {"states": self.smooth, "forecast": self.forecast}
        if kind not in makers:
            known = [*posteriors.KINDS, *makers]
            raise ModelError(f"There is no kind of plot {kind!r}. {suggestion(str(kind), known)}")
        series = options.pop("series", None)
        return figures.draw(self.record, kind, figure, states=makers[kind](**options), series=series)

    def to_arviz(self) -> Any:
        """The draws and `stats`, as ArviZ's own container."""
        try:
            import arviz
        except ImportError:
            raise ImportError("to_arviz needs ArviZ. Run: pip install 'symssm[arviz]'") from None
        tables = {"posterior": self.draws, "sample_stats": self.stats}
        groups: Any = {
            key: {name: self._by_chain(table[name]) for name in table} for key, table in tables.items()
        }
        return arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)

    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        """The summary and what it rests on, as plain values for JSON."""
        own = ("sampler", "seed", "converged", "priors", "rests_on_prior", "warnings")
        sizes = dict(zip(("chains", "draws"), self.draws.index.levshape, strict=True))
        return jsonable(
            {"summary": self.summary(level).T, **sizes, **{key: getattr(self, key) for key in own}}
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all but the data as JSON, which `symssm.load_posterior` reads.

        A name that ends in .csv, .tsv, .xlsx or .parquet gets only the table of draws.
        """
        if {".csv", ".tsv", ".xlsx", ".parquet"}.intersection(Path(str(path).lower()).suffixes):
            from symssm.data.files import write_table

            return write_table(self.draws.reset_index(allow_duplicates=True), Path(path))
        record = self.record
        own = ("name", "method", "fixed", "tuning", "loglik", "nobs", "starts", "start_parameters", "ranges")
        stored = {
            "format": FORMAT,
            "version": VERSION,
            "symssm": __version__,
            **{key: getattr(self, key) for key in ("sampler", "seed", "rests_on_prior")},
            **{key: getattr(record, key) for key in own},
            **record.conventions._asdict(),
            "findings": self.warnings[len(self._faults) :],
            "setting": setting(record),
            "mode": record.theta,
            "model": to_json(record.spec),
            "draws": {name: self._by_chain(column) for name, column in self.draws.items()},
            "stats": {name: self._by_chain(column) for name, column in self.stats.items()},
        }
        saving.write_json(stored, path)

    def report(self, level: float = 0.95) -> Text:
        """The summary with all that it rests on. It is a string, and what a posterior shows as."""
        record, table, (chains, draws) = self.record, self.summary(level), self.draws.index.levshape
        title = record.family.title(record.spec) + f" {record.name}" * (record.name != "model")
        rows = [["", *table.columns, ""]]
        for name, (*numbers, ess, tail, rhat) in table.iterrows():
            digits = int(np.clip(3 + np.nan_to_num(np.log10(abs(numbers[0]) / numbers[1] + 1)), 4, 15))
            cells = [*(figure(x, digits) for x in numbers), f"{ess:.0f}", f"{tail:.0f}", f"{rhat:.3f}"]
            rows.append([name, *cells, "rests on the priors" * (name in self.rests_on_prior)])
        way = "NUTS" if self.sampler == "nuts" else "the independence sampler"
        lines = [f"{counted(chains, 'chain')} of {counted(draws, 'draw')} by {way}, seed {self.seed}."]
        lines += [f"Fixed: {name} = {value:g}." for name, value in record.fixed.items()]
        return Text.of(
            Lines([f"{title}, posterior under the {record.method} likelihood"]),
            Code(equations(record.spec)),
            Table(rows),
            Lines([*lines, *setting(record)]),
            Lines([f"Warning: {warning}" for warning in self.warnings]),
        )

    def __repr__(self) -> str:
        return str(self.report())

    def _repr_html_(self) -> str:
        return self.report().html

    @cached_property
    def _varying(self) -> list[str]:
        """A free parameter counts even if its chains are stuck."""
        free = set(self.record.spec.names) - set(self.record.fixed)
        return [name for name, column in self.draws.items() if name in free or column.max() > column.min()]

    @cached_property
    def _mixing(self) -> pd.DataFrame:
        return mixing.statistics(
            np.array([self._by_chain(self.draws[x]) for x in self._varying]), self._varying
        )

    @cached_property
    def _faults(self) -> list[str]:
        free = [name for name in self.record.spec.names if name in self._varying]
        diverged = self.stats["diverging"].to_numpy()
        return mixing.mixing_warnings(self._mixing.loc[free]) + mixing.divergence_warnings(
            self.draws[free], diverged
        )

    def _by_chain(self, column: pd.Series) -> Floats:
        return column.to_numpy().reshape(self.draws.index.levshape)

    def _averaged(self, given: Callable[[Record], States]) -> States:
        record, thetas = self.record, self.draws[list(self.record.spec.names)].to_numpy()
        if record.attached is None:
            raise DataError("This needs the data. Attach them with symssm.load_posterior(path, data, ...).")
        chosen = thetas[np.linspace(0, len(thetas) - 1, min(MIXED, len(thetas))).astype(int)]
        each = (replace(record, estimate=record.estimate._replace(theta=theta)) for theta in chosen)
        return _mixture(progress.watched(map(given, each), "states"))


def _mixture(parts: Iterable[States]) -> States:
    """The mean and covariance of equally likely laws. Only their running sums are kept."""
    firsts: Sequence[States] = ()
    for count, part in enumerate(parts, 1):
        if count == 1:
            firsts = part, part.outputs
            sums = [(np.zeros(each.mean.shape), np.zeros(each.cov.shape)) for each in firsts]
        for (means, covs), each, first in zip(sums, (part, part.outputs), firsts, strict=True):
            means += (offsets := each.mean.to_numpy() - first.mean.to_numpy())
            covs += each.cov + offsets[:, :, None] * offsets[:, None]
    inner, outer = (
        (first.mean.to_numpy() + means / count, (covs - means[:, :, None] * means[:, None] / count) / count)
        + (first.mean.index, list(first.mean.columns))
        for (means, covs), first in zip(sums, firsts, strict=True)
    )
    return States(*inner, functools.partial(States, *outer, ranges=firsts[1].ranges))


def sample(
    spec: Spec,
    name: str,
    data: Any,
    priors: Any,
    draws: Any,
    chains: Any,
    seed: Any,
    sampler: str,
    executor: Any,
    method: str | None = None,
    start: Any = None,
    fixed: Any = None,
    restarts: bool = True,
    **options: Any,
) -> Posterior:
    """`name` is the model's, and the rest are the arguments of `Model.sample`."""
    chains = whole_number(chains, "chains", MOST_CHAINS)
    draws, seed = whole_number(draws, "draws", MOST_DRAWS // chains), root_seed(seed)
    if sampler not in SAMPLERS:
        raise ModelError(f"There is no sampler {sampler!r}. {suggestion(str(sampler), SAMPLERS)}")
    spec, data, options = with_labels(spec_with(spec, priors), data, options)
    verdict = structure.verdict(replace(spec, priors=()), bounded_values(spec, fixed, "fixed"))
    with rounds(executor) as mapped:
        likelihood, starts = prepared(spec, verdict, data, method, start, fixed, **options)
        if not likelihood.parameters:
            raise ModelError("Every parameter is fixed, so there is nothing to sample.")
        posterior = penalised(likelihood, spec.priors)
        posterior, optimum = posterior.changed(posterior.has_prior, None).fitted(starts, restarts)
        if tails := improper_tails(posterior, optimum):
            raise improper(posterior, tails)
        correction, caution = posterior.bias(optimum)
        ground = landscape(posterior, optimum, correction)
        run = run_chains(ground, chains, draws, seed, sampler, mapped)
    thetas = ground.density.thetas(np.vstack([*run.points]))[:, : len(posterior.names)]
    columns = {
        each: posterior.prior.named(each, thetas) for each in (*posterior.names, *posterior.prior.derived)
    }
    record = Record.at(posterior, optimum, name, estimate=Estimate(optimum.theta, covariance(optimum)))

    findings = functools.partial(_findings, record, posterior, ground, run, bool(correction), caution)
    stats = {"lp": run.values, "diverging": run.diverged}
    return Posterior(record, _table(columns, chains), _table(stats, chains), run.sampler, seed, findings)


def _table(columns: dict[str, Any], chains: int) -> pd.DataFrame:
    table = pd.DataFrame({name: np.ravel(column) for name, column in columns.items()})
    table.index = pd.MultiIndex.from_product(
        [range(chains), range(len(table) // chains)], names=["chain", "draw"]
    )
    return table


def _findings(
    record: Record, posterior: Penalised, ground: Landscape, run: Run, corrected: bool, caution: str | None
) -> list[str]:
    """The warnings that need more than the draws."""
    found = mixing.mode_warnings(ground, np.vstack([*run.points]), run.sampler != "nuts")
    found += _inexactness(record, corrected, caution) + _signs(posterior)
    found += outlier_warnings(record) + posterior.warnings(record.theta)
    return [*found, *filter(None, [record.optimum.doubt]), *posterior.data.notes]


def _inexactness(record: Record, corrected: bool, caution: str | None) -> list[str]:
    if corrected:
        return [
            "The likelihood is approximate here, and its maximum is biased. The posterior is corrected as a "
            "fit's estimates are, in its centre and its spread. Its shape is approximate."
        ]
    if record.method in record.family.rough_methods:
        return [f"method={record.method!r} is approximate, which may bias the posterior. Leave method out."]
    if caution is None and record.loglik_error > INEXACT:
        caution = (
            f"The log-likelihood is approximate, to within about {record.loglik_error:.1g}. No bias could be "
            "shown at its maximum, but the posterior's tails may be off."
        )
    return [caution] if caution else []


def _signs(posterior: Penalised) -> list[str]:
    """On the parameters that are held to one sign, though neither their bounds nor their priors say so."""
    inner = posterior.inner
    signed = [term.name for term in posterior.prior.terms if term.law.support[0] >= 0]
    each = zip(inner.spec.free, inner.lower, inner.upper, strict=True)
    halved = [own.name for own, *bounds in each if bounds != [own.min, own.max]]
    names = [name for name in halved if name in inner.parameters and name not in signed]
    if not names:
        return []
    return [
        f"The sign of {listed(names)} is arbitrary, so the likelihood has a mirrored second mode. The draws "
        "keep to one side of 0, where any prior is cut. A bound at 0 in the model says so."
    ]


def load_posterior(path: str | os.PathLike[str], data: Any = None, **data_options: Any) -> Posterior:
    """A saved posterior. `smooth` and `forecast` need the data that it was drawn for, and their options."""
    posterior = saving.read_json(
        path, FORMAT, VERSION, "posterior.save(path) or symssm sample --out", _restored
    )
    if data is not None or data_options:
        likelihood, same = saving.reattached(posterior.record, data, data_options)
        if not same:
            raise DataError(
                "These are not the data that the posterior was drawn for, or not with the same options."
            )
        posterior.record = replace(posterior.record, attached=likelihood)
    return posterior


def _restored(stored: dict[str, Any]) -> Posterior:
    spec = from_json(stored["model"])
    theta, size = np.array(stored["mode"], dtype=float).reshape(len(spec.names)), len(spec.names)
    fixed, unknown = bounded_values(spec, stored["fixed"], "fixed"), np.full((size, size), np.nan)
    memo = {key: tuple(map(str, stored[key])) for key in ("rests_on_prior", "setting")} | {
        "ranges": {name: tuple(map(float, stored["ranges"][name])) for name in spec.names},
        "conventions": Conventions(stored["origin"] and str(stored["origin"]), dict(stored["start"])),
    }
    record = Record(
        spec,
        str(stored["name"]),
        str(stored["method"]),
        fixed,
        dict(stored["tuning"]),
        Optimum(theta, math.nan, unknown[0], unknown, ~np.isin(spec.names, list(fixed))),
        Estimate(theta, unknown),
        float(stored["loglik"]),
        int(stored["nobs"]),
        dict(stored["starts"]),
        int(stored["start_parameters"]),
        attached=None,
        memo=memo,
    )
    names = dict.fromkeys([*spec.names, *stored["draws"]])
    chains, findings = len(stored["stats"]["lp"]), [*map(str, stored["findings"])]
    draws = _table({name: np.array(stored["draws"][name], dtype=float) for name in names}, chains)
    kinds = {"lp": float, "diverging": bool}
    stats = _table(
        {key: np.array(stored["stats"][key], kind).reshape(len(draws)) for key, kind in kinds.items()}, chains
    )
    return Posterior(record, draws, stats, str(stored["sampler"]), int(stored["seed"]), findings.copy)
