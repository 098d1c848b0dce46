"""Which panels make up each kind of picture. Whatever the model, a picture stays one page."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from symssm.data.states import States
from symssm.plots import curves
from symssm.plots.layout import Block, Panel, arranged, wrapped
from symssm.plots.library import KINDS, require_matplotlib
from symssm.plots.residuals import ResidualPanels
from symssm.plots.timelines import Timeline
from symssm.results import labels, predictions, requests, states
from symssm.results.intervals import chosen, varies
from symssm.results.record import Record
from symssm.results.spectra import Signal
from symssm.support.errors import DataError, ModelError, listed, suggestion

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OUTPUT, STATE, INPUT, RESIDUAL = 1.6, 1.25, 0.95, 1.25  # the heights of panels against time, in inches
FEW = 3  # outputs that get panels of their own residuals; more get maps
STACKED, TILED = 8, 24  # the most panels against time in one column, and on a page
SMALL = 6  # small panels in a block of the overview
SHORT, ABREAST = 100, 4  # series with fewer rows than the first stand side by side, so many of them
LONG = 10_000  # rows, beyond which the overview has an Allan deviation, and no errors by horizon
_FORECAST = "steps", "times", "inputs", "dt", "parameter_uncertainty"
_ONLY = {
    "horizon": "predictions",
    "frequencies": "spectrum",
    "taus": "allan",
    "count": "paths",
    "seed": "paths",
}
_ONLY |= dict.fromkeys(_FORECAST, "forecast")


def draw(record: Record, kind: str, figure: Figure | None, **options: Any) -> Figure:
    """The options are the fields of `Picture`."""
    if kind not in KINDS:
        raise ModelError(f"There is no kind of plot {kind!r}. {suggestion(str(kind), KINDS)}")
    known = [field.name for field in fields(Picture)[1:]]
    for name in options:
        if name not in known:
            raise ModelError(f"A plot has no option {name!r}. {suggestion(name, known)}")
        if _ONLY.get(name, kind) != kind:
            raise ModelError(f"{name}= goes with plot({_ONLY[name]!r}), not with plot({kind!r}).")
    require_matplotlib()
    return arranged(Picture(record, **options).blocks(kind), figure)


@dataclass
class Picture:
    record: Record
    series: Any = None
    output: Any = None  # one name or several
    names: Any = None  # of the parameters, the effects or the states
    accumulates: bool | None = None
    horizon: Any = None
    frequencies: Any = None
    taus: Any = None
    count: int = 8
    seed: Any = 0
    steps: Any = None
    times: Any = None
    inputs: Any = None
    dt: Any = None
    parameter_uncertainty: bool = True
    states: States | None = None  # to draw in place of the fit's own smoothed or forecast ones

    def blocks(self, kind: str) -> list[Block]:
        blocks: list[Block] = getattr(self, f"_{kind}")()
        return blocks

    def _overview(self) -> list[Block]:
        """The series, the residuals, and the few curves that suit the model."""
        lines, names, checks = self._timelines(self.states), self.outputs, None
        with contextlib.suppress(DataError, ModelError):
            checks = self.checks
        if len(names) > FEW:
            worst = checks.worst_first(names) if checks else names
            shown = [name for name in names if name in worst[:SMALL]]
            rows = self._rows(lines[:1], shown, self._hidden(shown)[:3], self._inputs()[:3])
            title = f"The {len(shown)} outputs of {len(names)} that fit worst" * (len(shown) < len(names))
            return [
                Block([row[0] for row, _ in rows], 3, OUTPUT, stack=True, title=title),
                *self._maps(checks),
            ]

        hidden = self._hidden(names)[: FEW + 1 - len(names)]
        rows = self._rows(lines, names, hidden, self._inputs()[: 1 + (len(names) < FEW)])
        if self._driven and len(names) == 1 and self._is_noisy:
            with contextlib.suppress(DataError, ModelError):
                rows.insert(1, self._predicted(lines, predictions.predict(self.record, math.inf))[0])
        suited: list[Panel] = []
        for panels in self._suited():
            suited += self._some(panels) if len(suited) < FEW else []
        in_time: list[Panel] = []
        details: list[Panel] = []
        if checks:
            in_time = [partial(checks.against_time, name) for name in names if name in checks.found.residuals]
            details = [panel for name in checks.worst_first(names) for panel in checks.details(name, True)]
        if len(self.record.likelihood.data.edges) == 2:
            rows, in_time = rows + [([panel], RESIDUAL) for panel in in_time], []
        small = details[: SMALL - len(suited[:FEW])] + suited[:FEW]
        return [self._stack(rows), Block(in_time, 1, RESIDUAL, stack=True), wrapped(small)]

    def _states(self) -> list[Block]:
        lines, names = self._timelines(self.states), self.outputs
        return [self._stack(self._rows(lines, names, self._hidden(names), self._inputs()))]

    def _forecast(self) -> list[Block]:
        data, numbers, ahead = self.record.likelihood.data, self._numbers, self.states
        if ahead is None:
            rows = int(np.diff(data.edges)[numbers].max())
            steps = min(max(rows // 5, 2), 200) if self.steps is None and self.times is None else self.steps
            series = data.labels and [data.labels[number] for number in numbers]
            request = steps, self.times, self._future_inputs(), self.dt, series, self.parameter_uncertainty
            ahead = states.forecast(self.record, *request)
        recent = max(4 * len(ahead) // len(numbers), 2 * SHORT)
        lines = [Timeline(self.record, number, self.accumulates, None, ahead, recent) for number in numbers]
        return [self._stack(self._rows(lines, self.outputs, self._hidden(self.outputs), []))]

    def _predictions(self) -> list[Block]:
        table, lines = self.errors, self._timelines()
        horizons = table.index.unique("horizon")
        usual = math.inf if self._driven or not self._is_noisy else horizons[(len(horizons) - 1) // 3]
        loosely = self.horizon is None
        found = predictions.predict(self.record, usual if loosely else self.horizon, loosely)
        rows = self._predicted(lines, found) + self._rows(lines, [], [], self._inputs()[:FEW])
        kinds = [curves.errors, curves.coverage] if len(self.outputs) <= FEW else []
        small = [partial(kind, self.record, table, name) for kind in kinds for name in self.outputs]
        return [self._stack(rows), Block(small, max(len(self.outputs), 2))]

    def _paths(self) -> list[Block]:
        lines, names = self._timelines(), self._named(self.record.states, "state")
        if self.names is None:
            names = self._hidden(self._rates) or names
        asked = (requests.Request(line.finer, np.full(len(line.finer), line.number)) for line in lines)
        drawn = [states.paths_at(self.record, request, None, self.count, self.seed) for request in asked]
        pairs = list(zip(lines, drawn, strict=True))
        return [
            self._stack([([partial(line.paths, name, own) for line, own in pairs], OUTPUT) for name in names])
        ]

    def _residuals(self) -> list[Block]:
        checks = self.checks
        if len(self.outputs) > FEW:
            worst = checks.worst_first(self.outputs)[:FEW]
            return [
                *self._maps(checks),
                wrapped([p for name in worst for p in checks.details(name, True)][:SMALL]),
            ]
        names = [name for name in self.outputs if name in checks.found.residuals]
        if not names:
            raise DataError(f"{listed(self.outputs)} has too few residuals to plot.")
        details = [checks.details(name)[: 9 // len(names)] for name in names]
        in_time = Block([partial(checks.against_time, name) for name in names], 1, OUTPUT, stack=True)
        return [in_time, *map(wrapped, details)]

    def _spectrum(self) -> list[Block]:
        return [wrapped(self._spectra(), 4 if len(self.outputs) > 9 else 3, height=2.6)]

    def _allan(self) -> list[Block]:
        return [wrapped(self._allans(), 4 if len(self.outputs) > 9 else 3, height=2.6)]

    def _scaling(self) -> list[Block]:
        return [wrapped(self._scalings(), height=2.6)]

    def _effects(self) -> list[Block]:
        return [wrapped(self._effect_panels()[:TILED], height=2.6)]

    def _profile(self) -> list[Block]:
        record, names = self.record, self.names
        free = [name for name in chosen(record, names) if names is not None or varies(record, name)]
        if not free:
            raise ModelError("There is no free parameter to profile.")
        return [wrapped([partial(curves.profile, record, name) for name in free], 4, level=True)]

    # What is shown

    @cached_property
    def outputs(self) -> list[str]:
        given = self.record.outputs if self.output is None else np.ravel(self.output).tolist()
        return [self.record.outputs[states.output_number(self.record, name)] for name in given or [None]]

    @cached_property
    def _numbers(self) -> list[int]:
        """The chosen series, or else those with the most values: several if they are short."""
        data = self.record.likelihood.data
        if self.series is not None:
            if len(numbers := requests.series_numbers(data, self.series)) > 2 * ABREAST:
                raise DataError(f"A plot shows at most {2 * ABREAST} series.")
            return list(numbers)
        counts = (
            np.add.reduceat((~np.isnan(data.values)).sum(axis=1), data.edges[:-1]) if data.labels else [0]
        )
        order = np.argsort(-np.asarray(counts), kind="stable")
        return sorted(
            order[: ABREAST if np.diff(data.edges)[order[0]] < SHORT and len(self.outputs) <= FEW else 1]
        )

    @property
    def _driven(self) -> bool:
        return bool(labels.driving_inputs(self.record.spec)) or "t" in self.record.spec.inputs

    @property
    def _is_noisy(self) -> bool:
        return bool(self.record.spec.noises)

    @cached_property
    def _rates(self) -> list[str]:
        """The outputs that are drawn as their rates."""
        line = self._timelines()[0]
        return [name for name in self.outputs if line.is_rate(self.record.outputs.index(name))]

    def _named(self, known: Any, what: str) -> list[str]:
        if not known:
            raise ModelError(f"This model has no {what}s.")
        names = list(known) if self.names is None else np.ravel(self.names).tolist()
        for name in names or [None]:
            if name not in known:
                raise ModelError(f"The model has no {what} {name!r}. {suggestion(str(name), known)}")
        return names

    def _hidden(self, outputs: list[str]) -> list[str]:
        """The states that no output shows as it is."""
        means = (each.mean for each in self.record.spec.outputs if each.name in outputs)
        shown = {re.sub(r"^(?:log|average)\((\w+)(?:\)|, [^()]*\))$", r"\1", mean) for mean in means}
        return [name for name in self.record.states if name not in shown]

    def _inputs(self) -> list[str]:
        """Those that move something. Of many indicators or covariates, a few would say little."""
        spec, data = self.record.spec, self.record.likelihood.data
        rows = requests.own_rows(data, self._numbers[0])
        names = [
            name for name in labels.driving_inputs(spec) if np.ptp(data.inputs[rows, spec.inputs.index(name)])
        ]
        return names if len(names) <= STACKED // 2 else [x for x in names if x in labels.moving_inputs(spec)]

    def _future_inputs(self) -> Any:
        """A future error bar that is not given is the usual one, so that the forecast has a band."""
        spec, data = self.record.spec, self.record.likelihood.data
        if not isinstance(self.inputs, dict | None):
            return self.inputs
        bars = labels.inputs_in(spec, (text for output in spec.outputs for _, text in output.noise))
        bars = [name for name in bars if name not in labels.driving_inputs(spec)]
        return {name: np.median(data.inputs[:, spec.inputs.index(name)]) for name in bars} | (
            self.inputs or {}
        )

    def _suited(self) -> Iterator[Callable[[], list[Panel]]]:
        """A driven model is judged by its predictions, and noise by its spectrum."""
        spec, data, offered = self.record.spec, self.record.likelihood.data, self.record.family.curves
        longest, seen = np.diff(data.edges).max(), labels.names_in(spec, (each.mean for each in spec.outputs))
        yield self._effect_panels
        if not self._is_noisy or longest < SHORT // 2:
            return
        if (self._driven or not offered) and longest <= LONG and seen & set(self.record.states):
            yield self._errors
        if "allan" in offered and longest > (LONG // 10 if self._rates else LONG) and data.step:
            yield self._allans
        if "spectrum" in offered and not labels.driving_inputs(spec):
            yield self._spectra
        if "scaling" in offered:
            yield self._scalings

    # Panels

    def _timelines(self, smoothed: States | None = None) -> list[Timeline]:
        return [Timeline(self.record, number, self.accumulates, smoothed) for number in self._numbers]

    def _rows(
        self, lines: list[Timeline], outputs: list[str], hidden: list[str], inputs: list[str]
    ) -> list[tuple[list[Panel], float]]:
        """For each variable: a panel for each series, and their height."""
        each = [(Timeline.output, self.record.outputs.index(name), OUTPUT) for name in outputs]
        kinds: list[tuple[Any, Any, float]] = [*each, *((Timeline.state, name, STATE) for name in hidden)]
        kinds += [(Timeline.input, name, INPUT) for name in inputs]
        return [([partial(panel, line, which) for line in lines], height) for panel, which, height in kinds]

    def _predicted(self, lines: list[Timeline], found: Any) -> list[tuple[list[Panel], float]]:
        numbers = map(self.record.outputs.index, self.outputs)
        return [([partial(line.prediction, j, found) for line in lines], OUTPUT) for j in numbers]

    def _stack(self, rows: list[tuple[list[Panel], float]]) -> Block:
        """Many variables of one series are set in several columns."""
        columns, series = len(rows[0][0]), self.record.likelihood.data.labels
        most = STACKED if columns > 1 else TILED
        notes = [f"{columns} of {len(series):,} series"] if series and len(series) > columns else []
        title = ", ".join(notes + [f"The first {most} of {len(rows)} variables"] * (len(rows) > most))
        panels = [panel for row, _ in rows[:most] for panel in row]
        if columns == 1 and len(rows) > STACKED:
            return Block(panels, -(-len(panels) // STACKED), STATE, stack=True, title=title)
        return Block(panels, columns, [height for _, height in rows[:most]], True, True, title)

    @cached_property
    def checks(self) -> ResidualPanels:
        return ResidualPanels(self.record)

    @cached_property
    def errors(self) -> pd.DataFrame:
        return predictions.errors_by_horizon(self.record, None)

    def _maps(self, checks: ResidualPanels | None) -> list[Block]:
        height = min(1.2 + 0.12 * len(self.outputs), 3.8)
        panels = [checks.map, *[checks.tests] * bool(checks.pvalues)] if checks else []
        return [Block([partial(panel, self.outputs) for panel in panels], 2, height)]

    @staticmethod
    def _some(panels: Callable[[], list[Panel]]) -> list[Panel]:
        """An overview shows what these data allow."""
        with contextlib.suppress(DataError, ModelError):
            return panels()
        return []

    @cached_property
    def _signals(self) -> list[Signal]:
        return [Signal(self.record, name, self.accumulates, self.series) for name in self.outputs[:TILED]]

    def _spectra(self) -> list[Panel]:
        return [partial(curves.spectrum, each, each.spectrum(self.frequencies)) for each in self._signals]

    def _allans(self) -> list[Panel]:
        return [partial(curves.allan, each, each.allan(self.taus)) for each in self._signals]

    def _scalings(self) -> list[Panel]:
        tables = {
            name: curves.scaling_table(self.record, self.record.outputs.index(name))
            for name in self.outputs[:TILED]
        }
        return [partial(curves.scaling, self.record, table, name) for name, table in tables.items()]

    def _errors(self) -> list[Panel]:
        return [partial(curves.errors, self.record, self.errors, name) for name in self.outputs]

    def _effect_panels(self) -> list[Panel]:
        if not self.record.spec.effects:
            raise ModelError("This model has no random effects.")
        found = self.record.family.effects(*self.record.likelihood.with_start(self.record.theta))
        return [
            partial(curves.effect, self.record, found, name)
            for name in self._named(list(found.mean), "effect")
        ]
