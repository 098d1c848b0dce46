"""What a declared start implies about the first row of each series."""

import numpy as np

from symssm.data.dataset import Dataset
from symssm.families.linear.system import System
from symssm.likelihood import no_maximum, spike_variance
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError, ModelError


class Opening:
    """The start gives `known` outputs exactly, and can fit `fragile` ones exactly as their noise vanishes."""

    def __init__(self, system: System, data: Dataset) -> None:
        self.system, self.data, spec = system, data, system.spec
        self.known = np.zeros(len(spec.outputs), dtype=bool)
        self.fragile: list[int] = []
        sees = system.module.SEES[:, : system.size] != 0
        if not (spec.starts and (declared := ~(sees & (system.kinds != "normal")).any(axis=1)).any()):
            return
        lower, upper = np.array([(each.min, each.max) for each in spec.free]).reshape(-1, 2).T
        free = np.array([name not in system.fixed for name in spec.names], dtype=bool)
        fixed = np.array([system.fixed.get(name, 0.0) for name in spec.names])
        anywhere = np.where(free, system.anywhere, fixed)
        self.rows = _first_rows(data)
        means, slopes, variance = self._law(anywhere)
        # At arbitrary parameters, a function of a large input may overflow.
        means, slopes = (np.nan_to_num(each, posinf=0, neginf=0) for each in (means, slopes))
        least = self._law(np.where(free, np.clip(1e-30 * anywhere, lower, upper), fixed))[2]
        firsts = data.values[self.rows]
        declared &= ~np.isnan(firsts).all(axis=0)
        self.known, vanishing = declared & (variance[:, 0] == 0), declared & (least <= 1e-20 * variance)[:, 0]
        misses = np.zeros(firsts.shape)
        for output in np.flatnonzero(vanishing).tolist():
            seen = firsts[:, output] == firsts[:, output]
            errors, moves = (firsts[:, output] - means[:, output])[seen], slopes[seen, output][:, free]
            misses[seen, output] = abs(errors - moves @ np.linalg.lstsq(moves, errors)[0])
            missed = misses[:, output].max() / (np.nanmax(abs(data.values[:, output])) or 1.0)
            if self.known[output] and missed > 1e-6:
                raise DataError(
                    self._contradiction(output, int(misses[:, output].argmax()), means, moves.any())
                )
            if self.known[output] and moves.any():
                raise ModelError(self._no_maximum(output))
            misses[:, output] *= missed > 1e-12
        # Any row that the model cannot fit exactly keeps the noise from 0, unless other noise reaches it.
        noisy = system.coefficients(anywhere, 0).diffusion[: system.size].any(axis=(1, 2, 3))
        reached = sees @ (noisy | system.module.MOVES[:, : system.size] @ noisy)
        scales = (variance[:, 1:] != 0) & free
        held = scales[(vanishing & misses.any(axis=0)) | ~reached]
        kept = (held <= scales[:, None]).all(axis=2).any(axis=1, where=held.any(axis=1))
        self.fragile = np.flatnonzero(vanishing & ~self.known & ~kept).tolist()

    def objection(self, theta: Floats) -> str | None:
        """Why a point is no estimate: it is on its way to fitting the first row exactly."""
        for output in self.fragile:
            if self._law(theta)[2][output, 0] < spike_variance(self.data.values[:, output]):
                return self._no_maximum(output)
        return None

    def warnings(self) -> list[str]:
        return [f"This is a local maximum. {self._no_maximum(output)}" for output in self.fragile]

    def _no_maximum(self, output: int) -> str:
        spec = self.system.spec
        state = spec.states[int(self.system.module.SEES[output, : self.system.size].argmax())].name
        return no_maximum(spec.outputs[output].name, state)

    def _contradiction(self, output: int, first: int, means: Floats, adjustable: bool) -> str:
        name, row = self.system.spec.outputs[output].name, int(self.rows[first])
        if adjustable:
            return (
                f"The model gives the first value of {name} with no noise, but no parameters match it in "
                f"every series: see {self.data.place(row)}. Give the start an sd, or declare it ~ Diffuse."
            )
        return (
            f"The model starts {name} at exactly {means[first, output]:g}, but the data start elsewhere: "
            f"{self.data.place(row)} has {self.data.values[row, output]:g}. Correct the start, or declare it "
            "~ Diffuse."
        )

    def _law(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """As far as the start is declared: the first rows' means and their slopes, and jets of a variance."""
        size, found = self.system.size, self.system.coefficients(theta, 1)
        inputs, which = np.unique(self.data.inputs[self.rows], axis=0, return_inverse=True)
        drive, errors = self.system.varying(theta, inputs)
        sees = found.design[:, :size, 0]
        weights = _product("osp,scp->ocp", sees, found.start_mean[:, :, 0]) + found.design[:, size:, 0]
        means = _product("ocp,rcp->rop", weights, drive[:, :, 0, 0])[which.ravel()]
        spread = np.einsum("os,stp,ot->op", sees[..., 0], found.start_cov[:, :, 0], sees[..., 0])
        return means[..., 0], means[..., 1:], spread + errors[-1, :, :, 0].diagonal().T


def _first_rows(data: Dataset) -> Integers:
    """Each series' first row, and any others at the same time."""
    return data.edges[:-1] if data.step else np.flatnonzero(data.times == data.times[data.edges[data.series]])


def _product(subscripts: str, left: Floats, right: Floats) -> Floats:
    """Of jets of order 1, along their last axis."""
    found = np.einsum(subscripts, left, right[..., :1])
    found[..., 1:] += np.einsum(subscripts, left[..., :1], right[..., 1:])
    return found
