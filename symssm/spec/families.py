"""Which family a model's equations belong to."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from symssm.spec.dependence import Dependence, dependence
from symssm.spec.description import Output, Spec
from symssm.spec.grammar import parse, quoted
from symssm.spec.review import Review
from symssm.spec.tree import ONE, ZERO, Node, negative, product, total
from symssm.support.arrays import Floats
from symssm.support.errors import ModelError

_NUDGE, _COMMUTES = 1e-5, 1e-7  # a central difference's step, and the most that its error leaves of a bracket


def with_family(spec: Spec, review: Review, choose: bool) -> Spec:
    """The model in the family that suits it if `choose` is set, and otherwise checked against its own."""
    not_linear = next(_against_linear(spec, review), "")
    not_fractional = next(_against_fractional(spec, review), "")
    rough = [(owner, noise) for owner, noise, _ in review.noises if noise.startswith("dB")]
    family = spec.family
    invertible = len(spec.noises) == len(spec.states) and all(state.noise for state in spec.states)
    if choose and not not_linear:
        family = "fractional" if rough and invertible and not not_fractional else "linear"
    elif choose:
        suits = rough or spec.hurst or not (not_fractional or _lacks_lamperti_coordinates(spec, review))
        family = "fractional" if suits else "nonlinear"
    if family == "linear" and not_linear:
        raise ModelError(f"{not_linear}, which a linear model does not allow.")
    if family == "fractional" and not_fractional:
        if rough and not_linear:
            raise ModelError(
                f"{rough[0][1]} is a fractional noise, which needs either a linear model or every state seen "
                f"exactly. {not_fractional}. {not_linear}."
            )
        raise ModelError(f"The fractional family needs every state seen exactly. {not_fractional}.")
    if family == "fractional":
        review.require_parameters_only("epsilon", spec.epsilon, "epsilon")
    if family == "nonlinear" and (rough or sum(len(each.noise) for each in spec.outputs) > len(spec.errors)):
        raise ModelError("A nonlinear model takes Wiener noises, and measurements with an error each.")
    return replace(
        spec, family=family, outputs=_with_shared_errors(spec) if family == "linear" else spec.outputs
    )


def _against_linear(spec: Spec, review: Review) -> Iterator[str]:
    for owner, found in review.means:
        if found.nonlinear:
            yield f"{review.place(owner)}: The term {quoted(found.nonlinear)} is nonlinear in the states"
        if found.modulated:
            yield f"{review.place(owner)}: In {quoted(found.modulated)} an input multiplies a state"
    for owner, noise, found in review.noises:
        if name := found.state or found.input:
            yield f"{review.place(owner)}: The coefficient of {noise} depends on {name}"
    for owner, text, found in review.scales:
        if name := found.state or (found.input if owner.endswith("(0)") else ""):
            yield f"{review.place(owner)}: The sd {quoted(text)} depends on {name}"
    for output in spec.outputs:
        if output.law != "Normal" or output.limits:
            yield f"{review.place(output.name)}: The law of {output.name} is not normal"
    if spec.impulses or not spec.states:
        yield "The model has impulses" if spec.impulses else "The model has no state"


def _against_fractional(spec: Spec, review: Review) -> Iterator[str]:
    states = [state.name for state in spec.states]
    for output in spec.outputs:
        if output.name not in states:
            yield f"But {output.name} {'has measurement noise' if output.noise else 'is not a state'}"
    for name in states:
        if Output(name, name) not in spec.outputs:
            yield f"But {name} is hidden"
    for start in spec.starts:
        if start.kind == "stationary" or start.sd != "0":
            yield (
                f"{review.place(f'{start.state}(0)')}: Such a model is conditioned on its first level. "
                f"Remove the line, or give a value: {start.state}(0) = 1"
            )
    for owner, noise, found in review.noises:
        if found.input:
            yield f"{review.place(owner)}: Nor may the coefficient of {noise} hold the input {found.input}"
    if spec.impulses:
        yield "Nor may it have impulses"
    if spec.flicker:
        yield "Nor may it have flicker noise"


def _lacks_lamperti_coordinates(spec: Spec, review: Review) -> bool:
    """Whether the noises are too many or too few, or do not commute at some arbitrary points."""
    if len(spec.noises) != len(spec.states):
        return bool(spec.noises)
    names = [state.name for state in spec.states]
    for seed in range(3 * (len(names) > 1 and any(found.state for *_, found in review.noises))):
        draws = np.random.default_rng(seed).uniform(0.2, 0.6, len(review.known)) * 3**seed
        pairs = zip(review.known.items(), draws.tolist(), strict=True)
        point = {name: draw if each.value is None else each.value for (name, each), draw in pairs}
        with contextlib.suppress(ModelError):  # outside the domain
            sigma = _sigma(spec, point)
            up, down = ([_sigma(spec, point | {x: point[x] + h}) for x in names] for h in (_NUDGE, -_NUDGE))
            flows = np.einsum("kij,kl->ijl", np.subtract(up, down), sigma) / (2 * _NUDGE)
            sizes = abs(flows) + abs(flows.swapaxes(1, 2)) + abs(sigma[:, None] * sigma[..., None])
            if (abs(flows - flows.swapaxes(1, 2)) > _COMMUTES * sizes).any():
                return True
    return False


def _sigma(spec: Spec, point: Mapping[str, float]) -> Floats:
    known = {name: Dependence(value=value) for name, value in point.items()}
    for name, text in spec.definitions:
        known[name] = Dependence(value=dependence(parse(text), known).value)
    rows = [dict(state.noise) for state in spec.states]
    return np.array([[dependence(parse(row.get(n, "0")), known).value for n in spec.noises] for row in rows])


def _with_shared_errors(spec: Spec) -> tuple[Output, ...]:
    """A measurement within a mean is its own mean plus its error, which both outputs then share."""
    earlier: dict[str, Output] = {}
    for output in spec.outputs:
        mean = parse(output.mean)
        if used := [
            each for each in earlier.values() if each.mean != each.name and each.name in mean.names()
        ]:
            terms = defaultdict(list)
            for other in used:
                for error, text in other.noise:
                    terms[error].append(product([_slope(mean, other.name), parse(text)]))
            shared = tuple((error, str(total(parts))) for error, parts in terms.items())
            mean = _substituted(mean, {other.name: parse(other.mean) for other in used})
            output = Output(output.name, str(parse(str(mean))), shared + output.noise)
        earlier[output.name] = output
    return tuple(earlier.values())


def _slope(node: Node, name: str) -> Node:
    """Of an expression that is linear in the name."""
    carriers = [part for part in node.parts if name in part.names()]
    if not carriers:
        return ONE if node == Node("name", name) else ZERO
    if node.kind == "product":
        return product(_slope(part, name) if part is carriers[0] else part for part in node.parts)
    slope = total(_slope(part, name) for part in carriers)
    return negative(slope) if node.kind == "negative" else slope


def _substituted(node: Node, nodes: Mapping[str, Node]) -> Node:
    if node.kind == "name":
        return nodes.get(node.text, node)
    return node._replace(parts=tuple(_substituted(part, nodes) for part in node.parts))
