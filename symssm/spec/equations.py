"""The lines of a model's equations, sorted into states, measurements, starts and named expressions."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from symssm.spec import limits
from symssm.spec.description import Output, Start, State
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
from symssm.spec.tree import ONE, ZERO, Node, negative, product, total
from symssm.support.errors import ModelError

_FORMS = "A line is 'dX = f*dt + g*dW', 'y ~ Normal(mean, sd)', 'X(0) = value' or 'name = expression'."


@dataclass
class Equations:
    states: list[State] = field(default_factory=list)
    measurements: list[Output] = field(default_factory=list)
    starts: list[Start] = field(default_factory=list)
    definitions: list[tuple[str, str]] = field(default_factory=list)
    places: dict[str, str] = field(default_factory=dict)  # the line that gives "X", "y" or "X(0)"
    spellings: dict[str, str] = field(default_factory=dict)  # of each name, in order of first use

    def spelt(self, name: object) -> str:
        """The first spelling of this name."""
        checked = checked_name(name)
        return self.spellings.setdefault(letters(checked), checked)

    def add(self, line: str, place: str) -> None:
        sides = re.split("([=~])", line)
        if len(sides) != 3 or not sides[0].strip():
            raise ModelError(_FORMS)
        target = parse(sides[0])
        if target.kind not in ("name", "start"):
            raise ModelError(f"The left side must be one name. {_FORMS}")
        if target.kind == "start":
            given = self._add_start(self.spelt(target.text), *sides[1:])
        elif sides[1] == "~":
            given = self._add_measurement(self.spelt(target.text), sides[2])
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
            raise ModelError("After ~ comes Normal(mean, sd), or for a start Diffuse or Stationary.")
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

    def _add_measurement(self, name: str, law: str) -> str:
        mean, sd = self._normal(law)
        noise = ((f"e{len(self.measurements) + 1}", sd),)
        self.measurements.append(Output(name, mean, () if sd == "0" else noise))
        return name

    def _add_equation(self, name: str, right: Node) -> str:
        if not _has_differential(right):
            self.definitions.append((self.spelt(name), str(right)))
            return self.spelt(name)
        if not (name.startswith("d") and name[1:].isidentifier()):
            raise ModelError("A line with dt or a noise is a state's equation, so its left side is like dX.")
        terms = {key: total(parts) for key, parts in _coefficients(right).items()}
        drift = terms.pop("dt", ZERO)
        noise = tuple((key, str(value)) for key, value in terms.items() if value != ZERO)
        self.states.append(State(self.spelt(name[1:]), str(drift), noise))
        return self.states[-1].name


def parse_equations(text: str) -> Equations:
    equations = Equations()
    for number, line in _lines(text):
        place = f"Line {number} of the equations, {quoted(line)}"
        with located(place):
            equations.add(line, place)
    return equations


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Numbered lines without comments. A line runs on across a break that is next to an operator."""
    first, pieces = 0, list[str]()
    for number, line in enumerate(text.split("\n"), 1):
        if not (line := line.partition("#")[0].translate(TYPESET).strip()):
            continue
        runs_on = pieces and (pieces[-1][-1] in "+-*/(,=" or line[0] in "+-*/)")
        if not runs_on or "=" in line or "~" in line:
            if pieces:
                yield first, " ".join(pieces)
            first, pieces = number, []
        pieces.append(line)
    if pieces:
        yield first, " ".join(pieces)


def _has_differential(node: Node) -> bool:
    return any(map(is_differential, node.names()))


def _coefficients(node: Node) -> dict[str, list[Node]]:
    """The terms that multiply dt and each noise."""
    carriers = [part for part in node.parts if _has_differential(part)]
    if node.kind == "name" and is_differential(node.text):
        return {node.text: [ONE]}
    if not carriers:
        raise ModelError(
            f"The term {quoted(node)} has neither dt nor a noise. Multiply it by dt, or by a noise such as "
            "dW, dW1 or dB."
        )
    if node.kind == "sum":
        found: dict[str, list[Node]] = defaultdict(list)
        for part in node.parts:
            for key, terms in _coefficients(part).items():
                found[key] += terms
        return found
    if node.kind == "negative":
        return {key: [negative(total(terms))] for key, terms in _coefficients(carriers[0]).items()}
    if node.kind == "product" and len(carriers) == 1 and carriers[0].kind != "inverse":
        inner = _coefficients(carriers[0])
        limits.require_at_most(len(inner), limits.NOISES, "noises")
        limits.require_at_most(len(inner) * len(str(node)), limits.CHARACTERS, "characters, multiplied out")
        return {
            key: [product(total(terms) if part is carriers[0] else part for part in node.parts)]
            for key, terms in inner.items()
        }
    raise ModelError(f"The term {quoted(node)} must have dt or one noise as a plain factor, once.")
