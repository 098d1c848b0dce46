"""A linear model's numbers at given parameters: its coefficients, its start and its transitions."""

import math
from collections.abc import Mapping
from functools import cached_property, lru_cache
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dgeev

from symssm import cache, structure
from symssm.families.linear.transitions import Structure, Table, tabulate, tabulate_with_start, tied
from symssm.spec.description import Spec
from symssm.spec.windows import needs_added_states
from symssm.support.arrays import Flags, Floats, Integers
from symssm.support.errors import ModelError

MARGIN = 1e-12  # of the largest rate: nearer to the axis than this, rounding decides what is stable


class Coefficients(NamedTuple):
    """Arrays of jets, as the generated `coefficients` gives them."""

    drift: Floats
    diffusion: Floats
    design: Floats
    errors: Floats
    start_mean: Floats
    start_cov: Floats

    @property
    def order(self) -> int:
        return (self.drift.shape[2] > 1) + (self.drift.shape[3] > 1)

    def table(self, step: float, longest: float | None = None) -> Table | None:
        return tabulate(self.drift, self.diffusion, step, longest)


class Centred(Coefficients):
    """Those of a model whose states have moved, so that any of them may have a constant drift."""


class System:
    def __init__(self, spec: Spec, fixed: Mapping[str, float], diffuse: tuple[str, ...] = ()) -> None:
        """The states named in `diffuse` start so, where they would have been stationary."""
        if needs_added_states(spec):
            raise ModelError("That is only for models with Wiener noise, whose outputs hold no averages.")
        self.spec, self.fixed, self.freed = spec, dict(fixed), diffuse
        kinds = np.array(structure.start_kinds(spec, fixed))
        freed = np.array([state.name in diffuse for state in spec.states])
        self.kinds = np.where(freed & (kinds == "stationary"), "diffuse", kinds)
        self.size = len(spec.states)
        self.anywhere = np.linspace(0.41, 0.67, len(spec.names))  # parameters with nothing special about them
        self.integrates = self.module.INTEGRATES
        self.integrated = self.integrates >= 0
        # Whether inputs move any state.
        self.driven = bool(self.module.MOVES[:, self.size + 1 :].any() or self.module.NUMERICAL)
        self.hidden = np.ones(self.size, dtype=bool)
        self.hidden[self.integrates[self.integrated]] = False
        self.flat = np.diag(1.0 * ((self.kinds == "diffuse") & self.hidden))
        self.diffuse = bool(self.flat.any())
        self.declared = self.kinds[self.integrates] != "diffuse"  # the start of each integrated output
        self.stationary = self.kinds == "stationary"
        drivers = self.stationary | self.module.MOVES[self.stationary, : self.size].any(axis=0)
        flags = self.module.NONZERO, drivers & structure.fact(spec, fixed, "settled_states"), self.stationary
        self.settled = np.ix_(*[np.flatnonzero(flags[1])] * 2)  # their block of a matrix
        self.structure = Structure(*(np.array(each, dtype=bool).tobytes() for each in flags))
        # The constant states that the stationary ones are given.
        self.anchors = drivers & ~flags[1] & ~self.module.MOVES.any(axis=1)

    @property
    def module(self) -> ModuleType:
        return cache.module(self.spec)

    @cached_property
    def keep(self) -> Floats:
        """The matrix that picks the states that are not integrated outputs, or one row of zeros."""
        return np.eye(self.size)[self.hidden] if self.hidden.any() else np.zeros((1, self.size))

    @cached_property
    def law(self) -> Integers:
        """The entries of the general filter's covariance and mean that belong to the kept states."""
        kept = self.keep.argmax(axis=1)
        return kept[:, None] * (self.size + 1) + [*kept, self.size]

    @cached_property
    def acting(self) -> Flags:
        """The channels that matter after the first row, unlike those that only set the start."""
        module, columns = self.module, slice(self.size + 1, self.size + 1 + self.module.CHANNELS)
        acting = module.MOVES[:, columns].any(axis=0) | module.SEES[:, columns].any(axis=0)
        acting[list(module.NUMERICAL)] = True
        return acting

    @cached_property
    def parts(self) -> Flags:
        """A row for each group of stationary states that the drift couples."""
        moves = self.module.MOVES[:, : self.size] & self.stationary & self.stationary[:, None]
        linked = np.linalg.matrix_power(moves | moves.T | np.diag(self.stationary), self.size)
        return np.unique(linked[self.stationary], axis=0)

    def coefficients(self, theta: Floats, order: int) -> Coefficients:
        return Coefficients(*self.module.coefficients(theta, order))

    def channels(self, theta: Floats, inputs: Floats) -> Floats:
        """On every row."""
        return self.module.channel_values(theta, inputs)

    def errors(self, theta: Floats, inputs: Floats) -> Floats:
        """The measurement errors' covariance on every row, or one for all rows."""
        if self.module.ERRORS_VARY:
            return self.varying(theta, inputs, 0)[1].reshape(-1, self.module.OUTPUTS, self.module.OUTPUTS)
        return self.coefficients(theta, 0).errors[None, :, :, 0, 0]

    def varying(self, theta: Floats, inputs: Floats, order: int = 1) -> tuple[Floats, Floats]:
        """Jets on every row: of a column of 1 and the channels, and of the errors' covariance."""
        errors = np.repeat(self.coefficients(theta, order).errors[None], len(inputs), axis=0)
        channels = np.zeros((len(inputs), 1 + self.module.CHANNELS, 1, *errors.shape[3:]))
        channels[:, 0, 0, 0, 0] = 1
        by_row = (np.moveaxis(jets, 0, -1) for jets in (channels[:, 1:], errors))
        self.module.varying(theta, inputs, slice(None), order, *by_row)
        return channels, errors

    def is_stable(self, theta: Floats) -> bool:
        """Whether the drift is finite, and the states that start stationary have a law."""
        drift = self.coefficients(theta, 0).drift[:, :, 0, 0]
        if not math.isfinite(drift.sum()):
            return False
        return not any(self.structure.stationary) or dgeev(drift[self.settled], 0, 0)[0].max() < 0

    def directions(self, found: Coefficients, flat: Floats) -> Floats:
        """Jets of the directions in which the start is diffuse, a column for each state that `flat` picks."""
        jets = np.zeros(found.start_cov.shape)
        jets[:, :, 0, 0] = flat
        return tied(found.drift, jets, structure=self.structure)[0] if self.tied else jets

    @cached_property
    def tied(self) -> bool:
        """Whether a stationary state is given a constant one that is diffuse."""
        return bool(self.flat[self.anchors].any())

    def equilibrium(self, found: Coefficients, states: Floats, channels: Floats) -> Floats:
        """Where the stable states would come to rest, if the others and the channels kept these values."""
        drift, size = found.drift[: self.size, :, 0, 0], self.size
        reach = np.linalg.matrix_power((drift[:, :size] != 0) | np.eye(size, dtype=bool), size)
        stable = np.zeros(size, dtype=bool)
        for block in reach & reach.T:  # the states that drive one another
            rates = np.linalg.eigvals(drift[block, :size][:, block])
            stable[block] = rates.real.max() < -MARGIN * abs(rates).max()
        pushes = drift[:, : size + 1 + len(channels)] @ np.r_[np.where(stable, 0, states), 1, channels]
        rest = states.copy()
        rest[stable] = -np.linalg.solve(drift[stable, :size][:, stable], pushes[stable])
        return rest

    def sampled(
        self, found: Coefficients, step: float, longest: float | None = None, given: Flags | None = None
    ) -> tuple[Table | None, tuple[Floats, Floats] | None]:
        """The table, and the start's mean, as weights on 1 and the channels, with its covariance.

        The start is None if a state that is not `given` needs a stationary law and has none.
        """
        known = self.structure
        if isinstance(found, Centred):
            nonzero = np.array(self.module.NONZERO, dtype=bool)
            nonzero[0, : self.size, self.size] = True
            known = known._replace(nonzero=nonzero.tobytes())
        if given is not None:
            known = known._replace(stationary=(self.stationary & ~given).tobytes())
        return tabulate_with_start(*found[:2], *found[-2:], known, step, longest) or (None, None)

    def designed(
        self, found: Coefficients, step: float, longest: float | None, given: Flags
    ) -> tuple[Table, tuple[Floats, Floats]]:
        """As `sampled`, at parameters that a user chose for a design."""
        table, start = self.sampled(found, step, longest, given)
        if table is None or not all(np.isfinite(matrix).all() for matrix in found):
            which = ", or their derivatives," * bool(found.order)
            raise ModelError(f"The model's coefficients{which} are not finite at these parameters.")
        if start is None:
            raise ModelError("The model has no stationary law to start from at these parameters. Give x0.")
        return table, start


def system_of(spec: Spec, fixed: Mapping[str, float], diffuse: tuple[str, ...] = ()) -> System:
    return _system(spec, tuple(sorted(fixed.items())), tuple(diffuse))


@lru_cache(maxsize=256)
def _system(spec: Spec, fixed: tuple[tuple[str, float], ...], diffuse: tuple[str, ...]) -> System:
    return System(spec, dict(fixed), diffuse)


class Discrete(NamedTuple):
    """x <- transition x + forcing u + N(0, noise), and y = design x + offset u + N(0, errors).

    u holds 1 and the model's functions of its inputs, and under a linear hold their slopes in time.
    They are taken at the step's start. A function of time whose effect no fixed weight gives has NaN.
    An integrated output is a state, so y is its level.
    """

    transition: pd.DataFrame
    forcing: pd.DataFrame
    noise: pd.DataFrame
    design: pd.DataFrame
    offset: pd.DataFrame
    errors: pd.DataFrame  # NaN where an input sets it


def step_law(system: System, theta: Floats, step: float) -> tuple[Floats, Floats]:
    """E and Q in x <- x + E x + noise, with the columns of E running on to 1 and the channels."""
    table = system.coefficients(theta, 0).table(step)
    if table is None:
        raise ModelError("The model's coefficients are not finite at these parameters.")
    change, noise = table.at(step)[:, : system.size, :, 0, 0]
    return change, noise[:, : system.size]


def discretize(spec: Spec, theta: Floats, step: float) -> Discrete:
    system = system_of(spec, {})
    module, size = system.module, system.size
    found, (change, noise) = system.coefficients(theta, 0), step_law(system, theta, step)
    states, outputs = [each.name for each in spec.states], [each.name for each in spec.outputs]
    known = ["1", *module.CHANNEL_NAMES]
    slopes = [f"d({name})/dt" for name in module.CHANNEL_NAMES] * module.LINEAR_HOLD
    design, errors = found.design[:, :, 0, 0], system.errors(theta, np.full((1, len(spec.inputs)), np.nan))[0]
    change[:, [size + 1 + channel for channel in module.NUMERICAL]] = np.nan
    return Discrete(
        pd.DataFrame(np.eye(size) + change[:, :size], states, states),
        pd.DataFrame(change[:, size:], states, known + slopes),
        pd.DataFrame(noise, states, states),
        pd.DataFrame(design[:, :size], outputs, states),
        pd.DataFrame(design[:, size:], outputs, known),
        pd.DataFrame(errors, outputs, outputs),
    )
