"""Which states of a linear model have a stationary law, and so how each one starts."""

import contextlib
from typing import NamedTuple

import numpy as np
import sympy

from symssm.families.linear.algebra import LinearSystem
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import ModelError
from symssm.symbolic.arithmetic import Undecided, generic_rank
from symssm.symbolic.sampling import Bounds, Points, bounds_of, descend, eigenvalues, matrices

MARGIN = 1e-12  # of the largest rate: nearer to the axis than this, rounding decides


class Starts(NamedTuple):
    kinds: list[str]
    settled: list[bool]  # the stationary states, and all that drive them but the constant ones


def starts(system: LinearSystem) -> Starts:
    spec, drivers = system.scope.spec, driven_by(system.drift)
    unstable = unstable_states(system)
    forced = np.array([entry.has_free(*system.scope.inputs) for entry in system.forcing], dtype=bool)
    changes = system.drift.row_join(system.forcing).row_join(system.loading)
    constant = np.array([not any(row) for row in changes.tolist()], dtype=bool)
    declared = {start.state: start.kind for start in spec.starts}
    # Without noise the stationary law is a point, at which a record has no reason to begin.
    quiet = ~(drivers @ np.array([bool(state.noise) for state in spec.states]))
    loose = unstable | forced | (quiet & [state.name not in declared for state in spec.states])
    kinds = []
    for state, sources, others in zip(spec.states, drivers, ~np.eye(len(drivers), dtype=bool), strict=True):
        default = "diffuse" if (sources & loose).any() else "stationary"
        kinds.append(declared.get(state.name, default))
        if kinds[-1] == "stationary" and (lawless := sources & unstable & ~(constant & others)).any():
            source = spec.states[int(np.argmax(lawless))].name
            raise ModelError(
                f"{state.name}(0) cannot be Stationary: {source} has no stationary law for any allowed "
                f"parameters. Write {state.name}(0) ~ Diffuse, or give the start."
            )
    return Starts(list(kinds), (drivers[np.array(kinds) == "stationary"].any(axis=0) & ~constant).tolist())


def driven_by(drift: sympy.Matrix) -> Flags:
    """Entry (i, j) says that state j drives state i, directly or not. A state drives itself."""
    reach = np.eye(drift.rows, dtype=bool)
    for position in drift.todok():
        reach[position] = True
    for _ in range(drift.rows.bit_length()):
        reach = reach @ reach
    return reach


def blocks(drift: sympy.Matrix) -> list[list[int]]:
    """The groups of states that drive one another. The drift's eigenvalues are those of these blocks."""
    reach = driven_by(drift)
    groups = [np.flatnonzero(row).tolist() for row in reach & reach.T]
    return [group for state, group in enumerate(groups) if group[0] == state]


def unstable_states(system: LinearSystem) -> Flags:
    """The states whose own block is stable for no allowed parameters."""
    unstable = np.zeros(system.drift.rows, dtype=bool)
    for group in blocks(system.drift):
        block = system.drift.extract(group, group)
        used = [symbol for symbol in system.scope.parameters if symbol in block.free_symbols]
        unstable[group] = not _can_be_stable(block, bounds_of(system.scope.spec, used))
    return unstable


def growth(block: sympy.Matrix, points: Points) -> Floats:
    """The largest real part of an eigenvalue, over the largest size of one: negative when stable."""
    roots = eigenvalues(matrices(block, points))
    return np.asarray(roots.real.max(axis=-1) / np.maximum(abs(roots).max(axis=-1), 1e-300))


def _can_be_stable(block: sympy.Matrix, bounds: Bounds) -> bool:
    with contextlib.suppress(Undecided):
        if block.rows > 1 and generic_rank(block, bounds) < block.rows:  # something is conserved
            return False
    return descend(lambda points: growth(block, points), bounds, -MARGIN)[0] < -MARGIN
