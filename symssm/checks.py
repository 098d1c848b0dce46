"""A model's check, and its outcome as text, as HTML and as JSON."""

import html
import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from symssm import structure
from symssm.design import Design, first_state, grid, informative, share
from symssm.family import Values, family_of
from symssm.spec.description import Spec
from symssm.spec.text import equations
from symssm.spec.values import bounded_values, parameter_values
from symssm.structure import Twin, Verdict
from symssm.support.errors import ModelError, listed
from symssm.support.jsonable import jsonable
from symssm.support.text import WIDTH
from symssm.symbolic.arithmetic import Undecided
from symssm.symbolic.condition import Condition, undecided

# What each condition asks. A report prints the question, since the name alone is the theory's jargon.
QUESTIONS = {
    "identifiable": "Can data tell the parameters apart?",
    "stable": "Does every state settle to a stationary distribution?",
    "noise": "Does every state and every output have a noise of its own?",
    "controllable": "Does every state show in the outputs?",
    "hamiltonian": "Does the Kalman filter reach a steady state?",
    "smooth": "Are the equations differentiable in the parameters?",
    "lipschitz": "Is the drift's slope in the states bounded?",
    "bounded_sigma": "Is sigma, the matrix of the noises' coefficients, bounded and smooth?",
    "invertible": "Does noise act in every direction, at every value of the states?",
    "commutative": "Can a change of variables make the noises' coefficients constant?",
    "growth": "Does the drift, divided by sigma, grow slowly with the states?",
    "hurst_range": "Is every Hurst index between 1/3 and 1/2, where the small-noise theory is proved?",
    "effects": "Are the laws of the random effects defined?",
    "information": "Would the planned record be informative about every parameter?",
    "separation": "Would these parameters fit a long or precise record better than any others?",
    "aliasing": "Is the step short enough to follow every oscillation?",
    "resolution": "Is the step short enough to follow every decay?",
}
STARTS = {
    "stationary": "in the stationary distribution",
    "diffuse": "at an unknown value (diffuse)",
    "normal": "as declared",
}


@dataclass(frozen=True, repr=False)
class Report:
    """What `model.check` found. The members about a design are None without one."""

    spec: Spec
    verdict: Verdict
    conditions: dict[str, Condition]
    starts: dict[str, str]
    twins: tuple[Twin, ...] = ()
    design: Design | None = None
    quasi_bias: pd.Series | None = None  # where method="quasi" settles in the long run, less the truth
    precision: float | None = None

    @property
    def ok(self) -> bool:
        """Whether a fit would mean something. A condition of a theorem may fail while this holds."""
        return self.identifiable is not False and not any(each.fatal for each in self.conditions.values())

    @property
    def identifiable(self) -> bool | None:
        return self.verdict.identifiable

    @property
    def undetermined(self) -> tuple[str, ...]:
        return self.verdict.undetermined

    @property
    def combinations(self) -> tuple[str, ...]:
        """Combinations of the undetermined parameters that are determined."""
        return self.verdict.combinations

    @property
    def to_fix(self) -> tuple[str, ...]:
        """A smallest set of parameters whose fixing determines the rest."""
        return self.verdict.to_fix

    @property
    def symmetries(self) -> tuple[str, ...]:
        """Changes of sign, exchanges and twins that no data can detect, and what picks one form."""
        alone = [group[0] for group in self.verdict.flips if len(group) == 1]
        found = [
            f"A fit makes {listed(alone)} positive, since either sign fits the data equally well."
        ] * bool(alone)
        found += [
            f"{listed(group)} may change sign together, and a fit makes {group[0]} positive."
            for group in self.verdict.flips
            if len(group) > 1
        ]
        classes: dict[tuple[str, ...], list[tuple[str, ...]]] = {}
        for first, second in (zip(*pairs, strict=True) for pairs in self.verdict.swaps):
            if not any(first in others for others in classes.values()):
                classes.setdefault(first, []).append(second)
        for first, others in classes.items():
            groups = listed(f"({', '.join(group)})" for group in (first, *others))
            found.append(f"{groups} may swap, and a fit puts the faster first.")
        return (*found, *[twin.message for twin in self.twins if twin.allowed][:3])

    @property
    def stderr(self) -> pd.Series | None:
        """Infinite where the design determines nothing, and NaN for a parameter on a bound."""
        return self.design and self.design.stderr.reindex(self.verdict.free)

    @property
    def correlation(self) -> pd.DataFrame | None:
        return self.design and self.design.correlation

    @property
    def weakest(self) -> pd.Series | None:
        """The direction of relative change in the parameters that the design determines least."""
        return self.design.weakest[0] if self.design and self.design.names else None

    def needed(self, precision: float = 0.1) -> pd.DataFrame:
        """The n and duration at which each standard error falls to that share of its parameter."""
        if self.design is None:
            raise ModelError("That needs a design with information. Give at=, n= and dt= to check.")
        return self.design.needed(precision)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON: what is not a finite number is None."""
        names = ("ok", "identifiable", "undetermined", "combinations", "to_fix", "symmetries", "starts")
        tables = ("stderr", "correlation", "weakest", "quasi_bias")
        found = {name: getattr(self, name) for name in names + tables}
        found["message"] = self.verdict.message
        found["conditions"] = {
            name: {key: getattr(each, key) for key in ("holds", "evidence", "detail", "fatal")}
            for name, each in self.conditions.items()
        }
        found["needed"] = self.needed(self.precision) if self.design and self.precision else None
        return jsonable(found)

    def __repr__(self) -> str:
        rows = self._rows()
        margin = max(len(name) for name, _, _ in rows) + 2
        lines = [*equations(self.spec), ""]
        for name, answer, detail in rows:
            lines += [_wrapped(f"{QUESTIONS.get(name, '')} {answer}".lstrip(), name.ljust(margin))]
            lines += [_wrapped(detail, " " * margin)] * bool(detail)
        lines += ["", *map(_wrapped, self._starts())] * bool(self.starts)
        if self.design and self.design.names:
            table = self._table(self.design).to_string(float_format="{:.4g}".format)
            lines += ["", self._heading(self.design), table, *map(_wrapped, self._remarks(self.design))]
        return "\n".join([*lines, "", _wrapped(self._conclusion())])

    def _repr_html_(self) -> str:
        from symssm.symbolic.objects import typeset

        def element(tag: str, text: str) -> str:
            return f'<{tag} style="text-align: left">{html.escape(text)}</{tag}>'

        rows = (
            element("th", name) + "".join(element("td", each) for each in (QUESTIONS.get(name, ""), *texts))
            for name, *texts in self._rows()
        )
        parts = [element("p", typeset(self.spec)), "<table>"]
        parts += [*(f"<tr>{row}</tr>" for row in rows), "</table>"]
        parts += [element("p", text) for text in self._starts()]
        if self.design and self.design.names:
            parts += [
                element("p", self._heading(self.design)),
                self._table(self.design).to_html(float_format="{:.4g}".format),
            ]
            parts += [element("p", remark) for remark in self._remarks(self.design)]
        return "\n".join([*parts, element("p", self._conclusion())])

    def _rows(self) -> list[tuple[str, str, str]]:
        """Each condition's name, the answer to its question, and the details."""
        verdict = self.verdict
        answer = Condition(self.identifiable, "sampled" if verdict.sampled else "proved", fatal=True).status
        if verdict.sampled and self.identifiable:
            answer = "Yes, in simulated data."
        found = {
            True: [],
            None: [verdict.message],
            False: [f"The model is not identifiable: {verdict.diagnosis}"],
        }
        texts = found[self.identifiable] + (
            [verdict.remedy] if self.identifiable is False else [*self.symmetries]
        )
        rows = [("identifiable", answer, " ".join(texts))]
        for name, each in self.conditions.items():
            repeated = int(bool(each.holds) and name in QUESTIONS)  # its first finding only says yes again
            rows.append((name, each.status, replace(each, findings=each.findings[repeated:]).detail))
        return rows

    def _starts(self) -> list[str]:
        groups = {
            kind: [state for state in self.starts if self.starts[state] == kind]
            for kind in self.starts.values()
        }
        return [
            f"{listed(states)} start{'s' * (len(states) == 1)} {STARTS.get(kind, kind)}."
            for kind, states in groups.items()
        ]

    def _heading(self, design: Design) -> str:
        return (
            f"Predicted standard errors for n = {design.n:,} steps of {design.dt:g}, "
            f"a duration of {design.n * design.dt:g}:"
        )

    def _table(self, design: Design) -> pd.DataFrame:
        table = pd.DataFrame(
            {"value": pd.Series(design.theta[design.free], design.names), "stderr": design.stderr}
        )
        table["stderr/value"] = table["stderr"] / abs(table["value"])
        if self.quasi_bias is not None:
            table["quasi bias"] = self.quasi_bias
        if self.precision:
            table = table.join(self.needed(self.precision).add_suffix(f" for {100 * self.precision:g}%"))
        return table

    def _remarks(self, design: Design) -> list[str]:
        direction, error = design.weakest
        terms = ", ".join(f"{name} {weight:+.2f}" for name, weight in direction.items() if abs(weight) >= 0.1)
        remarks = [
            f"The hardest change to detect moves the parameters, each by a share of its value, in the "
            f"proportions {terms}. Its standard error is {100 * error:.3g}%."
        ]
        pairs = design.correlation.stack()
        if strong := [f"{p} with {q} ({r:+.3f})" for (p, q), r in pairs.items() if p < q and abs(r) > 0.9]:
            remarks.append(f"These estimates would be strongly correlated: {listed(strong[:8])}.")
        if bound := [name for name in self.verdict.free if name not in design.names]:
            remarks.append(f"A parameter on a bound is held there, with no standard error: {listed(bound)}.")
        if self.quasi_bias is not None:
            remarks.append("The quasi bias is the error that method='quasi' would keep on an endless record.")
        if self.quasi_bias is not None and (ratios := abs(self.quasi_bias) / design.stderr).max() > 0.5:
            remarks.append(
                f"method='quasi' would miss {ratios.idxmax()} by {ratios.max():.2g} standard errors."
            )
        return remarks

    def _conclusion(self) -> str:
        if not self.ok:
            return "A fit would mean nothing. See the answer NO above."
        if all(each.holds is not False for each in self.conditions.values()):
            return "The model can be fitted."
        return (
            "The model can be fitted. A caution says that, at some or all of the allowed values, it is "
            "outside the theorems on the estimates' accuracy. Many sound models are, and a Monte Carlo "
            "study measures that accuracy directly."
        )


def _wrapped(text: str, lead: str = "") -> str:
    """No line ends within a relation such as k = 0."""
    joined = re.sub(r" ([<>]?=|->) ", "\xa0\\1\xa0", text)
    lines = textwrap.fill(joined, WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead))
    return lines.replace("\xa0", " ") or lead.rstrip()


def check(
    spec: Spec, at: Values | None, fixed: Values | None, precision: float | None, **plan: Any
) -> Report:
    """`plan` holds n, dt, x0, method and inputs."""
    held = bounded_values(spec, fixed, "fixed")
    values = bounded_values(spec, at, "at") | held
    precision = None if precision is None else share(precision)
    family, verdict = family_of(spec), structure.verdict(spec, held)
    conditions = _decided(family.conditions(spec, held))
    if values != held:
        here = _decided(family.conditions(spec, values))
        conditions = {name: _at_values(each, conditions[name]) for name, each in here.items()}
    starts = dict(structure.fact(spec, held, "starts"))
    report = Report(spec, verdict, conditions, starts, structure.twins(spec, held))
    if all(option is None for option in (precision, plan["n"], plan["dt"])):
        return report
    if plan["n"] is None or plan["dt"] is None or (at is None and verdict.free):
        raise ModelError("To predict standard errors, give all of at=, n= and dt=.")
    design = _design(spec, verdict, values, **plan)
    if any(each.fatal for each in conditions.values()):
        return report
    if design.method is not None:  # a method that does not apply is an error, and no verdict on the model
        _ = design.information
    conditions |= family.design_conditions(design, verdict, values) or {"information": informative(design)}
    if "information" not in vars(design):  # it could not be worked out, and the conditions say why
        return report
    bias = family.design_bias(design) if design.names and not design.lost else None
    named = None if bias is None else pd.Series(bias[design.free], design.names, name="quasi_bias")
    return replace(report, design=design, quasi_bias=named, precision=precision)


def _decided(tests: Mapping[str, Callable[[], Condition]]) -> dict[str, Condition]:
    found = {}
    for name, test in tests.items():
        try:
            found[name] = test()
        except Undecided as reason:
            found[name] = undecided(f"It is undecided, because {reason}.")
    return found


def _at_values(here: Condition, everywhere: Condition) -> Condition:
    """The verdict at the given values, with what is known of the others."""
    further = [text for text in everywhere.findings if text not in here.findings]
    if further and everywhere.holds is False:
        return here.adding("Away from the given values:", *further)
    return here


def _design(
    spec: Spec, verdict: structure.Verdict, values: Values, n: Any, dt: Any, x0: Any, method: Any, inputs: Any
) -> Design:
    theta = parameter_values(spec, values, "at")
    held = {name: value for name, value in values.items() if name not in verdict.free}
    edge = {p.name for p in spec.free if values[p.name] in (p.min, p.max)}
    edge |= {name for name in verdict.even if values[name] == 0}
    free = np.array([name not in held and name not in edge for name in spec.names], dtype=bool)
    return Design(spec, theta, free, *grid(n, dt), first_state(spec, x0), method, inputs, held)
