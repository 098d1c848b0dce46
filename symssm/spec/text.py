"""A model as readable lines."""

from collections.abc import Iterable

from symssm.spec.description import Output, Spec, Start, State
from symssm.spec.grammar import parse
from symssm.spec.tree import ZERO, Node, product, total


def equations(spec: Spec) -> list[str]:
    """Every line, in the grammar of model files."""
    measured = [output for output in spec.outputs if output != Output(output.name, output.name)]
    separate = sum(len(output.noise) for output in measured) == len(spec.errors)
    return [
        *(_state(state, spec.epsilon) for state in spec.states),
        *(_measurement(output, separate) for output in measured),
        *map(_start, spec.starts),
        *(f"{each.name} ~ {each.law}({each.mean}, {each.sd})" for each in spec.effects),
        *(f"{name} = {text}" for name, text in spec.definitions),
    ]


def _terms(pairs: Iterable[tuple[str, str]], scale: str = "1") -> list[Node]:
    return [product([parse(scale), parse(text), Node("name", name)]) for name, text in pairs if text != "0"]


def _state(state: State, epsilon: str) -> str:
    right = total(_terms([("dt", state.drift)]) + _terms(state.noise, epsilon) + _terms(state.jumps))
    return f"d{state.name} = {'0*dt' if right == ZERO else right}"


def _measurement(output: Output, separate: bool) -> str:
    if separate and len(output.noise) <= 1:
        law = f"{output.law}({', '.join(output.arguments)})"
        limits = "".join(f", {side}={text}" for side, text in output.limits.items())
        return f"{output.name} ~ " + (f"Censored({law}{limits})" if limits else law)
    errors = ", ".join(name for name, _ in output.noise)
    note = f"  # standard normal: {errors}" if errors else ""
    return f"{output.name} = {total([parse(output.mean), *_terms(output.noise)])}{note}"


def _start(start: Start) -> str:
    if start.kind != "normal":
        return f"{start.state}(0) ~ {start.kind.title()}"
    law = f"= {start.mean}" if start.sd == "0" else f"~ Normal({start.mean}, {start.sd})"
    return f"{start.state}(0) {law}"
