"""The conditions of the fractional theory, Assumptions 1 to 6 and the range of H, and the model's law."""

from collections.abc import Callable, Iterator

import numpy as np
import sympy

from symssm.design import Design, informative, inverse, separation
from symssm.families.fractional.algebra import fractional_system
from symssm.families.fractional.growth import bounded
from symssm.family import Values
from symssm.spec.description import Spec
from symssm.structure import Verdict
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import ModelError, listed
from symssm.symbolic.arithmetic import Budget, Deadline, Exact, Point, Undecided, generic_rank
from symssm.symbolic.condition import Condition, every, proved, refuted, sampled, undecided
from symssm.symbolic.expressions import Scope, written
from symssm.symbolic.laws import Entry, Jets, axis, blocks, entries, moved_points, weights
from symssm.symbolic.sampling import bounds_of
from symssm.symbolic.vanishing import MOST_TERMS, determinant_terms, terms

MOST_OPERATIONS = 400  # in an expression that sympy is to differentiate


class FractionalConditions:
    def __init__(self, spec: Spec, values: Values) -> None:
        system = self.system = fractional_system(spec, values)
        self.spec, self.budget = spec, Deadline()
        self.states = system.scope.states
        self.bounds = bounds_of(self.spec, system.scope.parameters + system.scope.inputs)

    def tests(self) -> dict[str, Callable[[], Condition]]:
        tests = (
            self.lipschitz,
            self.bounded_sigma,
            self.invertible,
            self.commutative,
            self.growth,
            self.hurst_range,
        )
        return {test.__name__: test for test in tests}

    def lipschitz(self) -> Condition:
        parts = []
        for state, drift in zip(self.states, self.system.drift, strict=True):
            for slope in self._slopes(drift):
                parts.append(self._bounded(slope, f"The slope of the drift of {state}"))
            parts += self._breaks(drift, f"The drift of {state}", sympy.sign)
        return every(parts, "The drift's slope in the states is bounded.")

    def bounded_sigma(self) -> Condition:
        parts = []
        for entry in dict.fromkeys(self.system.sigma.values()):
            layer, what = [entry], f"The entry {written(entry)} of sigma"
            for order in range(4):
                parts.append(every(self._bounded(each, what) for each in layer))
                if not parts[-1].holds or order == 3:
                    break
                layer = list(dict.fromkeys(slope for each in layer for slope in self._slopes(each)))
                what = f"A derivative of the entry {written(entry)} of sigma"
            parts += self._breaks(entry, f"The entry {written(entry)} of sigma", sympy.sign, sympy.Abs)
        return every(parts, "The noises' coefficients, sigma, and their first three derivatives are bounded.")

    def invertible(self) -> Condition:
        loading = self.system.epsilon * self.system.sigma
        if not loading.is_square:
            detail = f"A fit needs one noise for each state, but sigma is {loading.rows} by {loading.cols}."
            return refuted(detail, fatal=True)
        if generic_rank(loading, self.bounds | bounds_of(self.spec, self.states)) < loading.rows:
            return refuted(
                "sigma is singular everywhere, and a fit needs noise in every direction.", fatal=True
            )
        parts = [
            self._bounded(1 / f, f"The factor {written(1 / f)} of 1/det(sigma)") for f in self._determinants()
        ]
        return every(
            parts, "The determinant of sigma stays away from zero, so noise acts in every direction."
        )

    def commutative(self) -> Condition:
        sigma = self.system.sigma
        for (first, second), bracket in self.system.brackets.items():
            entries = ", ".join(map(written, bracket))
            return refuted(
                f"The Lie bracket of the columns for {first} and {second} is [{entries}], not zero. "
                "So no change of variables makes the noise additive. "
                "The model can be simulated, but not fitted.",
                fatal=True,
            )
        self.budget.spend()
        slopes = [sigma[:, j].jacobian(self.states) for j in range(sigma.cols)] if sigma.cols > 1 else []
        gaps = [
            slopes[j] * sigma[:, i] - slopes[i] * sigma[:, j] for j in range(len(slopes)) for i in range(j)
        ]
        plain = all(terms(entry) <= MOST_TERMS and entry.expand() == 0 for gap in gaps for entry in gap)
        return (proved if plain else sampled)(
            "The columns of sigma commute, so a change of variables makes the noise additive."
        )

    def growth(self) -> Condition:
        sigma = self.system.sigma
        if self.invertible().fatal:
            return undecided("It concerns the drift divided by sigma, and sigma has no inverse.")
        if sigma.rows > 3 and not sigma.is_diagonal() and sigma.free_symbols & set(self.states):
            raise Undecided("sigma is too large to invert in symbols")
        scaled = self.system.lamperti_drift if sigma.free_symbols & set(self.states) else self.system.drift
        lowest = min(self._hurst_range(index)[0] for index in self.system.hurst)
        parts = (self._bounded(entry, "The drift over sigma", lowest) for entry in scaled)
        found = every(parts, "The drift over sigma grows more slowly than the states to the power H.")
        return found if found.holds else found.adding("The estimator does not need this.")

    def hurst_range(self) -> Condition:
        parts = []
        for index in dict.fromkeys(self.system.hurst):
            low, high = self._hurst_range(index)
            if index.is_Symbol and not 1 / 3 <= low < high <= 1 / 2:
                parts.append(
                    refuted(f"The small-noise theorem needs 1/3 < {index} < 1/2, and the bounds allow more.")
                )
            elif index.is_number and not 1 / 3 < low < 1 / 2:
                parts.append(refuted(f"The Hurst index {low:g} is outside (1/3, 1/2)."))
        found = every(parts, "Every Hurst index lies in (1/3, 1/2), where the small-noise theorem is proved.")
        return found if found.holds else found.adding("Fits work for any index in (0, 1).")

    def _hurst_range(self, index: sympy.Expr) -> tuple[float, float]:
        return self.bounds[index] if index.is_Symbol else (float(index), float(index))

    def _bounded(self, expression: sympy.Expr, what: str, power: float = 0) -> Condition:
        self.budget.spend()
        return bounded(expression, self.states, self.bounds, what, power)

    def _slopes(self, expression: sympy.Expr) -> list[sympy.Expr]:
        """Derivatives in the states, away from any jump."""
        if sum(1 for _ in sympy.preorder_traversal(expression)) > MOST_OPERATIONS:
            raise Undecided("an expression is too large to differentiate in the time allowed")
        slopes = (expression.diff(state) for state in self.states if expression.has_free(state))
        return [slope.replace(sympy.DiracDelta, lambda *_: sympy.S.Zero) for slope in slopes]

    def _breaks(self, expression: sympy.Expr, what: str, *functions: type) -> list[Condition]:
        """Slopes say nothing of abs and sign where their argument is zero."""
        found = sorted(expression.atoms(*functions), key=sympy.default_sort_key)
        places = [written(each.args[0]) for each in found if each.has_free(*self.states)]
        return [sampled(f"{what} seems to break where {place} = 0.", holds=False) for place in places]

    def _determinants(self) -> Iterator[sympy.Expr]:
        """The factors of sigma's determinant that hold states."""
        for group in blocks(self.system.sigma):
            block = self.system.sigma[group, group]
            if block.free_symbols & set(self.states):
                if determinant_terms(block) > MOST_TERMS:
                    raise Undecided("sigma is too large for a determinant in symbols")
                yield block.det(method="laplace")


def design_conditions(design: Design, verdict: Verdict) -> dict[str, Condition]:
    from symssm.families.fractional.information import limit_contrast  # with numba

    def contrast(theta: Floats) -> float:
        return limit_contrast(design.spec, theta, design.theta, design.n, design.dt, design.x0, design.inputs)

    if verdict.identifiable is False:  # the information is a mean over paths, whose noise would hide that
        return dict.fromkeys(("information", "separation"), refuted("The model is not identifiable."))
    # The small-noise theory is about the free parameters that are in no noise.
    system = fractional_system(design.spec)
    noise = system.sigma.free_symbols.union(*(each.free_symbols for each in (system.epsilon, *system.hurst)))
    moving = design.free & ~np.isin(design.spec.names, [symbol.name for symbol in noise])
    return {
        "information": _small_noise_information(design, moving),
        "separation": separation(design, verdict, contrast, moving, Deadline().is_spent),
    }


def _small_noise_information(design: Design, chosen: Flags) -> Condition:
    """Assumption 6, on Gamma_H, which knows only the path without noise."""
    from symssm.families.fractional.information import small_noise_information

    if not (whole := informative(design)).holds:
        return whole
    try:
        limit = small_noise_information(
            design.spec, design.theta, design.n, design.dt, design.x0, design.inputs
        )
    except ModelError as error:
        return undecided(str(error))
    variances = inverse(limit[np.ix_(chosen, chosen)]).diagonal()
    if flat := np.array(design.spec.names)[chosen][np.isnan(variances)].tolist():
        return refuted(
            f"The path without noise says nothing of {listed(flat)}, so only the noise informs the fit. "
            "Start away from rest, with x0=."
        )
    return sampled("The path without noise depends on every parameter of the drift.")


class FractionalLaw:
    """The drift and the noise's covariance as functions of the state, and the Hurst indices."""

    def __init__(self, spec: Spec, fixed: Values) -> None:
        scope = self.scope = Scope(spec, fixed)
        self.drift = scope.column([state.drift for state in spec.states])
        self.sigma = scope.loadings([state.noise for state in spec.states], spec.noises)
        self.loading = scope.expression(spec.epsilon) * self.sigma
        self.hurst = [scope.expression(text) for _, text in spec.hurst]
        self.constants = sympy.Matrix([*self.hurst, *(scope.expression(start.mean) for start in spec.starts)])
        self.entries = [
            *entries("loading", self.loading, None, "noise"),
            *entries("drift", self.drift, None, None),
            *entries("constant", self.constants, None, None),
            *(
                Entry(noise[:2], (axis("noise", i),), self.hurst[i], False)
                for i, noise in enumerate(spec.noises)
            ),
        ]

    def combinations(self) -> Iterator[sympy.Expr]:
        yield from self.loading * self.loading.T

    def slopes(self, point: Point, rng: np.random.Generator, budget: Budget, thorough: bool) -> Exact:
        jets = Jets(point, self.scope.parameters, 0, budget)
        groups = [
            [i for i, each in enumerate(self.hurst) if each == index] for index in dict.fromkeys(self.hurst)
        ]
        varying, both = self.scope.states + self.scope.inputs, self.drift.row_join(self.loading)
        rows = []
        for moved in moved_points(jets, varying, both, rng, (jets.width + 2) * (1 + thorough)):
            loading = jets.of(self.loading, moved)
            found = [jets.of(self.drift, moved), jets.of(self.constants)]
            found += [jets.square(loading[:, :, group]) for group in groups]
            flat = np.concatenate([each.reshape(jets.width, -1) for each in found], axis=1)
            rows.append(flat[1:] @ weights(rng, flat.shape[1]))
        return np.array(rows, dtype=object)
