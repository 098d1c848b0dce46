"""The conditions of the linear theory: [A2], [A3] and [A4], and those that depend on a design."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import sympy

from symssm.design import Design, informative, separation
from symssm.families.linear.algebra import LinearSystem, linear_system
from symssm.families.linear.law import MARGIN, growth, unstable_states
from symssm.family import Values
from symssm.structure import Verdict
from symssm.support.arrays import Floats
from symssm.support.errors import ModelError, listed
from symssm.symbolic.arithmetic import Deadline, generic_rank
from symssm.symbolic.condition import Condition, every, proved, refuted, sampled, undecided, witness
from symssm.symbolic.expressions import written
from symssm.symbolic.laws import blocks
from symssm.symbolic.sampling import Points, bounds_of, descend, draw, eigenvalues, matrices
from symssm.symbolic.vanishing import (
    MOST_TERMS,
    determinant_terms,
    full_rank,
    polynomial_matrix,
    positive,
    relevant,
    sign,
    zeros,
)

FASTEST = 3.0  # rate * step, beyond which rows keep under 5% of a disturbance


class LinearConditions:
    """The model in the theory's terms: an output that only accumulates a signal is not one of the states."""

    def __init__(self, system: LinearSystem) -> None:
        self.system, self.spec, self.budget = system, system.scope.spec, Deadline()
        self.bounds = bounds_of(self.spec, system.scope.parameters + system.scope.inputs)
        self.bounds |= {each: (0.0, np.inf) for each in system.scope.inputs}  # as an sd, where it matters
        states = [state.name for state in self.spec.states]
        self.outputs = [output.name for output in self.spec.outputs]
        sums = [i for i, name in enumerate(states) if name in self.outputs and self._only_accumulates(i)]
        self.kept = [i for i in range(len(states)) if i not in sums]
        self.states = [states[i] for i in self.kept]
        self.drift, self.loading = system.drift[self.kept, self.kept], system.loading[self.kept, :]
        self.design = system.design[:, self.kept]
        self.errors = sympy.zeros(len(self.outputs), system.loading.cols).row_join(system.errors)
        for i in sums:
            row = self.outputs.index(states[i])
            self.design[row, :] = system.drift[i, self.kept]
            self.errors[row, : system.loading.cols] = system.loading[i, :]

    def tests(self) -> dict[str, Callable[[], Condition]]:
        return {
            "stable": lambda: self.stable,
            "noise": self.noise,
            "controllable": lambda: self.controllable,
            "hamiltonian": self.hamiltonian,
            "smooth": self.smooth,
        }

    @cached_property
    def stable(self) -> Condition:
        unstable = unstable_states(self.system)[self.kept]
        parts = (self._stable_block(group, unstable[group[0]]) for group in blocks(self.drift))
        return every(parts, "Every state forgets its start.")

    def noise(self) -> Condition:
        if self._data_are_singular():
            alone = len(self.outputs) == 1
            what = self.outputs[0] if alone else f"some combination of {listed(self.outputs)}"
            return refuted(f"No noise reaches {what}, so the data have no density. Add a noise.", fatal=True)
        return every(
            [
                self._own_noise(self.loading, self.states),
                self._own_noise(self.errors, self.outputs, "measurement "),
            ],
            "Every state and output has noise of its own.",
        )

    @cached_property
    def controllable(self) -> Condition:
        def wording(missed: list[int]) -> str:
            names = [self.states[i] for i in missed]
            return f"{listed(names)} cannot be seen{' separately' * (len(names) > 1)} in the outputs"

        return every(
            [full_rank(self.design, self.drift, self.bounds, wording, self.budget)],
            "The outputs reveal every state.",
        )

    def hamiltonian(self) -> Condition:
        """An eigenvalue is imaginary only if a mode of the drift is, and is unseen or without noise."""
        success = "The filter settles and forgets its start."
        if self.errors.cols == 0 or generic_rank(self.errors, self.bounds) < self.errors.rows:
            return undecided("It is not defined when an output has no noise of its own.")
        if self.stable.evidence == "proved":
            return proved(success)
        reached = full_rank(self.loading.T, self.drift.T, self.bounds, str, self.budget)
        if reached.evidence == self.controllable.evidence == "proved":
            return proved(success)
        for zeroed in self._zeroed_parameters():
            self.budget.spend()
            point = draw(self.bounds, np.random.default_rng(0), 8, decades=0.3, signed=False)
            if (self._distance_from_axis({**point, **dict.fromkeys(zeroed, 0.0)}) < 1e-7).all():
                where = f" where {' = '.join(map(str, zeroed))} = 0" if zeroed else ""
                return sampled(
                    f"It fails{where}: a mode that never decays is unseen, or has no noise.", False
                )
        return sampled(success)

    def smooth(self) -> Condition:
        system = self.system
        entries = [*system.drift, *system.forcing, *system.loading, *system.start_mean]
        entries += [*system.design, *system.offset, *system.errors, *system.start_loading]
        found = {part for entry in entries for part in entry.atoms(sympy.Pow, sympy.Function)}
        parts = (self._smooth_part(part) for part in sorted(found, key=sympy.default_sort_key))
        return every(parts, "The coefficients are smooth in the parameters.")

    def _only_accumulates(self, state: int) -> bool:
        system = self.system
        driven, drives = system.drift[state, :].todok(), system.drift[:, state].todok()
        return bool(driven) and not drives and len(system.design[:, state].todok()) == 1

    def _stable_block(self, group: list[int], unstable: bool) -> Condition:
        block, names = self.drift[group, group], listed(self.states[i] for i in group)
        bounds = relevant(self.bounds, block)
        consequence = f"{names} {'have' if len(group) > 1 else 'has'} no stationary law"
        if unstable:
            certain = not bounds or sign(block.trace(), bounds) > 0 or block.trace() == 0
            certain = certain or generic_rank(block, bounds) < block.rows
            detail = f"It fails{' everywhere' * bool(bounds)}: {consequence}."
            return refuted(detail) if certain else sampled(detail, holds=False)
        if not bounds:
            return proved()
        criteria = self._criteria(block)
        found = every(positive(each, bounds, consequence) for each in criteria) if criteria else sampled()
        if found.evidence == "sampled":
            best, point = descend(lambda points: -growth(block, points), bounds, -1e6 * MARGIN)
            if best < -1e6 * MARGIN:
                return refuted(f"It fails in part of the range, as at {witness(point)}: {consequence}.")
        return found

    def _criteria(self, block: sympy.Matrix) -> list[sympy.Expr]:
        """Expressions that are all positive exactly where the block is stable, if there are small ones."""
        if block.rows == 1:
            return [-block[0]]
        flows = all(i == j or sign(entry, self.bounds) > 0 for (i, j), entry in block.todok().items())
        most = 20 * MOST_TERMS if flows else MOST_TERMS
        if determinant_terms(block) > most or (block.rows > 4 and not flows):
            return []
        c = polynomial_matrix(block).charpoly()
        found = c[1:]  # enough for two states, and for compartments
        if block.rows > 2 and not flows:  # Routh and Hurwitz
            second = c[1] * c[2] - c[3]
            found = [c[1], c[-1], second] + ([c[3] * second - c[1] ** 2 * c[4]] if block.rows == 4 else [])
        return [each.as_expr() for each in found]

    def _data_are_singular(self) -> bool:
        """Whether the outputs' spectral density is singular, by the rank of the system at a frequency."""
        system, frequency = self.system, sympy.Dummy(real=True)
        size = system.drift.rows
        top = (frequency * sympy.eye(size) - system.drift).row_join(system.loading)
        bottom = system.design.row_join(sympy.zeros(len(self.outputs), system.loading.cols))
        whole = top.row_join(sympy.zeros(size, system.errors.cols)).col_join(bottom.row_join(system.errors))
        return generic_rank(whole, self.bounds | {frequency: (0.0, np.inf)}) < whole.rows

    def _own_noise(self, loading: sympy.Matrix, names: list[str], kind: str = "") -> Condition:
        def wording(missed: list[int]) -> str:
            whose = "have no {}noise of their own" if len(missed) > 1 else "has no {}noise of its own"
            return f"{listed(names[i] for i in missed)} {whose.format(kind)}"

        return full_rank(loading.T, sympy.zeros(loading.rows), self.bounds, wording, self.budget)

    def _zeroed_parameters(self) -> Iterator[tuple[sympy.Symbol, ...]]:
        used = relevant(self.bounds, sympy.Matrix([*self.drift, *self.loading, *self.design]))
        symbols = [symbol for symbol, (low, high) in used.items() if low < 0 < high]
        for count in range(3):
            yield from itertools.combinations(symbols[:20], count)
        yield tuple(symbols)

    def _distance_from_axis(self, points: Points) -> Floats:
        """That of the Hamiltonian's nearest eigenvalue, over the size of its largest."""
        a, b, c, e = (matrices(each, points) for each in (self.drift, self.loading, self.design, self.errors))
        with np.errstate(all="ignore"):
            gain = c.mT @ np.linalg.pinv(np.nan_to_num(e @ e.mT)) @ c
            roots = eigenvalues(np.block([[-a.mT, gain], [b @ b.mT, a]]))
        return np.asarray(abs(roots.real).min(axis=-1) / np.maximum(abs(roots).max(axis=-1), 1e-300))

    def _smooth_part(self, part: sympy.Expr) -> Condition:
        inner, consequence = part.args[0], f"{written(part)} is not smooth there"
        polynomial = part.is_Pow and part.exp.is_Integer and part.exp > 0
        if polynomial or not inner.has_free(*self.system.scope.parameters):
            return proved()
        self.budget.spend()
        if isinstance(part, sympy.Abs | sympy.sign) or (part.is_Pow and part.exp.is_Integer):
            return zeros([inner], self.bounds).condition(consequence)
        if isinstance(part, sympy.tan):
            return zeros([sympy.cos(inner)], self.bounds).condition(consequence)
        domains = {sympy.Pow: inner, sympy.log: inner, sympy.acosh: inner - 1}
        domains |= dict.fromkeys((sympy.asin, sympy.acos, sympy.atanh), 1 - inner**2)
        return positive(domains[type(part)], self.bounds, consequence) if type(part) in domains else proved()


def design_conditions(design: Design, verdict: Verdict, values: Values) -> dict[str, Condition]:
    from symssm.families.linear.limits import Contrasts  # with numba, which other checks do not need

    found = {"information": informative(design)}
    with contextlib.suppress(ModelError):  # the contrasts exist only where "quasi" applies
        contrasts = Contrasts(design.spec, design.theta)
        found["separation"] = separation(
            design, verdict, lambda theta: sum(contrasts(theta)), design.free, Deadline().is_spent
        )
    return found | resolution(design, linear_system(design.spec, values))


def resolution(design: Design, system: LinearSystem) -> dict[str, Condition]:
    """Whether the step can follow the drift's oscillations and rates."""
    roots = np.linalg.eigvals(matrices(system.drift, {}))
    nyquist, fastest = np.pi / design.dt, -roots.real.min()
    aliased = (
        refuted(
            f"An oscillation of angular frequency {w:.4g} looks like one of "
            f"{abs((w + nyquist) % (2 * nyquist) - nyquist):.4g}. Use dt under {np.pi / w:.4g}."
        )
        for w in np.sort(roots.imag[roots.imag >= nyquist])[::-1]
    )
    coarse = f"The rate {fastest:.4g} is too fast for the step, and may be bounded only from below."
    resolved = proved("The step resolves every rate.")
    if fastest * design.dt > FASTEST:
        resolved = refuted(f"{coarse} Use dt under {FASTEST / fastest:.4g}.")
    return {"aliasing": every(aliased, "No oscillation is too fast for the step."), "resolution": resolved}
