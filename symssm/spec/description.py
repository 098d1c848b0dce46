"""One plain description for every model, however it was declared.

Expressions are text in the grammar of model files, so a description can be hashed, saved and
pickled without sympy.
"""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal

from symssm.spec.grammar import letters

Loadings = tuple[tuple[str, str], ...]  # (a noise's name, its coefficient)

# Each law's arguments as users write them, and the fields of an Output that hold them.
LAWS = {
    "Normal": {"mean": "mean", "sd": "scale"},
    "LogNormal": {"mean of the log": "mean", "sd of the log": "scale"},
    "StudentT": {"df": "shape", "location": "mean", "scale": "scale"},
    "Poisson": {"mean": "mean"},
    "NegativeBinomial": {"mean": "mean", "shape": "shape"},
    "Binomial": {"trials": "shape", "p": "mean"},
    "Bernoulli": {"p": "mean"},
}


EFFECT_LAWS = ("Normal", "LogNormal")


def _later(default: Any, keyed: bool = True) -> Any:
    """A field that a stored model, and if `keyed` the key, holds only where it is not at its default."""
    return field(default=default, repr=False, metadata={"keyed": keyed})


def unused_fields(part: Any) -> list[str]:
    """Of a Spec or a part of one: the fields that a stored model leaves out."""
    return [f.name for f in fields(part) if f.metadata and getattr(part, f.name) == f.default]


@dataclass(frozen=True)
class Parameter:
    name: str
    min: float = -math.inf
    max: float = math.inf
    start: float | None = None
    value: float | None = None  # set when the model itself fixes it
    by: str = _later("")  # the column whose labels each have a value of their own
    labels: tuple[str, ...] = _later(())  # those labels, once the data are known

    @property
    def members(self) -> tuple["Parameter", ...]:
        """Itself, or a parameter such as a[north] for each label."""
        return tuple(replace(self, name=f"{self.name}[{x}]", by="", labels=()) for x in self.labels) or (
            self,
        )


@dataclass(frozen=True)
class Effect:
    """A random effect, drawn once for each series. Under "LogNormal" the mean and sd are those of its log."""

    name: str
    law: str
    mean: str
    sd: str


@dataclass(frozen=True)
class State:
    """d(name) = drift * dt + the sum of coefficient * noise + the sum of coefficient * impulse."""

    name: str
    drift: str
    noise: Loadings = ()
    jumps: Loadings = _later(())

    @property
    def texts(self) -> tuple[str, ...]:
        return self.drift, *dict(self.noise).values(), *(f"({text})*{name}" for name, text in self.jumps)


@dataclass(frozen=True)
class Output:
    """name = mean + the sum of coefficient * standard normal. Without noise it is seen exactly.

    Under another law, `LAWS` says which arguments `mean`, `scale` and `shape` are.
    """

    name: str
    mean: str
    noise: Loadings = ()
    law: str = _later("Normal")
    shape: str = _later("")
    lower: str = _later("")  # the limits of censoring
    upper: str = _later("")

    @property
    def scale(self) -> str:
        """That of an error of its own."""
        return self.noise[0][1] if self.noise else "0"

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(getattr(self, name) for name in LAWS[self.law].values())

    @property
    def limits(self) -> dict[str, str]:
        return {side: text for side, text in (("lower", self.lower), ("upper", self.upper)) if text}

    @property
    def is_count(self) -> bool:
        return "scale" not in LAWS[self.law].values()

    @property
    def texts(self) -> tuple[str, ...]:
        return self.mean, *dict(self.noise).values(), *filter(None, (self.shape, self.lower, self.upper))


@dataclass(frozen=True)
class Start:
    """A state's declared law at the start. A given value is "normal" with an sd of 0."""

    state: str
    kind: Literal["normal", "diffuse", "stationary"]
    mean: str = "0"
    sd: str = "0"


@dataclass(frozen=True)
class Spec:
    family: str
    states: tuple[State, ...]
    outputs: tuple[Output, ...]
    parameters: tuple[Parameter, ...]
    starts: tuple[Start, ...] = ()
    definitions: tuple[tuple[str, str], ...] = ()  # (name, expression), each after those it uses
    inputs: tuple[str, ...] = ()  # ends with "t" if the equations use the time
    hold: Literal["step", "linear"] = "step"
    hurst: tuple[tuple[str, str], ...] = ()  # (noise, a number or a parameter)
    epsilon: str = "1"  # multiplies every noise, fractional family
    ito: bool = True  # the noises named dW are read as Ito; those named dB are always geometric
    impulses: tuple[str, ...] = _later(())  # the inputs that act at their row's time
    flicker: tuple[str, ...] = _later(())  # the noises whose rate has the spectrum 1/|omega|
    effects: tuple[Effect, ...] = _later(())  # each after those that its law uses
    # These are no part of the key, as no generated code depends on them.
    implicit: bool = field(default=False, repr=False)  # a file without a [parameters] table
    start_time: float | Literal["first"] | None = field(default=None, repr=False)  # None: the data decide
    priors: tuple[tuple[str, str], ...] = _later((), keyed=False)  # (a name, its law)
    units: tuple[tuple[str, str], ...] = _later((), keyed=False)  # (a name, its label)

    def __hash__(self) -> int:
        return hash(self.key)  # a fit looks a model up many times, and hashing every field is slow

    @cached_property
    def free(self) -> tuple[Parameter, ...]:
        return tuple(
            each for parameter in self.parameters if parameter.value is None for each in parameter.members
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The free parameters, in the order of every array of their values."""
        return tuple(parameter.name for parameter in self.free)

    @property
    def constants(self) -> dict[str, float]:
        """The parameters that the model itself fixes."""
        return {each.name: each.value for each in self.parameters if each.value is not None}

    @property
    def uses_time(self) -> bool:
        """Whether it matters where t = 0 is."""
        return "t" in self.inputs or isinstance(self.start_time, float)

    @property
    def groupings(self) -> tuple[str, ...]:
        """The columns that parameters are declared `by`."""
        return tuple(dict.fromkeys(parameter.by for parameter in self.parameters if parameter.by))

    @property
    def differs_by_series(self) -> bool:
        return bool(self.effects or self.groupings)

    @cached_property
    def noises(self) -> tuple[str, ...]:
        """The states' noises, such as "dW1", in the order of the columns of every noise matrix."""
        return tuple(dict.fromkeys(name for state in self.states for name, _ in state.noise))

    @cached_property
    def errors(self) -> tuple[str, ...]:
        """The standard normals of the measurements, likewise."""
        return tuple(dict.fromkeys(name for output in self.outputs for name, _ in output.noise))

    @cached_property
    def key(self) -> str:
        """A hash of all that generated code and checks depend on, which start values are not."""
        parameters = tuple(replace(parameter, start=None) for parameter in self.parameters)
        parts: tuple[Any, ...] = (self, *self.states, *self.outputs, *parameters)
        later = [
            f"{getattr(part, 'name', '')}.{f.name}={getattr(part, f.name)!r}"
            for part in parts
            for f in fields(part)
            if f.metadata.get("keyed") and f.name not in unused_fields(part)
        ]
        text = "".join([repr(replace(self, parameters=parameters)), *later])
        return hashlib.sha256(text.encode()).hexdigest()[:20]

    def expressions(self) -> Iterator[tuple[str, str]]:
        """Every expression, after the name of what it belongs to."""
        for state in self.states:
            yield from ((state.name, text) for text in state.texts)
        for output in self.outputs:
            yield from ((output.name, text) for text in output.texts)
        for start in self.starts:
            yield from ((f"{start.state}(0)", text) for text in (start.mean, start.sd))
        for effect in self.effects:
            yield from ((effect.name, text) for text in (effect.mean, effect.sd))
        yield from self.definitions
        yield from (("hurst", text) for _, text in self.hurst)
        yield "epsilon", self.epsilon

    def spelling(self, name: str) -> str:
        """The declared spelling of a parameter's name: the micro sign and the Greek mu are one letter."""
        declared = {letters(each.name): each.name for each in self.parameters}
        return declared.get(letters(name), name)
