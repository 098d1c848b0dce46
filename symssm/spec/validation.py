"""What every model must satisfy, however it was declared."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from symssm.spec import limits
from symssm.spec.description import Output, Parameter, Spec
from symssm.spec.families import with_family
from symssm.spec.grammar import checked_name, is_noise, is_reserved, letters, parse, quoted
from symssm.spec.parameters import check_parameter, narrowed
from symssm.spec.review import Review
from symssm.support.errors import ModelError, suggestion


def validated(draft: Spec, places: Mapping[str, str] | None = None, *, choose_family: bool = False) -> Spec:
    """The draft with its named expressions in order, and the time and Hurst bounds filled in.

    `places` says where "X", "y" or "X(0)" was given, for messages.
    """
    if draft.hold not in ("step", "linear"):
        raise ModelError(f'hold must be "step" or "linear", not {quoted(draft.hold)}.')
    draft = replace(draft, start_time=_start_time(draft.start_time))
    _check_sizes(draft)
    _check_names(draft)
    review = Review(draft, places or {})
    inputs = tuple(name for name in draft.inputs if name != "t") + ("t",) * ("t" in review.used)
    spec = replace(draft, definitions=review.definitions, inputs=inputs)
    _check_labels(spec)
    spec = _population(spec, review) if spec.differs_by_series else _single(spec, review, choose_family)
    for parameter in spec.parameters:
        check_parameter(parameter)
    if spec.priors:
        from symssm.spec.priors import check_priors  # with scipy.special, which most models do without

        check_priors(spec)
    return spec


def conditional(spec: Spec, places: Mapping[str, str] | None = None) -> Spec:
    """The model of one series, in its own family, with the random effects as its last parameters.

    The parameters, inputs and named expressions that only the effects' laws use are left out.
    """
    bare = replace(spec, effects=(), definitions=(), priors=(), units=())
    used = {name for _, text in bare.expressions() for name in parse(text).names()}
    for name, text in reversed(spec.definitions):
        used.update(parse(text).names() if name in used else ())
    effects = (Parameter(e.name, 0.0 if e.law == "LogNormal" else -math.inf) for e in spec.effects)
    draft = replace(
        bare,
        parameters=tuple(
            replace(each, by="", labels=()) for each in (*spec.parameters, *effects) if each.name in used
        ),
        definitions=tuple(pair for pair in spec.definitions if pair[0] in used),
        inputs=tuple(name for name in spec.inputs if name in used),
    )
    return validated(draft, places, choose_family=True)


def _population(spec: Spec, review: Review) -> Spec:
    """With the bounds and the order of outputs that its series' own family sets."""
    own = conditional(spec, review.places)
    bounds = {each.name: (each.min, each.max) for each in own.parameters}
    parameters = tuple(narrowed(p, *bounds[p.name]) if p.name in bounds else p for p in spec.parameters)
    order = [output.name for output in own.outputs]
    outputs = tuple(sorted(spec.outputs, key=lambda output: order.index(output.name)))
    return replace(spec, family="population", parameters=parameters, outputs=outputs, ito=own.ito)


def _single(draft: Spec, review: Review, choose_family: bool) -> Spec:
    spec = _with_positive_shapes(_with_hurst(with_family(draft, review, choose_family)))
    if spec.family != "fractional":
        if spec.epsilon != "1":
            raise ModelError("Only a model of the fractional family has an epsilon.")
        return replace(spec, ito=True)
    return replace(
        spec,
        outputs=tuple(Output(state.name, state.name) for state in spec.states),
        hurst=tuple((name, dict(spec.hurst).get(name, "0.5")) for name in spec.noises),
        ito=any(name.startswith("dW") for name in spec.noises),
    )


def _start_time(given: Any) -> Any:
    if given is None or given == "first":
        return given
    if isinstance(given, bool) or not isinstance(given, int | float) or not abs(given) < 1e300:
        raise ModelError(
            f'start_time must be a number or "first", not {quoted(given)}. For a start at a date, write '
            "start_time = 0 and give that date in origin=."
        )
    return float(given)


def _check_sizes(spec: Spec) -> None:
    if not (spec.states or spec.outputs):
        raise ModelError(
            "The model has no state and no measurement. A state's equation has dt or a noise, as in "
            "dX = -a*X*dt + b*dW, and a measurement is like y ~ Normal(mean, sd)."
        )
    if not spec.outputs:
        raise ModelError("Nothing is observed. List a state in `observed`, or add a line y ~ Normal(X, s).")
    limits.require_at_most(len(spec.states), limits.STATES, "states")
    limits.require_at_most(len(spec.outputs), limits.OUTPUTS, "outputs")
    limits.require_at_most(len(spec.noises), limits.NOISES, "noises")
    limits.require_at_most(len(spec.errors), limits.NOISES, "measurement errors")
    limits.require_at_most(len(spec.inputs), limits.INPUTS, "inputs")
    limits.require_at_most(len(spec.parameters), limits.PARAMETERS, "parameters")
    limits.require_at_most(len(spec.definitions), limits.DEFINITIONS, "named expressions")
    limits.require_at_most(sum(len(text) for _, text in spec.expressions()), limits.CHARACTERS, "characters")


def _check_names(spec: Spec) -> None:
    seen_exactly = {output.name for output in spec.outputs if output == Output(output.name, output.name)}
    roles = {
        "a state": [state.name for state in spec.states],
        "a named expression": [name for name, _ in spec.definitions],
        "a measurement": [output.name for output in spec.outputs if output.name not in seen_exactly],
        "an input": [name for name in spec.inputs if name != "t"],
        "a parameter": [parameter.name for parameter in spec.parameters],
        "a random effect": [effect.name for effect in spec.effects],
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
    jumping = {name for state in spec.states for name, _ in state.jumps}
    for name in jumping.symmetric_difference(spec.impulses) | (jumping - {*roles["an input"]}):
        raise ModelError(f"The impulse {name} must be a factor in a state's equation: dX = ... + F*{name}.")
    for name in spec.errors:
        checked_name(name)
    for name in spec.noises:
        if not is_noise(checked_name(name)):
            raise ModelError(f"{name} is not the name of a noise, such as dW, dW1 or dB_x.")
        if name[1:] in roles["a state"]:
            raise ModelError(f"{name} is both a noise and the change of the state {name[1:]}. Rename one.")


def _check_labels(spec: Spec) -> None:
    parts: tuple[Any, ...] = (*spec.states, *spec.outputs, *spec.parameters, *spec.effects)
    names = ["t", *spec.inputs, *dict(spec.definitions), *(part.name for part in parts)]
    for name, label in spec.units:
        if name not in names:
            raise ModelError(f"[units] has {name}, which is no name of the model. {suggestion(name, names)}")
        if len(label) > limits.NAME_LENGTH or not label.isprintable():
            raise ModelError(
                f"The unit of {name} must be one line of {limits.NAME_LENGTH} characters or less."
            )


def _with_positive_shapes(spec: Spec) -> Spec:
    """A df or a shape may run off to infinity, and only its bound lets a profile find the way back."""
    shapes = {output.shape for output in spec.outputs}
    parameters = (narrowed(p, 0.0, math.inf) if p.name in shapes else p for p in spec.parameters)
    return replace(spec, parameters=tuple(parameters))


def _with_hurst(spec: Spec) -> Spec:
    """With each Hurst index checked and bounded, in the order of the noises."""
    given = dict(spec.hurst)
    rough = [name for name in spec.noises if name.startswith("dB")]
    for name in (name for name in spec.flicker if name not in rough):
        hint = suggestion(name, rough) if rough else "Write dB in place of dW."
        raise ModelError(f"flicker lists {name}, which is not one of the model's noises dB. {hint}")
    fractional = [name for name in rough if name not in spec.flicker]
    if given and not fractional and spec.flicker:
        raise ModelError("hurst is given, but flicker noise has no Hurst index. Remove it.")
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
    return replace(spec, parameters=parameters, hurst=tuple((n, given[n]) for n in fractional))
