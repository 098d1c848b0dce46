"""The lines of a model's equations, sorted into states, measurements, starts and named expressions."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from symssm.spec import limits
from symssm.spec.description import EFFECT_LAWS, LAWS, Effect, Output, Start, State
from symssm.spec.grammar import (
    TYPESET,
    checked_name,
    is_differential,
    letters,
    located,
    parse,
    parse_arguments,
    quoted,
)
from symssm.spec.indices import Indices
from symssm.spec.tree import ONE, ZERO, Node, negative, product, total
from symssm.support.errors import ModelError, suggestion

_FORMS = "A line is 'dX = f*dt + g*dW', 'y ~ Normal(mean, sd)', 'X(0) = value' or 'name = expression'."

_RELATION = re.compile("((?<![<>=!])=(?!=)|~)")
_LIMIT = re.compile(r",\s*(lower|upper)\s*=(?!=)")
_CENSORED = "Write Censored(Normal(mean, sd), lower=..., upper=...), with one limit or both."


@dataclass
class Equations:
    impulses: list[str] = field(default_factory=list)
    random: list[str] = field(default_factory=list)
    plain: bool = True  # names are identifiers, as in a file, and not also sympy's TeX
    states: list[State] = field(default_factory=list)
    measurements: list[Output] = field(default_factory=list)
    starts: list[Start] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    definitions: list[tuple[str, str]] = field(default_factory=list)
    places: dict[str, str] = field(default_factory=dict)  # the line that gives "X", "y" or "X(0)"
    spellings: dict[str, str] = field(default_factory=dict)  # of each name, in order of first use

    def spelt(self, name: object) -> str:
        """The first spelling of this name."""
        checked = checked_name(name, plain=self.plain)
        return self.spellings.setdefault(letters(checked), checked)

    def add(self, line: str, place: str) -> None:
        sides = _RELATION.split(line, maxsplit=1)
        if len(sides) != 3 or not sides[0].strip() or _RELATION.search(_LIMIT.sub("", sides[2])):
            raise ModelError(_FORMS)
        target = parse(sides[0])
        if target.kind not in ("name", "start"):
            raise ModelError(f"The left side must be one name. {_FORMS}")
        if target.kind == "start":
            given = self._add_start(self.spelt(target.text), *sides[1:])
        elif sides[1] == "~":
            given = self._add_law(self.spelt(target.text), sides[2])
        else:
            given = self._add_equation(target.text, self._respelt(parse(sides[2])))
        if given in self.places:
            raise ModelError(f"{given} is given twice. {self.places[given]} gives it too.")
        self.places[given] = place

    def _respelt(self, node: Node) -> Node:
        used = [part.text for part in node.walk() if part.kind in ("name", "start")]
        return node.renamed({name: self.spelt(name) for name in used})

    def _normal(self, law: str) -> tuple[str, str]:
        law = law.strip()
        arguments = parse_arguments(law.removeprefix("Normal")) if re.match(r"Normal\s*\(", law) else []
        if len(arguments) != 2:
            raise ModelError("After a start's ~ comes Normal(mean, sd), Diffuse or Stationary.")
        return str(self._respelt(arguments[0])), str(self._respelt(arguments[1]))

    def _add_start(self, state: str, relation: str, law: str) -> str:
        if law.strip() == "Diffuse":
            self.starts.append(Start(state, "diffuse"))
        elif law.strip() == "Stationary":
            self.starts.append(Start(state, "stationary"))
        elif relation == "~":
            self.starts.append(Start(state, "normal", *self._normal(law)))
        else:
            self.starts.append(Start(state, "normal", str(self._respelt(parse(law)))))
        return f"{state}(0)"

    def _add_law(self, name: str, law: str) -> str:
        """That of a measurement, or of a random effect."""
        law, bounds = _without_limits(law.strip())
        kind = law.partition("(")[0].strip()
        if kind not in LAWS:
            hint = suggestion(kind, [*LAWS, "Censored"])
            raise ModelError(f"After ~ comes a law such as Normal(mean, sd), not {quoted(kind)}. {hint}")
        nodes = parse_arguments(law.removeprefix(kind)) if "(" in law else []
        if len(nodes) != len(LAWS[kind]):
            raise ModelError(f"The law is written {kind}({', '.join(LAWS[kind])}).")
        given = dict(zip(LAWS[kind].values(), nodes, strict=True)) | bounds
        texts: dict[str, Any] = {key: str(self._respelt(node)) for key, node in given.items()}
        scale = texts.pop("scale", "0")
        if letters(name) in map(letters, self.random):
            if kind not in EFFECT_LAWS or bounds:
                raise ModelError(f"{name} is a random effect, whose law is Normal or LogNormal.")
            self.effects.append(Effect(name, kind, texts["mean"], scale))
            return name
        noise = () if scale == "0" else ((f"e{len(self.measurements) + 1}", scale),)
        self.measurements.append(Output(name, noise=noise, law=kind, **texts))
        return name

    def _add_equation(self, name: str, right: Node) -> str:
        impulses = [self.spelt(each) for each in self.impulses] if re.fullmatch(r"d\w+", name) else []

        def drives(factor: str) -> bool:
            return is_differential(factor) or factor in impulses

        if not any(map(drives, right.names())):
            self.definitions.append((self.spelt(name), str(right)))
            return self.spelt(name)
        if not (name.startswith("d") and name[1:].isidentifier()):
            raise ModelError("A line with dt or a noise is a state's equation, so its left side is like dX.")
        terms = {key: total(parts) for key, parts in _coefficients(right, drives).items()}
        drift = terms.pop("dt", ZERO)
        pairs = [(key, str(value)) for key, value in terms.items() if value != ZERO]
        noise, jumps = (tuple(p for p in pairs if (p[0] in impulses) == kind) for kind in (False, True))
        self.states.append(State(self.spelt(name[1:]), str(drift), noise, jumps))
        return self.states[-1].name


def parse_equations(
    text: str, indices: Indices, impulses: Iterable[str] = (), random: Iterable[str] = ()
) -> Equations:
    equations = Equations(list(impulses), list(random))
    for number, line in _lines(text):
        place = f"Line {number} of the equations, {quoted(line)}"
        with located(place):
            for each in indices.lines(line):
                equations.add(each, place)
    drawn = [letters(effect.name) for effect in equations.effects]
    for name in (name for name in equations.random if letters(name) not in drawn):
        raise ModelError(f"The random effect {name} needs a law. Add a line such as {name} ~ Normal(m, w).")
    return equations


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Numbered lines without comments. A line runs on across a break at an operator or before `for`."""
    first, pieces = 0, list[str]()
    for number, line in enumerate(text.split("\n"), 1):
        if not (line := line.partition("#")[0].translate(TYPESET).strip()):
            continue
        runs_on = pieces and (pieces[-1][-1] in "+-*/(,=" or line[0] in "+-*/)" or line.startswith("for "))
        if not runs_on or _RELATION.search(_LIMIT.sub("", f"{pieces[-1][-1]} {line}".lstrip("="))):
            if pieces:
                yield first, " ".join(pieces)
            first, pieces = number, []
        pieces.append(line)
    if pieces:
        yield first, " ".join(pieces)


def _without_limits(law: str) -> tuple[str, dict[str, Node]]:
    """The law inside Censored(...), and its limits."""
    if not re.match(r"Censored\s*\(", law):
        return law, {}
    inner, *rest = _LIMIT.split(law.partition("(")[2].removesuffix(")"))
    sides = rest[::2]
    if not (law.endswith(")") and sides) or len(set(sides)) < len(sides) or "Censored" in inner:
        raise ModelError(_CENSORED)
    return inner.strip(), dict(zip(sides, map(parse, rest[1::2]), strict=True))


def _coefficients(node: Node, drives: Callable[[str], bool]) -> dict[str, list[Node]]:
    """The terms that multiply dt, each noise and each impulse."""
    carriers = [part for part in node.parts if any(map(drives, part.names()))]
    if node.kind == "name" and drives(node.text):
        return {node.text: [ONE]}
    if not carriers:
        raise ModelError(
            f"The term {quoted(node)} has neither dt nor a noise. Multiply it by dt, or by a noise such as "
            "dW, dW1 or dB."
        )
    if node.kind == "sum":
        found: dict[str, list[Node]] = defaultdict(list)
        for part in node.parts:
            for key, terms in _coefficients(part, drives).items():
                found[key] += terms
        return found
    if node.kind == "negative":
        return {key: [negative(total(terms))] for key, terms in _coefficients(carriers[0], drives).items()}
    if node.kind == "product" and len(carriers) == 1 and carriers[0].kind != "inverse":
        inner = _coefficients(carriers[0], drives)
        limits.require_at_most(len(inner), limits.NOISES, "noises")
        limits.require_at_most(len(inner) * len(str(node)), limits.CHARACTERS, "characters, multiplied out")
        return {
            key: [product(total(terms) if part is carriers[0] else part for part in node.parts)]
            for key, terms in inner.items()
        }
    raise ModelError(f"The term {quoted(node)} must have dt or one noise as a plain factor, once.")
