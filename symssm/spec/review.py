"""Whether each of a model's expressions may stand where it does, and how it depends on the states."""

import math
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from symssm.spec import limits
from symssm.spec.dependence import Dependence, dependence
from symssm.spec.description import LAWS, Output, Spec, Start
from symssm.spec.grammar import is_reserved, located, parse, quoted
from symssm.spec.tree import Node
from symssm.support.errors import ModelError, suggestion


class Review:
    """Making one checks what holds for every family. `places` names the line of each equation."""

    def __init__(self, spec: Spec, places: Mapping[str, str]) -> None:
        self.spec, self.places, self.size = spec, places, 0
        self.used: set[str] = set()
        self.known = {"pi": Dependence(value=math.pi)}
        self.known |= {state.name: Dependence(state=state.name) for state in spec.states}
        self.known |= {name: Dependence(input=name) for name in (*spec.inputs, "t")}
        self.known |= {parameter.name: Dependence(value=parameter.value) for parameter in spec.parameters}
        self.known |= {effect.name: Dependence() for effect in spec.effects}
        self._check_declared()
        self._check_used()
        self.definitions = self._ordered_definitions()
        for name, text in self.definitions:
            self.known[name] = self._read(name, text)
        self.means = [(state.name, self._read_dynamics(state.name, state.drift)) for state in spec.states]
        self.scales: list[tuple[str, str, Dependence]] = []
        self._read_outputs()
        self.noises = [
            (s.name, name, self._read_dynamics(s.name, text)) for s in spec.states for name, text in s.noise
        ]
        for state in spec.states:
            for _, text in state.jumps:
                self._read_dynamics(state.name, text)
        self._check_starts()
        self._check_effects()

    def input_terms(self, node: Node) -> list[Node]:
        """The functions of the inputs that an expression is a weighted sum of, beside the states."""
        if node.kind == "name" and node.text in (named := dict(self.definitions)):
            return self.input_terms(parse(named[node.text]))
        carriers = [part for part in node.parts if dependence(part, self.known).input]
        if node.kind in ("sum", "negative") or (node.kind == "product" and len(carriers) == 1):
            return [term for part in carriers for term in self.input_terms(part)]
        found = dependence(node, self.known)
        return [node] if found.input and not found.state else []

    def uses(self, node: Node, name: str) -> bool:
        """Whether an expression holds a name, itself or through a named expression."""
        named = dict(self.definitions)
        return any(n == name or (n in named and self.uses(parse(named[n]), name)) for n in set(node.names()))

    def place(self, owner: str) -> str:
        return self.places.get(owner, f"In {owner}")

    def _read(self, owner: str, text: str, known: Mapping[str, Dependence] | None = None) -> Dependence:
        with located(self.place(owner)):
            found = dependence(parse(text), known or self.known)
        self.size += found.size
        limits.require_at_most(self.size, limits.SIZE, "operations with its names written out")
        return found

    def _read_dynamics(self, state: str, text: str) -> Dependence:
        found = self._read(state, text)
        if found.averaged:
            raise ModelError(
                f"{self.place(state)}: {quoted(found.averaged)} cannot stand in a state's equation. "
                "An average belongs in a measurement or an observed expression."
            )
        return found

    def _check_declared(self) -> None:
        declared = [*self.known, *dict(self.spec.definitions), *(output.name for output in self.spec.outputs)]
        allowed, changes = set(declared), {f"d{state.name}" for state in self.spec.states}
        for owner, text in self.spec.expressions():
            with located(self.place(owner)):
                for name in parse(text).names():
                    if name in changes and name not in allowed:
                        raise ModelError(f"{name} cannot stand on a right side. Write its terms out.")
                    if name not in allowed and not is_reserved(name):
                        raise ModelError(
                            f"{name} is not declared. Add it to [parameters] or to inputs if it is new. "
                            + suggestion(name, declared)
                        )
                    self.used.add(name)

    def _check_used(self) -> None:
        roles = {each.name: "parameter" for each in self.spec.parameters}
        roles |= {each.name: "random effect" for each in self.spec.effects}
        for name, role in (roles | dict.fromkeys(self.spec.inputs, "input")).items():
            if name not in self.used and name != "t":
                raise ModelError(f"The {role} {name} is in no equation. Remove it, or correct its spelling.")

    def _ordered_definitions(self) -> tuple[tuple[str, str], ...]:
        texts = dict(self.spec.definitions)
        uses = {name: [used for used in parse(text).names() if used in texts] for name, text in texts.items()}
        rank = {name: index for index, name in enumerate(texts)}
        if all(rank[used] < rank[name] for name in texts for used in uses[name]):
            return self.spec.definitions
        try:
            return tuple((name, texts[name]) for name in TopologicalSorter(uses).static_order())
        except CycleError as error:
            name = error.args[1][0]
            raise ModelError(f"{self.place(name)}: {name} is defined in terms of itself.") from None

    def _read_outputs(self) -> None:
        """A mean may use the measurements above it, which for linearity count as states."""
        known = dict(self.known)
        for output in self.spec.outputs:
            name, place = output.name, self.place(output.name)
            self.means.append((name, self._read(name, output.mean, known)))
            self.scales += [(name, text, self._read(name, text)) for _, text in output.noise]
            for node in parse(output.mean).walk():
                if node.kind == "call" and node.text == "average":
                    self._read(name, str(node))  # which may hold no measurement
            for side, text in output.limits.items():
                self.require_no_state(name, text, f"The {side} limit")
            if output.shape:
                self.require_no_state(name, output.shape, f"The {_shape_name(output)} of {output.law}")
            if not (output.noise or output.is_count) and (output.law != "Normal" or output.limits):
                raise ModelError(f"{place}: This law needs a scale that is not 0.")
            known.setdefault(name, Dependence(state=name))

    def require_no_state(self, owner: str, text: str, what: str) -> Dependence:
        found = self._read(owner, text)
        if found.state:
            raise ModelError(
                f"{self.place(owner)}: {what} may hold parameters and inputs only, not {found.state}."
            )
        return found

    def require_parameters_only(self, owner: str, text: str, what: str) -> None:
        found = self._read(owner, text)
        if name := found.state or found.input:
            raise ModelError(f"{self.place(owner)}: {what} may hold parameters only, not {name}.")

    def _check_starts(self) -> None:
        waiting = [state.name for state in self.spec.states]
        given: dict[str, Dependence] = {}
        for start in self.spec.starts:
            owner = f"{start.state}(0)"
            if start.state not in waiting:
                hint = suggestion(start.state, waiting) if waiting else ""
                raise ModelError(f"{self.place(owner)}: {quoted(start.state)} is not a state. {hint}")
            waiting.remove(start.state)
            if start.kind == "normal":
                self._check_normal_start(owner, start, given)
                given[owner] = Dependence(state=owner)

    def _check_effects(self) -> None:
        for index, effect in enumerate(self.spec.effects):
            barred = ["t", *self.spec.impulses, *(each.name for each in self.spec.effects[index:])]
            for text in effect.mean, effect.sd:
                self.require_no_state(effect.name, text, "A random effect's law")
                for name in (name for name in barred if self.uses(parse(text), name)):
                    raise ModelError(
                        f"{self.place(effect.name)}: A random effect's law may hold parameters, inputs that "
                        f"are constant in a series, and the effects above it, but not {name}."
                    )

    def _check_normal_start(self, owner: str, start: Start, given: dict[str, Dependence]) -> None:
        self.scales.append((owner, start.sd, self.require_no_state(owner, start.sd, "A start's sd")))
        for name in parse(start.mean).names():
            if state := self._read(owner, name).state:
                raise ModelError(
                    f"{self.place(owner)}: A start's mean may hold parameters, inputs and starts such as "
                    f"{state}(0), but not the state {state}."
                )
        found = self._read(owner, start.mean, self.known | given)
        if found.nonlinear:
            raise ModelError(
                f"{self.place(owner)}: The term {quoted(found.nonlinear)} is nonlinear in the starts."
            )
        self.means.append((owner, found))


def _shape_name(output: Output) -> str:
    return next(name for name, field in LAWS[output.law].items() if field == "shape")
