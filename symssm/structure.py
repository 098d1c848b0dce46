"""What follows from a model's equations and fixed values alone: its starts, and what data can determine.

Answers are stored beside the generated module, so only the first call imports sympy.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from symssm import cache
from symssm.family import Values, family_of
from symssm.spec.description import Spec
from symssm.support.arrays import Floats
from symssm.support.errors import ModelError, listed

_Fixed = tuple[tuple[str, float], ...]
MOST_NAMED = 5  # parameters in one of a refusal's lists, beyond which they are counted


@dataclass(frozen=True)
class Verdict:
    """Whether unlimited data would determine the parameters, and what would still be arbitrary."""

    names: tuple[str, ...]  # of every array of parameters, fixed ones included
    free: tuple[str, ...]
    identifiable: bool | None
    exact: bool = False  # decided in exact arithmetic
    sampled: bool = False  # shown only locally, by the rank of the information at some parameters
    obstacle: str = ""  # why it is undecided
    undetermined: tuple[str, ...] = ()
    combinations: tuple[str, ...] = ()  # of undetermined parameters, that are determined
    to_fix: tuple[str, ...] = ()  # a smallest set whose fixing determines the rest
    fixes: tuple[tuple[tuple[str, int | None], ...], ...] = ()  # a few such sets, with values known to do
    even: tuple[str, ...] = ()  # each one's own sign is arbitrary, and its range reaches 0
    flips: tuple[tuple[str, ...], ...] = ()  # groups that may change sign together
    swaps: tuple[tuple[tuple[str, str], ...], ...] = ()  # sets of pairs that may change places together
    ranking: tuple[tuple[str, int], ...] = ()  # what puts interchangeable states in order

    @property
    def rank(self) -> int:
        return len(self.free) - len(self.to_fix)

    @property
    def message(self) -> str:
        if self.identifiable is None:
            return f"Identifiability is undecided, because {self.obstacle}. The model can still be fitted."
        if self.identifiable:
            return "Enough data would determine every parameter."
        if max(self.rank, len(self.undetermined)) <= MOST_NAMED:
            return f"The model is not identifiable: {self.diagnosis} {self.remedy}"
        lost = self.undetermined
        return (
            "The model is not identifiable: "
            f"{listed(lost) if len(lost) <= MOST_NAMED else f'{len(lost)} of its parameters'} can change "
            f"{'together ' * (len(lost) > len(self.to_fix))}without changing the distribution of the data. "
            f"{self.remedy} The model's check lists what is determined."
        )

    @property
    def diagnosis(self) -> str:
        """What is determined, and what is not, in full."""
        known = [name for name in self.free if name not in self.undetermined] + list(self.combinations)
        if unnamed := self.rank - len(known):
            known.append(f"{unnamed} {'more ' * bool(known)}combination{'s' * (unnamed > 1)}")
        seen = f"only {listed(known)} {'are' if self.rank > 1 else 'is'}" if known else "nothing is"
        return f"{seen} determined, and no data can give {listed(self.undetermined, 'or')}."

    @property
    def remedy(self) -> str:
        fixes = self.fixes or (tuple((name, None) for name in self.to_fix),)
        where = "in the model, or with fixed=."
        settings = [
            listed(f"{name} = {value}" for name, value in fix)
            for fix in fixes
            if all(value is not None for _, value in fix)
        ]
        if len(self.to_fix) == 1:
            offered = [name for name in self.undetermined if any(name in dict(fix) for fix in fixes)]
            advice = f"Fix {listed(offered or self.to_fix, 'or')} {where}"
        elif len(self.to_fix) == len(self.undetermined):
            advice = f"Fix {listed(self.undetermined)} {where}"
        elif settings:
            advice = f"Fix {len(self.to_fix)} of them {where}"
        else:
            advice = f"Fix {len(self.to_fix)} of them, such as {listed(self.to_fix)}, {where}"
        if len(self.to_fix) > 1 and len(settings) > 1:
            settings = [", or else ".join(settings)]
        return advice + "".join(
            f" Use what you know, or a convention such as {each}." for each in settings[:1]
        )

    def canonical(self, theta: Floats) -> Floats:
        """The equivalent parameters with arbitrary signs positive, and faster states first."""
        return self.transform(theta) @ theta

    def transform(self, theta: Floats) -> Floats:
        """The signed permutation matrix that takes theta to `canonical(theta)`."""
        order, signs = self._arrangement(np.asarray(theta, dtype=float))
        return signs[:, None] * np.eye(len(order))[order]

    def _arrangement(self, theta: Floats) -> tuple[Any, Floats]:
        """The order and the signs of the canonical form, by making swaps until none improves it."""
        order = np.arange(len(theta))
        while self.swaps:
            candidates = [order, *(order[swap] for swap in self._exchanges)]
            best = max(candidates, key=lambda each: self._merit(theta[each]))
            if best is order:
                break
            order = best
        return order, self._signs(theta[order])

    def _signs(self, theta: Floats) -> Floats:
        signs = np.ones(len(theta))
        for group in self._groups:
            if theta[group[0]] < 0:
                signs[group] *= -1
        return signs

    def _merit(self, theta: Floats) -> list[float]:
        theta = np.nan_to_num(theta)
        sizes = [direction * abs(theta[self.names.index(name)]) for name, direction in self.ranking]
        return sizes + (self._signs(theta) * theta).tolist()

    @functools.cached_property
    def _groups(self) -> list[list[int]]:
        return [[self.names.index(name) for name in group] for group in self.flips]

    @functools.cached_property
    def _exchanges(self) -> list[list[int]]:
        partners = [dict(pairs) | {second: first for first, second in pairs} for pairs in self.swaps]
        return [[self.names.index(partner.get(name, name)) for name in self.names] for partner in partners]


@dataclass(frozen=True)
class Twin:
    """Other values of some parameters that give the same law, though the equations show no symmetry."""

    changed: tuple[str, ...]
    swaps: tuple[tuple[str, str], ...]  # the pairs among them that just change places
    allowed: bool  # by the bounds

    @property
    def message(self) -> str:
        if not self.swaps:
            return (
                f"Twin values of {listed(self.changed)} fit any data equally well. A fit names both, and a "
                f"min or a max for {self.changed[0]} between them picks one."
            )
        first, second = (listed(side) for side in zip(*self.swaps, strict=True))
        rest = [name for name in self.changed if not any(name in pair for pair in self.swaps)]
        return (
            f"{first} may swap with {second}"
            + f", with other values of {listed(rest)}" * bool(rest)
            + f". Both twins fit any data equally well. To pick {' > '.join(self.swaps[0])}, give "
            f"{self.swaps[0][0]} a min between the two values."
        )


def fact(spec: Spec, fixed: Values, question: str) -> Any:
    """What the family's method of that name answers. It is shared, so never change it."""
    return _fact(spec, _frozen(fixed), question)


def verdict(spec: Spec, fixed: Values) -> Verdict:
    return _verdict(spec, _frozen(fixed))


def required_verdict(spec: Spec, fixed: Values) -> Verdict:
    """The verdict on a model that is to be fitted, which is refused if it is not identifiable."""
    found = verdict(spec, fixed)
    if found.identifiable is False:
        raise ModelError(f"{found.message} A prior can also stand in for a fixed value.")
    return found


def twins(spec: Spec, fixed: Values) -> tuple[Twin, ...]:
    return tuple(Twin(**_tuples(each)) for each in fact(spec, fixed, "twins"))


def start_kinds(spec: Spec, fixed: Values) -> tuple[str, ...]:
    """How each state starts, if the family has a choice: "normal", "diffuse" or "stationary"."""
    return tuple(fact(spec, fixed, "starts").values())


@functools.lru_cache(maxsize=1024)
def _fact(spec: Spec, fixed: _Fixed, question: str) -> Any:
    answer = getattr(family_of(spec), question)
    return cache.remember(spec, f"{question} {fixed}", lambda: answer(spec, dict(fixed)))


@functools.lru_cache(maxsize=256)
def _verdict(spec: Spec, fixed: _Fixed) -> Verdict:
    free = tuple(name for name in spec.names if name not in dict(fixed))
    return Verdict(spec.names, free, **_tuples(_fact(spec, fixed, "identifiability")))


def _frozen(fixed: Values) -> _Fixed:
    return tuple(sorted((name, float(value)) for name, value in fixed.items()))


def _tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tuples(each) for key, each in value.items()}
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
