"""Twins: distant parameters that give a linear model's data the same law, as when rates in series swap.

The law is fixed by the Laplace transforms of the outputs' mean and covariance. Levenberg-Marquardt from
seeded starts looks for other parameters with the same transforms. The work is counted, never timed.
"""

import itertools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from symssm import structure
from symssm.inference.formulas import evaluated, formulas_of, log_units, slope_of
from symssm.spec.description import Spec
from symssm.spec.tree import ZERO, Node
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import listed

if TYPE_CHECKING:
    from symssm.likelihood import Likelihood

POINTS, STARTS, STEPS = 2, 16, 40  # of generic parameters; random ones from each; and from each of those
LARGEST = 120  # states times parameters: beyond it the search would take longer than compiling does
SAME_LAW = 1e-10  # the largest relative difference of the transforms
APART = 1e-2  # the least relative difference of a parameter
NAMED = 3  # the most twins that a fit lists


def generic_twins(spec: Spec, fixed: Mapping[str, float]) -> list[dict[str, Any]]:
    """The fields of each structure.Twin that parameters with nothing special about them have, as JSON."""
    if not 1 < len(spec.states) <= LARGEST / max(len(spec.names), 1):
        return []
    law, rng, found = _Law(spec, fixed), np.random.default_rng(0), {}
    draws = (law.anywhere(rng) for _ in range(200))
    for theta in itertools.islice(filter(law.is_valid, draws), POINTS):
        for twin in law.twins(theta):
            changed = np.flatnonzero(~np.isclose(twin, theta, 1e-6, 0)).tolist()
            swaps = [
                (spec.names[i], spec.names[j])
                for i, j in itertools.combinations(changed, 2)
                if np.allclose(twin[[i, j]], theta[[j, i]], 1e-6, 0)
            ]
            names = tuple(spec.names[i] for i in changed)
            if law.allows(twin) or names not in found:
                found[names] = {"changed": names, "swaps": swaps, "allowed": law.allows(twin)}
    return [found[names] for names in sorted(found, key=len)]


def twin_warnings(likelihood: "Likelihood", theta: Floats) -> list[str]:
    """The other maxima that are exactly as high, each with a bound that tells it from this one."""
    spec, found = likelihood.spec, []
    if not (kinds := structure.twins(spec, likelihood.fixed)):
        return []
    law, height = _Law(spec, likelihood.fixed), likelihood.evaluate(theta, 0).value
    for twin in filter(law.allows, law.twins(theta)):
        changed = np.flatnonzero(~np.isclose(twin, theta, 1e-6, 0)).tolist()
        expected = {spec.names[i] for i in changed} <= {name for each in kinds for name in each.changed}
        if expected and abs(likelihood.evaluate(twin, 0).value - height) < 1e-3:
            gaps = abs(twin - theta)[changed] / (abs(twin) + abs(theta))[changed]
            i = changed[gaps.round(6).argmax()]
            keeps, drops = ("min", "max") if theta[i] > twin[i] else ("max", "min")
            middle = _between(theta[i], twin[i])
            values = listed(f"{spec.names[j]} = {twin[j]:.4g}" for j in changed)
            found.append(
                f"A twin maximum is exactly as high, at {values}, and no data can tell the two apart. "
                f"Bound {spec.names[i]} with {keeps} = {middle} to keep these estimates, or with "
                f"{drops} = {middle} for the twin."
            )
    return sorted(found, key=len)[:NAMED]


def _between(first: float, second: float) -> str:
    """A short number between two others."""
    middle = math.copysign(math.sqrt(first * second), first) if first * second > 0 else 0.0
    texts = (f"{middle:.{digits}g}" for digits in range(2, 17))
    return next((text for text in texts if abs(float(text) - middle) < abs(first - second) / 20), "0")


class _Law:
    """Works on stacks of parameters, with one set in each row."""

    def __init__(self, spec: Spec, fixed: Mapping[str, float]) -> None:
        self.spec, self.fixed, self.formulas = spec, fixed, formulas_of(spec)
        self.verdict, kinds = structure.verdict(spec, fixed), np.array(structure.start_kinds(spec, fixed))
        self.diffuse, self.stationary = kinds == "diffuse", kinds == "stationary"
        self.settled = np.flatnonzero(structure.fact(spec, fixed, "settled_states"))
        self.free = np.array([name not in fixed for name in spec.names], dtype=bool)
        self.lower, self.upper = np.array([(each.min, each.max) for each in spec.free]).reshape(-1, 2).T
        self.states, node = [state.name for state in spec.states], self.formulas.node
        self.means = [node(each.drift) for each in spec.states] + [node(each.mean) for each in spec.outputs]
        self.slopes = [[slope_of(each, name) or ZERO for name in self.states] for each in self.means]
        self.noises = [
            [node(dict(each.noise).get(name, "0")) for name in spec.noises] for each in spec.states
        ]
        self.errors = [
            [node(dict(each.noise).get(name, "0")) for name in spec.errors] for each in spec.outputs
        ]
        self.starts = [
            (self.states.index(each.state), node(each.mean), node(each.sd)) for each in spec.starts
        ]
        self.inputs = np.random.default_rng(0).uniform(0.3, 1.5, (1 + 2 * len(spec.inputs), len(spec.inputs)))

    def anywhere(self, rng: np.random.Generator) -> Floats:
        sizes = np.exp(rng.normal(-0.3, 0.8, len(self.free)))
        theta = [_within(*each) for each in zip(sizes, self.lower, self.upper, strict=True)]
        return np.array(
            [self.fixed.get(name, value) for name, value in zip(self.spec.names, theta, strict=True)]
        )

    def allows(self, theta: Floats) -> bool:
        return bool(((self.lower <= theta) & (theta <= self.upper)).all())

    def is_valid(self, theta: Floats) -> bool:
        drift = self._matrix(self.slopes, theta[None])[0]
        block = drift[self.settled][:, self.settled]
        return bool(np.isfinite(drift).all() and (np.linalg.eigvals(block).real < 0).all())

    def twins(self, theta: Floats) -> list[Floats]:
        """Those that a fit's canonical form does not already merge with theta. Only signs bound them."""
        if self.verdict.identifiable is False or not theta[self.free].any() or not self.is_valid(theta):
            return []
        found = [self.verdict.canonical(theta)]
        with np.errstate(all="ignore"):
            for twin in map(self.verdict.canonical, _Solver(self, theta).solutions()):
                if self.is_valid(twin) and not any(np.allclose(twin, each, APART, 0) for each in found):
                    found.append(twin)
        return found[1:]

    def rates(self, theta: Floats) -> Floats:
        sizes = abs(np.linalg.eigvals(self._matrix(self.slopes[: len(self.states)], theta[None])[0]))
        return sizes[sizes > 1e-9 * sizes.max()] if sizes.any() else np.ones(1)

    def transforms(self, thetas: Floats, points: Any) -> tuple[Any, ...]:
        """The effects of the diffuse start, the mean, the covariance, the inputs' effects, and the errors.

        All but the last have a row for each output at each of the points.
        """
        size, slopes = len(self.states), self._matrix(self.slopes, thetas)
        drift, design, noise = slopes[:, :size], slopes[:, size:], _square(self._matrix(self.noises, thetas))
        column = [[each] for each in self.means]
        pushes = np.concatenate(
            [self._matrix(column, thetas, row) for row in range(len(self.inputs))], axis=2
        )
        mean, covariance = self._start(thetas, drift, noise, pushes[:, :size, :1])
        resolvents = _solved(points[:, None, None] * np.eye(size) - drift[:, None], np.eye(size))
        seen = (design[:, None] @ resolvents).reshape(len(thetas), -1, size)
        s = points.repeat(design.shape[1])[:, None]
        effects = seen @ pushes[:, :size] + np.tile(pushes[:, size:], (1, len(points), 1))
        seen, across = s * seen, (s * seen).swapaxes(1, 2)
        return (
            seen[:, :, self.diffuse],
            seen @ mean + effects[:, :, :1],
            seen @ covariance @ across + seen @ noise @ across / (s + s.T),
            effects[:, :, 1:] - effects[:, :, :1],
            np.concatenate(
                [_square(self._matrix(self.errors, thetas, row)) for row in range(len(self.inputs))], 2
            ),
        )

    def _start(self, thetas: Floats, drift: Floats, noise: Floats, push: Floats) -> tuple[Floats, Floats]:
        mean, loading = np.zeros(push.shape), np.zeros(drift.shape)
        for i, centre, spread in self.starts:
            zero = {f"{name}(0)": 0.0 for name in self.states}
            units = [zero | {name: 1.0} for name in zero]
            own, *moved = (self._matrix([[centre]], thetas, more=each) for each in [zero, *units])
            weights = np.concatenate(moved, axis=2) - own
            mean[:, [i]], loading[:, [i]] = own + weights @ mean, weights @ loading
            loading[:, i, i] = self._matrix([[spread]], thetas)[:, 0, 0]
        covariance, inner, count = _square(loading), self.settled, len(self.settled)
        if count:
            block, eye, kept = drift[:, inner][:, :, inner], np.eye(count)[None], self.stationary[inner]
            sources = noise[:, inner][:, :, inner].reshape(len(thetas), -1, 1)
            rest = -_solved(np.kron(block, eye) + np.kron(eye, block), sources).reshape(block.shape)
            covariance[:, inner[kept, None], inner[kept]] = rest[:, kept][:, :, kept]
            mean[:, inner[kept]] = -_solved(block, push[:, inner])[:, kept]
        return mean, covariance

    def _matrix(self, nodes: list[list[Node]], thetas: Floats, row: int = 0, more: Any = ()) -> Floats:
        columns = dict(zip(self.spec.inputs, self.inputs[row], strict=True)) | dict.fromkeys(self.states, 0.0)
        values, found = (
            self.formulas.values(thetas.T, columns | dict(more)),
            np.zeros((len(thetas), len(nodes), len(nodes[0]))),
        )
        with np.errstate(all="ignore"):
            for i, j in np.ndindex(found.shape[1:]):
                if nodes[i][j] != ZERO:
                    found[:, i, j] = evaluated(nodes[i][j], values)
        return found


class _Solver:
    """Moves a parameter by factors, or by sums if it may have either sign."""

    def __init__(self, law: _Law, theta: Floats) -> None:
        self.law, self.theta, rates = law, theta, law.rates(theta)
        self.moving: Flags = law.free & (theta != 0)
        self.logs = log_units(law.spec)
        count = 2 * len(law.states) + 1
        self.points = np.geomspace(rates.min() / 2, 2 * rates.max(), count) * np.exp(
            1j * (-1) ** np.arange(count)
        )
        _, mean, covariance, effects, errors = (
            abs(each[0]) for each in law.transforms(theta[None], self.points)
        )

        def largest(table: Floats) -> Floats:
            """Over the points, for each output and column."""
            most = table.reshape(count, len(errors), -1).max(axis=0)
            return np.tile(np.where(most > 0, most, np.inf), (count, 1))

        self.spreads, self.levels = np.sqrt(largest(covariance.diagonal())), largest(mean)
        self.rows = np.where(np.isfinite(sizes := np.minimum(self.spreads, self.levels)), sizes, 1.0)
        self.gains = largest(effects.max(axis=1, keepdims=True, initial=0))
        self.errors = np.where(errors > 0, errors, np.inf)
        self.target = self._measured(theta[None])

    def starts(self) -> tuple[Floats, Floats]:
        """Moves and signs: those that exchange two of the drift's parameters, and then random ones."""
        law, rng, rates = self.law, np.random.default_rng(0), self.law.rates(self.theta)
        own, logs = self.theta[self.moving], self.logs[self.moving]
        places, eye = np.where(logs > 0, own / logs, np.log(abs(own))), np.eye(len(own))
        used = {name for row in law.slopes[: len(law.states)] for each in row for name in each.names()}
        pairs = itertools.combinations(np.flatnonzero(np.isin(law.spec.names, [*used])[self.moving]), 2)
        swaps = [(places[j] - places[i]) * (eye[i] - eye[j]) for i, j in itertools.islice(pairs, STARTS)]
        spread = np.linspace(0.3, 1, STARTS)[:, None] * (1 + math.log(rates.max() / rates.min()) / 2)
        either = ((law.lower < 0) & (law.upper > 0))[self.moving] & (logs == 0)
        at = np.vstack([*swaps, spread * rng.standard_normal((STARTS, len(own)))])
        flips = either & (rng.random(at.shape) < 1 / (1 + either.sum()))
        flips[: len(swaps)] = False
        return at, np.where(flips, -1.0, 1.0)

    def solutions(self) -> list[Floats]:
        at, signs = self.starts()
        misses, damping, found, size = self._misses(at, signs), np.full(len(at), 0.1), [], at.shape[1]
        for _ in range(STEPS):
            losses = (misses**2).sum(axis=1)
            found += list(self._thetas(at, signs)[losses < SAME_LAW**2])
            home = (abs(at).max(axis=1, initial=0) < APART) & (signs > 0).all(axis=1)
            going = (
                (losses >= SAME_LAW**2)
                & (losses < np.inf)
                & ~home
                & (damping < 1e4)
                & (abs(at) < 40).all(axis=1)
            )
            if not going.any():
                break
            at, signs, misses, damping, losses = (
                each[going] for each in (at, signs, misses, damping, losses)
            )
            nudged = self._misses(
                (at[:, None] + 1e-7 * np.eye(size)).reshape(-1, size), signs.repeat(size, 0)
            )
            slopes = np.nan_to_num(nudged.reshape(len(at), size, -1) - misses[:, None]) / 1e-7
            normal = _square(slopes) + (damping * losses)[:, None, None] * np.eye(size)
            trial = at - _solved(normal, slopes @ misses[:, :, None])[:, :, 0].clip(-2, 2)
            better = ((tried := self._misses(trial, signs)) ** 2).sum(axis=1) < losses
            at[better], misses[better] = trial[better], tried[better]
            damping *= np.where(better, 0.3, 10)
        return found

    def _thetas(self, at: Floats, signs: Floats) -> Floats:
        thetas, own, logs = np.tile(self.theta, (len(at), 1)), self.theta[self.moving], self.logs[self.moving]
        thetas[:, self.moving] = np.where(logs > 0, own + logs * at, own * signs * np.exp(at))
        return thetas

    def _misses(self, at: Floats, signs: Floats) -> Floats:
        """Far off, a miss counts by its logarithm."""
        return np.arcsinh(self._measured(self._thetas(at, signs))) - np.arcsinh(self.target)

    def _measured(self, thetas: Floats) -> Floats:
        """Numbers of a moderate size that fix the law, less what a diffuse start could explain."""
        flat, mean, covariance, effects, errors = self.law.transforms(thetas, self.points)
        basis = np.linalg.qr(np.nan_to_num(flat / self.rows))[0] if flat.size else flat
        free = basis @ basis.conj().swapaxes(1, 2)
        rest = (np.eye(len(self.rows)) - free) * self.rows / self.rows.T
        parts = [
            free[:, :, : len(self.rows) * bool(flat.size)],
            rest @ mean / self.levels,
            rest @ covariance @ rest.swapaxes(1, 2) / self.spreads / self.spreads.T,
            effects / self.gains,
            errors / self.errors,
        ]
        return 10 * np.concatenate(
            [each.reshape(len(thetas), -1) for each in parts], axis=1, dtype=complex
        ).view(float)


def _within(size: float, lower: float, upper: float) -> float:
    if lower < size < upper:
        return size
    if upper - lower < math.inf:
        return lower + (upper - lower) * size / (1 + size)
    return lower * (1 + size) if upper == math.inf else upper - (abs(upper) or 1) * size


def _square(stack: Floats) -> Floats:
    return stack @ stack.swapaxes(1, 2)


def _solved(matrices: Any, right: Any) -> Any:
    """NaN for a matrix that is singular or not finite, where numpy would give up on the whole stack."""
    try:
        return np.linalg.solve(matrices, right)
    except np.linalg.LinAlgError:
        sound = (abs(np.linalg.slogdet(matrices)[1]) < np.inf)[..., None, None]
        return np.where(
            sound, np.linalg.solve(np.where(sound, matrices, np.eye(matrices.shape[-1])), right), np.nan
        )
