"""The laws of priors, read from text such as "LogNormal(log(10), 1)", and what they may be put on."""

from __future__ import annotations

import functools
import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np
from scipy import special

from symssm.spec.dependence import Dependence, dependence
from symssm.spec.description import Spec
from symssm.spec.grammar import letters, located, parse, parse_arguments, quoted
from symssm.support.errors import ModelError, listed, suggestion

FLAT = "flat"  # in a call, it takes away the prior that the model file gives
LEAST_MASS = 1e-10  # within the bounds. Less is a slip, and would leave no digits of the mass.
_ROOT_2PI = math.sqrt(2 * math.pi)


class Law(ABC):
    """Its methods take numbers or arrays within its support."""

    positive: ClassVar[tuple[str, ...]] = ()  # the arguments that must be

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, math.inf

    @abstractmethod
    def log_density(self, x: Any) -> Any: ...

    @abstractmethod
    def slopes(self, x: Any) -> tuple[Any, Any]:
        """The first and the second derivative of `log_density`."""

    @abstractmethod
    def precision(self, x: Any) -> Any:
        """A positive stand-in for minus the second derivative: about the inverse of its variance, near x."""

    @abstractmethod
    def cdf(self, x: Any) -> Any: ...

    @abstractmethod
    def quantile(self, p: Any) -> Any: ...

    def shares(self, lower: float, upper: float) -> tuple[float, float]:
        """The probabilities below each of two bounds."""
        with np.errstate(all="ignore"):
            first, second = self.cdf(np.clip([lower, upper], *self.support)).tolist()
        return first, second


@dataclass(frozen=True)
class Normal(Law):
    mean: float
    sd: float
    positive, support = ("sd",), (-math.inf, math.inf)

    def log_density(self, x: Any) -> Any:
        return -np.square((x - self.mean) / self.sd) / 2 - math.log(self.sd * _ROOT_2PI)

    def slopes(self, x: Any) -> tuple[Any, Any]:
        return (self.mean - x) / self.sd**2, -self.precision(x)

    def precision(self, x: Any) -> Any:
        return self.sd**-2

    def cdf(self, x: Any) -> Any:
        return special.ndtr((x - self.mean) / self.sd)

    def quantile(self, p: Any) -> Any:
        return self.mean + self.sd * special.ndtri(p)


@dataclass(frozen=True)
class LogNormal(Law):
    mean_of_the_log: float
    sd_of_the_log: float
    positive = ("sd_of_the_log",)

    def log_density(self, x: Any) -> Any:
        return -np.square(self._z(x)) / 2 - np.log(x * self.sd_of_the_log * _ROOT_2PI)

    def slopes(self, x: Any) -> tuple[Any, Any]:
        pull = 1 + self._z(x) / self.sd_of_the_log
        return -pull / x, pull / x**2 - self.precision(x)

    def precision(self, x: Any) -> Any:
        return 1 / np.square(self.sd_of_the_log * x)

    def cdf(self, x: Any) -> Any:
        return special.ndtr(self._z(x))

    def quantile(self, p: Any) -> Any:
        return np.exp(self.mean_of_the_log + self.sd_of_the_log * special.ndtri(p))

    def _z(self, x: Any) -> Any:
        return (np.log(x) - self.mean_of_the_log) / self.sd_of_the_log


@dataclass(frozen=True)
class StudentT(Law):
    df: float
    location: float
    scale: float
    positive, support = ("df", "scale"), (-math.inf, math.inf)

    def log_density(self, x: Any) -> Any:
        width = self.scale * math.sqrt(self.df)
        fall = (self.df + 1) / 2 * np.log1p(np.square((x - self.location) / width))
        return -fall - special.betaln(self.df / 2, 0.5) - math.log(width)

    def slopes(self, x: Any) -> tuple[Any, Any]:
        first = (self.location - x) * self.precision(x)
        return first, 2 * first**2 / (self.df + 1) - self.precision(x)

    def precision(self, x: Any) -> Any:
        return (self.df + 1) / (self.df * self.scale**2 + np.square(x - self.location))

    def cdf(self, x: Any) -> Any:
        return special.stdtr(self.df, (x - self.location) / self.scale)

    def quantile(self, p: Any) -> Any:
        return self.location + self.scale * special.stdtrit(self.df, p)


@dataclass(frozen=True)
class Gamma(Law):
    shape: float
    rate: float
    positive = ("shape", "rate")

    def log_density(self, x: Any) -> Any:
        scaled = self.rate * x
        return special.xlogy(self.shape - 1, scaled) - scaled + math.log(self.rate) - math.lgamma(self.shape)

    def slopes(self, x: Any) -> tuple[Any, Any]:
        first, second = _power_slopes(self.shape - 1, x)
        return first - self.rate, second

    def precision(self, x: Any) -> Any:
        return np.maximum(-self.slopes(x)[1], self.rate**2 / self.shape)

    def cdf(self, x: Any) -> Any:
        return special.gammainc(self.shape, self.rate * x)

    def quantile(self, p: Any) -> Any:
        return special.gammaincinv(self.shape, p) / self.rate


@dataclass(frozen=True)
class Exponential(Gamma):
    shape: ClassVar[float] = 1.0  # type: ignore[misc]


@dataclass(frozen=True)
class Beta(Law):
    a: float
    b: float
    positive, support = ("a", "b"), (0.0, 1.0)

    def log_density(self, x: Any) -> Any:
        return special.xlogy(self.a - 1, x) + special.xlog1py(self.b - 1, -x) - special.betaln(self.a, self.b)

    def slopes(self, x: Any) -> tuple[Any, Any]:
        below, above = _power_slopes(self.a - 1, x), _power_slopes(self.b - 1, 1 - x)
        return below[0] - above[0], below[1] + above[1]

    def precision(self, x: Any) -> Any:
        total = self.a + self.b
        return np.maximum(-self.slopes(x)[1], total**2 * (total + 1) / (self.a * self.b))

    def cdf(self, x: Any) -> Any:
        return special.betainc(self.a, self.b, x)

    def quantile(self, p: Any) -> Any:
        return special.betaincinv(self.a, self.b, p)


@dataclass(frozen=True)
class Uniform(Law):
    lower: float
    upper: float

    @property
    def support(self) -> tuple[float, float]:
        return self.lower, self.upper

    def log_density(self, x: Any) -> Any:
        return 0 * x - math.log(self.upper - self.lower)

    def slopes(self, x: Any) -> tuple[Any, Any]:
        return 0.0, 0.0

    def precision(self, x: Any) -> Any:
        return 12 / (self.upper - self.lower) ** 2

    def cdf(self, x: Any) -> Any:
        return (x - self.lower) / (self.upper - self.lower)

    def quantile(self, p: Any) -> Any:
        return self.lower + p * (self.upper - self.lower)


@dataclass(frozen=True)
class LogUniform(Uniform):
    positive = ("lower", "upper")

    def log_density(self, x: Any) -> Any:
        return -np.log(x * self._width)

    def slopes(self, x: Any) -> tuple[Any, Any]:
        return _power_slopes(-1, x)

    def precision(self, x: Any) -> Any:
        return 12 / np.square(x * self._width)

    def cdf(self, x: Any) -> Any:
        return np.log(x / self.lower) / self._width

    def quantile(self, p: Any) -> Any:
        return self.lower * np.exp(p * self._width)

    @property
    def _width(self) -> float:
        return math.log(self.upper / self.lower)


LAWS: dict[str, Any] = {
    each.__name__: each
    for each in (Normal, LogNormal, StudentT, Gamma, Exponential, Beta, Uniform, LogUniform)
}


def _power_slopes(power: float, x: Any) -> tuple[Any, Any]:
    """Those of log(x^power), which without a power are 0 even at 0."""
    return (power / x, -power / x**2) if power else (0.0, 0.0)


@functools.lru_cache(maxsize=1024)
def law(text: str) -> Law:
    if not (match := re.fullmatch(r"\s*(\w+)\s*(\(.*)", text, re.DOTALL)):
        raise ModelError(f"{quoted(text)} is not a law, such as LogNormal(0, 1).")
    name = match[1]
    if name not in LAWS:
        half = name.lower().startswith(("half", "trunc"))
        hint = (
            "A law is cut at the parameter's bounds, so give it min = 0." if half else suggestion(name, LAWS)
        )
        raise ModelError(f"There is no law {quoted(name)} for a prior. {hint}")
    names, nodes = [each.name for each in fields(LAWS[name])], parse_arguments(match[2])
    if len(nodes) != len(names):
        raise ModelError(f"It is written {name}({', '.join(names).replace('_', ' ')}).")
    if used := [each for node in nodes for each in node.names() if each != "pi"]:
        raise ModelError(f"The arguments of a prior are numbers, so {quoted(used[0])} cannot stand there.")
    found: Law = LAWS[name](*(dependence(node, {"pi": Dependence(value=math.pi)}).value for node in nodes))
    for each in (each for each in found.positive if not 1e-150 < getattr(found, each) < 1e150):
        raise ModelError(
            f"The argument '{each.replace('_', ' ')}' of {name} must be a positive number, "
            f"not {getattr(found, each):g}."
        )
    if not found.support[0] < found.support[1]:
        raise ModelError(f"The lower end of {name} must lie below the upper end.")
    return found


def with_priors(spec: Spec, given: Any) -> Spec:
    """The model with a call's priors. They add to its own or replace them by name, and False drops all."""
    if given is None or given is False:
        return spec if given is None else replace(spec, priors=())
    if not hasattr(given, "keys"):
        raise ModelError("priors must map names to laws, as in priors={'a': 'LogNormal(0, 1)'}.")
    spellings = {letters(name): name for name in _meanings(spec)}
    merged = dict(spec.priors) | {spellings.get(letters(str(k)), str(k)): v for k, v in dict(given).items()}
    for name in merged:
        _check_name(spec, name)
    kept = tuple((name, text) for name, text in merged.items() if text is not None and str(text) != FLAT)
    check_priors(spec := replace(spec, priors=kept))
    return spec


def check_priors(spec: Spec) -> None:
    declared = {each.name: each for each in spec.free}
    for name, text in spec.priors:
        _check_name(spec, name)
        with located(f"The prior of {name}"):
            if not isinstance(text, str):
                raise ModelError(f"It must be text, such as 'LogNormal(0, 1)', not {quoted(text)}.")
            found = law(text)
            if parameter := declared.get(name) or declared.get(shared_name(name)):
                below, above = found.shares(parameter.min, parameter.max)
                if not above - below > LEAST_MASS:
                    raise ModelError(
                        f"{text.strip()} lies outside the range [{parameter.min:g}, {parameter.max:g}]."
                    )


def shared_name(name: str) -> str:
    """Of a parameter that has a value for each label: `a` for `a[north]`."""
    return name.partition("[")[0]


def _meanings(spec: Spec) -> dict[str, set[str]]:
    """The names that each parameter or named expression is made of, once it is written out."""
    found = {each.name: {each.name} for each in spec.free}
    for name, text in spec.definitions:
        parts = (found.get(each, {each}) for each in parse(text).names())
        found[name] = set().union(*parts) - {"pi", *spec.constants}
    return found


def _check_name(spec: Spec, name: str) -> None:
    meanings, free = _meanings(spec), set(spec.names)
    if any(each.by and each.name == shared_name(name) for each in spec.free):
        return  # only the data know the labels
    if name in map(shared_name, free):
        return
    if name in spec.constants or meanings.get(name) == set():
        raise ModelError(f"{name} is fixed in the model, so it can have no prior.")
    if any(effect.name == name for effect in spec.effects):
        raise ModelError(f"{name} is a random effect, so it has a law already. Give its parameters priors.")
    if name not in meanings:
        known = [each for each, parts in meanings.items() if parts and parts <= free]
        raise ModelError(
            f"There is a prior for {quoted(name)}, which is no parameter or named expression. "
            f"{suggestion(name, known)}"
        )
    if others := sorted(meanings[name] - free):
        raise ModelError(f"{name} depends on {listed(others)}, and only parameters can have a prior.")
