"""The parametric bootstrap: data like the fitted ones, simulated at the estimate and fitted again."""

import warnings
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from symssm import design
from symssm.inference.uncertainty import relative_errors
from symssm.results.estimation import Replicates
from symssm.results.record import Record
from symssm.spec.description import Spec
from symssm.studies.outcomes import FAILURES, Outcome, failure, fitted, outcome_table
from symssm.studies.running import MOST_REPLICATIONS, root_seed, run, stream
from symssm.support.arrays import Floats
from symssm.support.errors import DataError

LOOSE = 1 / 3  # a relative error from which a refit searches, since one that stays put understates the spread


@dataclass(frozen=True)
class Refit:
    """All that a worker needs to run any replication."""

    spec: Spec
    replicates: Replicates
    options: dict[str, Any]
    seed: int

    def __call__(self, replication: int) -> Outcome:
        try:
            data = self.replicates.draw(stream(self.seed, replication))
        except FAILURES as error:
            return failure(self.spec, error)
        return fitted(self.spec, self.options, data)


def bootstrap(fit: Record, replications: int = 999, seed: Any = None, executor: Any = None) -> pd.DataFrame:
    """A row for each refit, by the fit's own method and with its fixed values."""
    total = design.whole_number(replications, "replications", MOST_REPLICATIONS)
    start = {name: value for name, value in fit.params.items() if name not in fit.fixed}
    restarts = bool(fit.at_bound or relative_errors(fit.likelihood, fit.optimum).max(initial=0) > LOOSE)
    options = {"method": fit.method, "fixed": fit.fixed, "start": start, "restarts": restarts, **fit.tuning}
    job = Refit(fit.spec, Replicates.of(fit), options, root_seed(seed))
    outcomes: dict[int, Outcome] = {}
    run(job, enumerate(range(total)), total, executor, outcomes.update)
    index = pd.RangeIndex(total, name="replication")
    return outcome_table(fit.spec, [outcomes[number] for number in index], index)


def bootstrap_interval(
    fit: Record,
    level: float = 0.95,
    replications: int = 999,
    seed: Any = None,
    executor: Any = None,
    names: list[str] | None = None,
) -> pd.DataFrame:
    """Bias-corrected percentile intervals, which keep within bounds and do not depend on the scale."""
    table = bootstrap(fit, replications, seed, executor)
    converged, messages = table.iloc[:, -2], table.iloc[:, -1]
    if failed := len(table) - converged.sum():
        report = f"{failed} of {len(table)} bootstrap fits failed. {messages[~converged].mode().iloc[0]}"
        if 2 * failed > len(table):
            raise DataError(report)
        warnings.warn(f"{report} The intervals rest on the others.", stacklevel=3)
    draws = np.array(table[list(fit.spec.names)][converged], order="C")
    columns = dict(zip(fit.spec.names, draws.T, strict=True))
    columns |= {name: np.array([each.jet(row)[0] for row in draws]) for name, each in fit.quantities.items()}
    index = pd.Index(fit.spec.names if names is None else names, dtype=object)
    rows = [
        _corrected_quantiles(columns[name], fit.estimates[name], fit.ranges[name], level) for name in index
    ]
    return pd.DataFrame(rows, index, ["lower", "upper"])


def _corrected_quantiles(draws: Floats, estimate: float, bounds: tuple[float, float], level: float) -> Floats:
    normal, margin = NormalDist(), 0.5 / len(draws)
    below = np.clip(np.mean(draws < estimate) + np.mean(draws == estimate) / 2, margin, 1 - margin)
    shift, z = 0 if estimate in bounds else 2 * normal.inv_cdf(below), normal.inv_cdf((1 + level) / 2)
    return np.quantile(draws, [normal.cdf(shift - z), normal.cdf(shift + z)], method="weibull")
