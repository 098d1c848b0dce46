"""A start whose law is estimated across the series of a panel.

Among many short series a diffuse start is inconsistent, as any incidental parameter is, and a stationary one
is an assumption. So the start gets a normal law of its own: a free mean and covariance, with a regression on
the first inputs and on the declared starts. Its parameters are profiled out, so that the rest of symssm sees
only the model's.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from symssm.data.dataset import Dataset
from symssm.inference.objective import INVALID, Evaluation, Optimum
from symssm.inference.optimise import optimise
from symssm.likelihood import Likelihood
from symssm.spec import limits
from symssm.spec.description import Parameter, Spec, Start
from symssm.spec.grammar import parse
from symssm.spec.review import Review
from symssm.spec.storage import to_json
from symssm.spec.tree import Node, product, total
from symssm.support.arrays import Flags, Floats

PANEL = 10  # series, beyond which the start's law can be estimated
SINGULAR = 1e-9  # an eigenvalue of the law's curvature, scaled to a unit diagonal, that the data leave flat


def is_panel(data: Dataset) -> bool:
    """Whether there are enough series to estimate a law from. If all begin at one value, none has."""
    if len(data.edges) <= PANEL:
        return False
    firsts = data.values[data.edges[:-1]]
    return not (np.fmax.reduce(firsts) == np.fmin.reduce(firsts)).any()


def with_free_start(spec: Spec, states: list[str], data: Dataset) -> Spec:
    """The model with such a law for these states. For each come a mean, its slopes, and an sd.

    A few series leave out the slopes, and a single one also the sd.
    """
    taken = {name for _, text in spec.expressions() for name in parse(text).names()}
    taken |= {owner for owner, _ in spec.expressions()}
    prefix = "start"
    while any(name.startswith(prefix) for name in taken):
        prefix += "_"
    parameters, starts, series = list(spec.parameters), list(spec.starts), len(data.edges) - 1

    def new(least: float = -np.inf) -> Node:
        parameters.append(Parameter(f"{prefix}{len(parameters) - len(spec.parameters)}", least))
        return Node("name", parameters[-1].name)

    for state in states:
        earlier = [Node("start", each.state) for each in starts if each.kind == "normal" and each.sd != "0"]
        terms = earlier + _regressors(spec, data) if series >= PANEL else []
        mean = total([new(), *(product([new(), term]) for term in terms)])
        starts.append(Start(state, "normal", str(mean), str(new(0.0)) if series > 1 else "0"))
    return replace(spec, parameters=tuple(parameters), starts=tuple(starts))


def is_estimable(plain: Spec, joint: Spec, data: Dataset) -> bool:
    """Whether a panel has enough series for the law that `with_free_start` added, and a fit room for it."""
    count = len(joint.names)
    each = (count - len(plain.names)) / (len(joint.starts) - len(plain.starts))
    fits = count <= limits.FITTED_PARAMETERS and count * len(joint.states) <= limits.FITTED_SIZE
    return fits and len(data.edges) > 2 * each


class EstimatedStart(Likelihood):
    """The highest likelihood over the start's law, or with `held` that at the law which is `anchor`ed."""

    costly_hessian = False  # every order takes Hessians of the joint likelihood

    def __init__(self, plain: Likelihood, joint: Likelihood, held: bool = False) -> None:
        """`joint` is the likelihood of the model that `with_free_start` gave."""
        super().__init__(plain.spec, plain.data, plain.fixed)
        self.joint, self.method, spec = joint, joint.method, joint.spec
        self.lower, self.upper, self.resolution = plain.lower, plain.upper, joint.resolution
        self.size, self.held, self.nobs = len(plain.spec.names), held, self.joint.nobs
        self.start_parameters = len(spec.names) - self.size
        self.starts = joint.starts | {
            each.state: "estimated" for each in spec.starts[len(plain.spec.starts) :]
        }
        self._in_law: Flags = np.arange(len(spec.names)) >= self.size

    def anchor(self, joint: Floats, curvature: Floats | None = None) -> None:
        """Every maximisation over the law begins from this point, moved along the curvature's ridge."""
        self._anchor = joint
        self._last: Optimum | None = None
        self._ridge = np.zeros((self.start_parameters, self.size))
        if curvature is not None:
            inside = self._in_law & (joint > self.joint.lower)
            across = curvature[inside, : self.size]
            self._ridge[inside[self.size :]] = -_solve(curvature[np.ix_(inside, inside)], across)

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        joint, full = self.with_start(theta)
        if order == 2 and self._last is not None and not self.held:
            found = Evaluation(self._last.value, self._last.score, self._last.curvature)
        else:
            found = joint.evaluate(full, order)
        if found.value == -np.inf or not order:
            return found if found.value > -np.inf else INVALID
        moving = self._in_law & (full > self.joint.lower) & (not self.held)
        return Evaluation(found.value, *self._profiled(found.score, found.curvature, moving), found.misfit)

    def with_start(self, theta: Floats) -> tuple[Likelihood, Floats]:
        law = self._anchor[self.size :]
        if self.held:
            return self.joint, np.append(theta, law)
        if self._last is None or not np.array_equal(self._last.theta[: self.size], theta):
            moved = law + self._ridge @ (theta - self._anchor[: self.size])
            is_sd = self.joint.lower[self.size :] == 0
            guess = np.append(theta, np.where(is_sd, np.maximum(moved, law / 2), moved))
            self._last = optimise(self.joint, guess, free=self._in_law, near=True, steps=50)
        return self.joint, self._last.theta

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return (theta[: self.size] for theta in self._restricted().guesses(known))

    def maximum(self, start: Mapping[str, float], restarts: bool = True) -> Optimum:
        """The start values may include the law's."""
        return self.adopted(self._restricted().maximum(start, restarts))

    def adopted(self, optimum: Optimum) -> Optimum:
        """A maximum of the joint likelihood as one of this."""
        self.anchor(optimum.theta, optimum.curvature)
        score, curvature = self._profiled(optimum.score, optimum.curvature, optimum.moving & self._in_law)
        theta, moving = optimum.theta[: self.size], optimum.moving[: self.size]
        return replace(optimum, theta=theta, score=score, curvature=curvature, moving=moving, ahead=None)

    def relabelled(self, optimum: Optimum, transform: Floats) -> tuple[Likelihood, Optimum]:
        _, other = super().relabelled(optimum, transform)
        if other is not optimum:  # the states have changed places or signs, and so must their law
            known = dict(zip(self.spec.names, other.theta.tolist(), strict=True))
            found = self._restricted().holding(known).maximum({})
            self.anchor(found.theta, found.curvature)
        return self, other

    def stored_start(self) -> dict[str, Any]:
        return {"model": to_json(self.joint.spec), "values": self._anchor.tolist()}

    def _restricted(self) -> Likelihood:
        joint = self.joint.holding(self.fixed)
        joint.lower = np.append(self.lower, joint.lower[self.size :])
        joint.upper = np.append(self.upper, joint.upper[self.size :])
        return joint

    def _profiled(self, score: Floats, curvature: Floats, moving: Flags) -> tuple[Floats, Floats]:
        """The derivatives in the model's parameters when the law's follow them: a Schur complement."""
        across = curvature[moving, : self.size]
        ridge = _solve(curvature[np.ix_(moving, moving)], across)
        own = curvature[: self.size, : self.size] - across.T @ ridge
        return score[: self.size] - score[moving] @ ridge, np.ascontiguousarray((own + own.T) / 2)


def from_first_reading(spec: Spec, data: Dataset) -> Dataset:
    """The law holds at the first rows, but no earlier than the panel's first reading if they are blank."""
    if (
        data.complete
        or any(data.increments)
        or spec.starts
        or set(spec.inputs) - {"t"}
        or data.lead is not None
    ):
        return data
    stamps = np.maximum(data.times, data.times[~np.isnan(data.values).all(axis=1)].min())
    if np.array_equal(stamps, data.times):
        return data
    steps = np.minimum(data.steps, np.diff(stamps, prepend=stamps[0]).clip(0))
    return replace(
        data, step=None, stamps=stamps, spacing=steps, inputs=stamps[:, None].repeat(len(spec.inputs), 1)
    )


def _regressors(spec: Spec, data: Dataset) -> list[Node]:
    """The drifts' functions of the inputs that differ between the series' first rows."""
    review, firsts = Review(spec, {}), data.inputs[data.edges[:-1]]
    varied = [name for name, column in zip(spec.inputs, firsts.T, strict=True) if np.ptp(column) > 0]
    terms = [term for state in spec.states for term in review.input_terms(parse(state.drift))]
    # A state lags behind a sinusoid, so its start needs both phases.
    partner = {"sin": "cos", "cos": "sin"}
    terms += [term._replace(text=partner[term.text]) for term in terms if term.parts and term.text in partner]
    return [term for term in dict.fromkeys(terms) if any(review.uses(term, name) for name in varied)]


def _solve(matrix: Floats, right: Floats) -> Floats:
    """By a pseudo-inverse that does not depend on units."""
    units = np.sqrt(abs(matrix.diagonal()))[:, None]
    units[units == 0] = 1.0
    return np.linalg.pinv(matrix / (units * units.T), SINGULAR, hermitian=True) @ (right / units) / units
