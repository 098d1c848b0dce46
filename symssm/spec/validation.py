"""What every model must satisfy, however it was declared, and the family that it belongs to."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from symssm.errors import ModelError, suggestion
from symssm.spec import limits
from symssm.spec.dependence import Dependence, dependence
from symssm.spec.description import Output, Spec, Start
from symssm.spec.grammar import checked_name, is_noise, is_reserved, letters, located, parse, quoted
from symssm.spec.parameters import check_parameter, narrowed


def validated(draft: Spec, places: Mapping[str, str] | None = None, *, choose_family: bool = False) -> Spec:
    """The draft with its named expressions in order, and the time and Hurst bounds filled in.

    `places` says where "X", "y" or "X(0)" was given, for messages.
    """
    _check_sizes(draft)
    _check_names(draft)
    review = _Review(draft, places or {})
    objection = review.objection_to_linear()
    family = ("fractional" if objection else "linear") if choose_family else draft.family
    if family == "linear" and objection:
        raise ModelError(f"{objection}, which a linear model does not allow.")
    inputs = tuple(name for name in draft.inputs if name != "t") + ("t",) * ("t" in review.used)
    spec = replace(draft, family=family, definitions=review.definitions, inputs=inputs)
    if family == "fractional":
        review.check_fractional(objection)
        spec = _with_hurst(replace(spec, outputs=tuple(Output(s.name, s.name) for s in spec.states)))
    elif spec.hurst or spec.epsilon != "1":
        raise ModelError("hurst is given, but no equation has a fractional noise. Write dB in place of dW.")
    for parameter in spec.parameters:
        check_parameter(parameter)
    return replace(spec, ito=family == "linear" or any(name.startswith("dW") for name in spec.noises))


def expressions(spec: Spec) -> Iterator[tuple[str, str]]:
    """Every expression of a model, after the name of what it belongs to."""
    for state in spec.states:
        yield from ((state.name, text) for text in (state.drift, *(text for _, text in state.noise)))
    for output in spec.outputs:
        yield from ((output.name, text) for text in (output.mean, *(text for _, text in output.noise)))
    for start in spec.starts:
        yield from ((f"{start.state}(0)", text) for text in (start.mean, start.sd))
    yield from spec.definitions
    yield from (("hurst", text) for _, text in spec.hurst)
    yield "epsilon", spec.epsilon


def _check_sizes(spec: Spec) -> None:
    if not spec.states:
        raise ModelError("The model has no state. A state's equation has dt or a noise: dX = -a*X*dt + b*dW.")
    if not spec.outputs:
        raise ModelError("Nothing is observed. List a state in `observed`, or add a line y ~ Normal(X, s).")
    limits.require_at_most(len(spec.states), limits.STATES, "states")
    limits.require_at_most(len(spec.outputs), limits.OUTPUTS, "outputs")
    limits.require_at_most(len(spec.noises), limits.NOISES, "noises")
    limits.require_at_most(len(spec.errors), limits.NOISES, "measurement errors")
    limits.require_at_most(len(spec.inputs), limits.INPUTS, "inputs")
    limits.require_at_most(len(spec.parameters), limits.PARAMETERS, "parameters")
    limits.require_at_most(len(spec.definitions), limits.DEFINITIONS, "named expressions")
    limits.require_at_most(sum(len(text) for _, text in expressions(spec)), limits.CHARACTERS, "characters")


def _check_names(spec: Spec) -> None:
    seen_exactly = {output.name for output in spec.outputs if output == Output(output.name, output.name)}
    roles = {
        "a state": [state.name for state in spec.states],
        "a named expression": [name for name, _ in spec.definitions],
        "a measurement": [output.name for output in spec.outputs if output.name not in seen_exactly],
        "an input": [name for name in spec.inputs if name != "t"],
        "a parameter": [parameter.name for parameter in spec.parameters],
    }
    taken: dict[str, str] = {}
    for role, names in roles.items():
        for name in names:
            if is_reserved(checked_name(name)):
                raise ModelError(f"{name} cannot be {role}: t, dt, pi and noises such as dW are reserved.")
            if letters(name) in taken:
                raise ModelError(f"{name} is both {taken[letters(name)]} and {role}. Rename one of them.")
            taken[letters(name)] = role
    if strays := seen_exactly - {*roles["a state"], *roles["a named expression"]}:
        hint = suggestion(min(strays), roles["a state"] + roles["a named expression"])
        raise ModelError(f"{quoted(min(strays))} is observed, but is no state or named expression. {hint}")
    if repeated := [name for name, count in Counter(o.name for o in spec.outputs).items() if count > 1]:
        raise ModelError(f"{repeated[0]} is observed twice.")
    for name in spec.errors:
        checked_name(name)
    for name in spec.noises:
        if not is_noise(checked_name(name)):
            raise ModelError(f"{name} is not the name of a noise, such as dW, dW1 or dB_x.")
        if name[1:] in roles["a state"]:
            raise ModelError(f"{name} is both a noise and the change of the state {name[1:]}. Rename one.")


class _Review:
    """The dependence of each of a model's expressions, checked against the place where it stands."""

    def __init__(self, spec: Spec, places: Mapping[str, str]) -> None:
        self.spec, self.places, self.size = spec, places, 0
        self.used: set[str] = set()
        self.known = {"pi": Dependence(value=math.pi)}
        self.known |= {state.name: Dependence(state=state.name) for state in spec.states}
        self.known |= {name: Dependence(input=name) for name in (*spec.inputs, "t")}
        self.known |= {parameter.name: Dependence(value=parameter.value) for parameter in spec.parameters}
        self._check_use()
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
                term = f"{dict(next(s for s in self.spec.states if s.name == owner).noise)[noise]}"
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

    def _place(self, owner: str) -> str:
        return self.places.get(owner, f"In {owner}")

    def _read(self, owner: str, text: str, known: Mapping[str, Dependence] | None = None) -> Dependence:
        with located(self._place(owner)):
            found = dependence(parse(text), known or self.known)
        self.size += found.size
        limits.require_at_most(self.size, limits.SIZE, "operations with its names written out")
        return found

    def _check_use(self) -> None:
        declared = [*self.known, *dict(self.spec.definitions), *(output.name for output in self.spec.outputs)]
        allowed, changes = set(declared), {f"d{state.name}" for state in self.spec.states}
        for owner, text in expressions(self.spec):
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
        for role, names in (
            ("parameter", [p.name for p in self.spec.parameters]),
            ("input", self.spec.inputs),
        ):
            if unused := [name for name in names if name not in self.used and name != "t"]:
                raise ModelError(
                    f"The {role} {unused[0]} is in no equation. Remove it, or mend its spelling."
                )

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
            self._parameters_only(owner, name, "Beside starts such as X(0), a start's mean")
        if term := self._read(owner, start.mean, self.known | given).nonlinear:
            raise ModelError(f"{self._place(owner)}: The term {quoted(term)} is nonlinear in the starts.")


def _with_hurst(spec: Spec) -> Spec:
    given = dict(spec.hurst)
    fractional = [name for name in spec.noises if name.startswith("dB")]
    for name, text in given.items():
        if name not in fractional and not (name in spec.noises and text == "0.5"):
            hint = suggestion(name, fractional) if fractional else "Write dB in place of dW."
            raise ModelError(f"hurst is given for {quoted(name)}, which is not a fractional noise. {hint}")
    if missing := [name for name in fractional if name not in given]:
        raise ModelError(f'{missing[0]} needs a Hurst index. Add hurst = 0.7, or hurst = "H" to estimate it.')
    values = {parameter.name: parameter.value for parameter in spec.parameters}
    for text in given.values():
        value = float(text) if parse(text) == ("number", text, ()) else values.get(text, math.nan)
        if value is not None and not 0 < value < 1:
            raise ModelError(
                f"hurst must be a parameter's name or lie inside (0, 1), which {quoted(text)} does not."
            )
    parameters = tuple(narrowed(p, 0.0, 1.0) if p.name in given.values() else p for p in spec.parameters)
    for parameter in parameters:
        if parameter.name in given.values() and parameter.start in (0, 1):
            raise ModelError(f"The start of the Hurst index {parameter.name} must lie inside (0, 1).")
    return replace(spec, parameters=parameters, hurst=tuple((n, given.get(n, "0.5")) for n in spec.noises))
