"""Whether a panel can determine a model's parameters, those of the effects' laws among them.

At best, a series' data show the combinations of its parameters and effects that its own family finds to be
determined. Many series then show the law of those combinations. A change of the parameters that leaves that
law as it is cannot be detected. It shows as a null vector of the slopes of the characteristic function.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from symssm import structure
from symssm.families.population.conditional import own_spec
from symssm.families.population.effects import Formula, Jet, Laws, laws_of
from symssm.families.population.rules import Rule, gauss_hermite, spread
from symssm.family import Values, family_of
from symssm.inference.formulas import formulas_of
from symssm.spec.description import Spec
from symssm.spec.grammar import parse
from symssm.spec.series import labelled, places, ungrouped
from symssm.spec.values import bounded_values
from symssm.support.arrays import Floats
from symssm.support.errors import listed
from symssm.symbolic.condition import Condition, refuted, sampled
from symssm.symbolic.expressions import Scope, symbol
from symssm.symbolic.sampling import draw

POINTS = 3  # sets of parameters at which the rank is tried
NULL, FIRM = 1e-10, 1e-6  # singular values that are rounding, and that no error of quadrature explains
NARROW = 0.1  # a factor on the sds that are tried, which keeps that error small
MOST_NODES = 20_000
SOME_LABELS = ("1", "2", "3")  # for a model that has met no data


def identifiability(spec: Spec, fixed: Values) -> dict[str, Any]:
    laws, own = laws_of(ungrouped(spec)), own_spec(spec)
    verdict = structure.verdict(own, _shared(spec, fixed))
    found = _signs(spec, laws, verdict, fixed)
    if verdict.identifiable is None:
        return found | {"identifiable": None, "obstacle": verdict.obstacle}
    shown = [name for name in verdict.free if name not in verdict.undetermined] + list(verdict.combinations)
    if len(shown) < verdict.rank:
        return found | {"identifiable": None, "obstacle": "what one series determines has no simple form"}
    whole = labelled(spec, dict.fromkeys(spec.groupings, SOME_LABELS))
    held = bounded_values(whole, fixed, "fixed")
    free = [name for name in whole.names if name not in held]
    tables = [x for seed in range(POINTS) if (x := _slopes(whole, laws, shown, held, seed)) is not None]
    if not tables:
        return found | {"identifiable": None, "obstacle": "the effects' laws were undefined wherever tried"}
    sizes, axes = max(
        (np.linalg.svd(x, full_matrices=False)[1:] for x in tables),
        key=lambda x: np.log(x[0].clip(NULL, FIRM)).sum(),
    )
    if (sizes < NULL).any():
        return found | _lost(spec, whole, free, axes[sizes < NULL])
    if obstacle := "some combination was barely determined wherever it was tried" * bool(
        (sizes < FIRM).any()
    ) or _doubt(laws, own):
        return found | {"identifiable": None, "obstacle": obstacle}
    return found | {"identifiable": True, "sampled": True}


def starts(spec: Spec, fixed: Values) -> dict[str, str]:
    return dict(structure.fact(own_spec(spec), _shared(spec, fixed), "starts"))


def conditions(spec: Spec, values: Values) -> dict[str, Callable[[], Any]]:
    """Those of one series, for any values of its effects."""
    tests = dict(family_of(own_spec(spec)).conditions(own_spec(spec), _shared(spec, values)))
    return tests | ({"effects": lambda: _defined(laws_of(ungrouped(spec)), values)} if spec.effects else {})


def objects(spec: Spec) -> dict[str, Callable[[], Any]]:
    scope = Scope(spec, literal=True)
    laws = {
        "effects": lambda: tuple(scope.effects),
        "effect_means": lambda: scope.column([effect.mean for effect in spec.effects]),
        "effect_sds": lambda: scope.column([effect.sd for effect in spec.effects]),
    }
    return {**family_of(own_spec(spec)).algebra(own_spec(spec)), **laws}


def _shared(spec: Spec, values: Values) -> dict[str, float]:
    return {name: value for name, value in values.items() if name in own_spec(spec).names}


def _signs(spec: Spec, laws: Laws, own: structure.Verdict, fixed: Values) -> dict[str, Any]:
    """A parameter's sign is arbitrary if it is so in one series, and otherwise only a factor of an sd."""
    formulas = formulas_of(laws.spec)
    factors = [
        each for sd in laws.sds for each in (sd.node.parts if sd.node.kind == "product" else [sd.node])
    ]
    others = [*(mean.node for mean in laws.means), *(each for each in factors if each.kind != "name")]
    signed = {name for node in others for name in node.names()} | set(own.names).difference(own.even)
    even = [
        each
        for parameter in spec.parameters
        if parameter.value is None and parameter.name not in signed and formulas.uses[parameter.name]
        for each in parameter.members
        if 0 <= -each.min <= each.max and each.name not in fixed
    ]
    return {"even": [each.name for each in even], "flips": [[each.name] for each in even if each.min < 0]}


def _slopes(spec: Spec, laws: Laws, shown: list[str], fixed: Values, seed: int) -> Floats | None:
    """In the free parameters, with columns of length 1. Rows differ in labels, covariates and frequency."""
    rng, count, (rule, frequency) = (
        np.random.default_rng(seed),
        3 * len(spec.names) + 10,
        _rule(len(laws.means)),
    )
    theta = _point(spec, laws, fixed, rng)
    labels = {
        each.by: rng.permutation(np.resize(each.labels, count)).tolist()
        for each in spec.parameters
        if each.by
    }
    own, table = places(spec, labels, count), np.zeros((count, len(theta)))
    formulas = [Formula(parse(text), laws.names) for text in shown]
    for row, numbers in zip(table, own, strict=True):
        parameters = [Jet(theta[i], {i: 1.0}) for i in numbers.tolist()]
        covariates = {name: rng.uniform(0.5, 1.5) for name in laws.covariates}
        with np.errstate(all="ignore"):
            arguments = laws.drawn(parameters, covariates, [*map(Jet, rule.nodes)], (), 1).arguments
            values = laws.constants | {
                name: jet.value for name, jet in zip(laws.names, arguments, strict=True)
            }
            jets = [formula(values, arguments, 1) for formula in formulas]
            offsets = [jet.value - rule.weights @ (jet.value + 0 * rule.weights) for jet in jets]
            scales = [math.sqrt(rule.weights @ x**2) if np.ndim(x) else 0.0 for x in offsets]
            turns = [
                frequency * rng.standard_normal() / math.sqrt(len(jets)) / (x if x > NULL else 1)
                for x in scales
            ]
            weights = rule.weights * np.sin(rng.uniform(0, 2 * np.pi) + sum(map(np.multiply, turns, offsets)))
            for turn, jet in zip(turns, jets, strict=True):
                for i, slope in jet.slopes.items():
                    row[i] += turn * np.sum(weights * slope)
    table = table[:, [name not in fixed for name in spec.names]]
    lengths = np.linalg.norm(table, axis=0)
    faint = lengths < NULL * 1e-3 * lengths.max(initial=0)  # what cancels, up to rounding
    return table / np.where(faint | (lengths == 0), np.inf, lengths) if np.isfinite(table).all() else None


def _rule(size: int) -> tuple[Rule, float]:
    """With a frequency at which it integrates a cosine to rounding, or as nearly as will still show an sd."""
    order = min(int(MOST_NODES ** (1 / size)), 13) if size else 0
    if not size:
        return Rule(np.empty((0, 1)), np.ones(1)), 1.0
    return (
        (gauss_hermite(size, order), 0.7 if order > 9 else 0.1) if order > 2 else (spread(size, 1024), 3e-3)
    )


def _point(spec: Spec, laws: Laws, fixed: Values, rng: np.random.Generator) -> Floats:
    drawn = draw({symbol(each.name): (each.min, each.max) for each in spec.free}, rng, 1, 0.2, signed=False)
    theta, sds = np.array([x[0] for x in drawn.values()]), {x for sd in laws.sds for x in sd.node.names()}
    narrow = {
        each.name for p in spec.parameters if p.name in sds and p.min <= 0 < p.max for each in p.members
    }
    theta *= [NARROW if name in narrow else 1 for name in spec.names]
    return np.array([fixed.get(name, value) for name, value in zip(spec.names, theta, strict=True)])


def _lost(spec: Spec, whole: Spec, free: list[str], nulls: Floats) -> dict[str, Any]:
    """The fields of a refusal. The last parameters that will do are those to fix."""
    lost, chosen = np.flatnonzero((nulls**2).sum(axis=0) > FIRM), list[int]()
    for i in lost[::-1].tolist():
        chosen += [i] * bool(np.linalg.matrix_rank(nulls[:, [*chosen, i]], FIRM**0.5) > len(chosen))
    declared = {
        each.name: p.name for p in whole.parameters for each in p.members if each.name not in spec.names
    }
    undetermined, to_fix = (
        [*dict.fromkeys(declared.get(free[i], free[i]) for i in x)] for x in (lost, sorted(chosen))
    )
    return {"identifiable": False, "sampled": True, "undetermined": undetermined, "to_fix": to_fix}


def _doubt(laws: Laws, own: Spec) -> str:
    """What one series' family takes for repeatable, but happens once in each series, as an effect does."""
    if shared := [name for name in laws.covariates if name in own.inputs]:
        return f"{listed(shared)} is constant in a series, and stands both in an effect's law and elsewhere"
    effects, still = (
        set(laws.names[len(laws.spec.names) :]),
        {x.name for x in own.states if x.texts == ("0",)},
    )
    for start in own.starts if effects else ():
        if start.sd != "0" and (
            start.state in still or effects & {*formulas_of(own).node(start.mean).names()}
        ):
            return f"the spread of {start.state}(0) may be the same thing as that of an effect"
    return ""


def _defined(laws: Laws, values: Mapping[str, float]) -> Condition:
    rng, flat = np.random.default_rng(0), list[str]()
    for _ in range(POINTS):
        parameters = [*map(Jet, _point(laws.spec, laws, values, rng))]
        covariates = {name: rng.uniform(0.5, 1.5) for name in laws.covariates}
        with np.errstate(all="ignore"):
            drawn = laws.drawn(parameters, covariates, [*map(Jet, rng.standard_normal(len(laws.means)))])
        names = [effect.name for effect in laws.spec.effects]
        if not (broken := [name for name, u in zip(names, drawn.normals, strict=True) if not np.isfinite(u)]):
            flat = [name for name, sd in zip(names, drawn.sds, strict=True) if sd.value == 0]
            return sampled(f"With an sd of 0, {listed(flat)} is not random." if flat else "")
    certain = not laws.covariates and all(name in values for name in laws.parameters)
    return refuted(f"The law of {broken[0]} has no finite mean and sd at the values tried.", fatal=certain)
