"""Whether each of a model's expressions may stand where it does, and which family that makes the model."""

import math
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from symssm.spec import limits
from symssm.spec.dependence import Dependence, dependence
from symssm.spec.description import Output, Spec, Start
from symssm.spec.grammar import is_reserved, located, parse, quoted
from symssm.spec.tree import Node
from symssm.support.errors import ModelError, suggestion


class Review:
    """Making one checks what holds for both families. `places` names the line of each equation."""

    def __init__(self, spec: Spec, places: Mapping[str, str]) -> None:
        self.spec, self.places, self.size = spec, places, 0
        self.used: set[str] = set()
        self.known = {"pi": Dependence(value=math.pi)}
        self.known |= {state.name: Dependence(state=state.name) for state in spec.states}
        self.known |= {name: Dependence(input=name) for name in (*spec.inputs, "t")}
        self.known |= {parameter.name: Dependence(value=parameter.value) for parameter in spec.parameters}
        self._check_declared()
        self._check_used()
        self.definitions = self._ordered_definitions()
        for name, text in self.definitions:
            self.known[name] = self._read(name, text)
        self.means = [(state.name, self._read(state.name, state.drift)) for state in spec.states]
        self.means += [(output.name, self._read(output.name, output.mean)) for output in spec.outputs]
        self.noises = [
            (s.name, name, self._read(s.name, text)) for s in spec.states for name, text in s.noise
        ]
        self._check_noises()
        self._check_starts()

    def objection_to_linear(self) -> str:
        """Why the model is not of the linear family, if it is not."""
        for owner, found in self.means:
            if found.nonlinear:
                return f"{self._place(owner)}: The term {quoted(found.nonlinear)} is nonlinear in the states"
            if found.modulated:
                return f"{self._place(owner)}: In {quoted(found.modulated)} an input multiplies a state"
        for owner, noise, found in self.noises:
            if noise.startswith("dB"):
                return f"{self._place(owner)}: {noise} is a fractional noise"
            if found.state:
                term = next(dict(state.noise)[noise] for state in self.spec.states if state.name == owner)
                return f"{self._place(owner)}: The coefficient {quoted(term)} of {noise} depends on a state"
        return ""

    def check_fractional(self, objection: str) -> None:
        states = [state.name for state in self.spec.states]
        cause = objection or "The model is of the fractional family"
        for output in self.spec.outputs:
            if output.name not in states:
                role = "has measurement noise" if output.noise else "is not a state"
                raise ModelError(
                    f"{cause}, so the data must be the states themselves, but {output.name} {role}. Hidden "
                    "states and measurement noise are not offered yet in such a model."
                )
        if hidden := [name for name in states if Output(name, name) not in self.spec.outputs]:
            raise ModelError(
                f"{cause}, so every state must be observed, but {hidden[0]} is hidden. Hidden states "
                "are not offered yet in such a model."
            )
        for start in self.spec.starts:
            if start.kind == "stationary" or start.sd != "0":
                raise ModelError(
                    f"{self._place(f'{start.state}(0)')}: A nonlinear or fractional model is conditioned "
                    f"on its first level. Remove the line, or give a value: {start.state}(0) = 1."
                )
        self._parameters_only("epsilon", self.spec.epsilon, "epsilon")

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

    def _place(self, owner: str) -> str:
        return self.places.get(owner, f"In {owner}")

    def _read(self, owner: str, text: str, known: Mapping[str, Dependence] | None = None) -> Dependence:
        with located(self._place(owner)):
            found = dependence(parse(text), known or self.known)
        self.size += found.size
        limits.require_at_most(self.size, limits.SIZE, "operations with its names written out")
        return found

    def _check_declared(self) -> None:
        declared = [*self.known, *dict(self.spec.definitions), *(output.name for output in self.spec.outputs)]
        allowed, changes = set(declared), {f"d{state.name}" for state in self.spec.states}
        for owner, text in self.spec.expressions():
            with located(self._place(owner)):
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
            raise ModelError(f"{self._place(name)}: {name} is defined in terms of itself.") from None

    def _check_noises(self) -> None:
        for owner, noise, found in self.noises:
            if found.input:
                raise ModelError(
                    f"{self._place(owner)}: The coefficient of {noise} holds the input {found.input}. "
                    "An input may stand in a drift, a mean or a measurement's sd only."
                )
        for output in self.spec.outputs:
            for _, text in output.noise:
                if state := self._read(output.name, text).state:
                    raise ModelError(
                        f"{self._place(output.name)}: The sd {quoted(text)} depends on the state {state}. "
                        "It may hold parameters and inputs only."
                    )

    def _parameters_only(self, owner: str, text: str, what: str) -> None:
        found = self._read(owner, text)
        if name := found.state or found.input:
            raise ModelError(f"{self._place(owner)}: {what} may hold parameters only, not {name}.")

    def _check_starts(self) -> None:
        waiting = [state.name for state in self.spec.states]
        given: dict[str, Dependence] = {}
        for start in self.spec.starts:
            owner = f"{start.state}(0)"
            if start.state not in waiting:
                hint = suggestion(start.state, waiting) if waiting else ""
                raise ModelError(f"{self._place(owner)}: {quoted(start.state)} is not a state. {hint}")
            waiting.remove(start.state)
            if start.kind == "normal":
                self._check_normal_start(owner, start, given)
                given[owner] = Dependence(state=owner)

    def _check_normal_start(self, owner: str, start: Start, given: dict[str, Dependence]) -> None:
        self._parameters_only(owner, start.sd, "A start's sd")
        for name in parse(start.mean).names():
            if state := self._read(owner, name).state:
                raise ModelError(
                    f"{self._place(owner)}: A start's mean may hold parameters, inputs and starts such as "
                    f"{state}(0), but not the state {state}."
                )
        found = self._read(owner, start.mean, self.known | given)
        if found.nonlinear:
            raise ModelError(
                f"{self._place(owner)}: The term {quoted(found.nonlinear)} is nonlinear in the starts."
            )
        if found.modulated:
            raise ModelError(
                f"{self._place(owner)}: In {quoted(found.modulated)} an input multiplies a start."
            )
