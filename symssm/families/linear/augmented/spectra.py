"""The spectrum and the Allan deviation of an output, from the law of one step with the comb in it."""

from typing import Any

import numpy as np

from symssm.families.linear.augmented.likelihood import AugmentedLikelihood
from symssm.families.linear.augmented.schedule import Schedule
from symssm.families.linear.augmented.sweep import Sweep
from symssm.families.linear.spectra import Sampled, Signal
from symssm.support.arrays import Floats


def signal(likelihood: AugmentedLikelihood, theta: Floats, output: int, accumulates: bool | None) -> Any:
    """None where the windows differ, overlap or hold inputs, so that the curves are simulated."""
    cuts, model = likelihood.cuts(theta), likelihood.model
    if model.averaged and (likelihood.system.module.CHANNELS or model.width_inputs.any() or not cuts.alike):
        return None
    return AugmentedSignal(likelihood, theta, output, accumulates)


class AugmentedSignal(Signal):
    """The response to inputs is the carrier's."""

    def __init__(
        self, likelihood: AugmentedLikelihood, theta: Floats, output: int, accumulates: bool | None
    ) -> None:
        super().__init__(likelihood.plan, theta, output, accumulates)
        self.likelihood = likelihood

    def sampled(self, step: float) -> Sampled:
        """The comb's own covariance is left out of the noise, which changes none among the other states."""
        likelihood, own = self.likelihood, self.likelihood.schedule
        blank, steps = np.zeros((4, len(own.marks.T)), dtype=bool), np.array([0, own.scales[1], step, step])
        used = ~blank & (steps > 0)[:, None]
        inputs = own.inputs[:1].repeat(5, axis=0)
        rows = Schedule(
            1.0 * blank, blank.astype(np.int8), steps, np.array([0, 4]), inputs, False, blank, used
        )
        sweep = Sweep(
            likelihood.model, likelihood.system, self.theta, self.found, likelihood.cuts(self.theta, rows)
        )
        change, noise, _ = sweep.dense(3)
        weights = np.zeros(change.shape[1])
        weights[: sweep.layout.states] = sweep.design(slice(3, 4))[0, 0, self.output, : sweep.layout.states]
        return Sampled(step, change[0], noise[0], weights, self.error, self.accumulates)

    def density(self, frequencies: Floats, step: float) -> Any:
        """At uneven times the model's curve is simulated."""
        return None

    def rate(self) -> None:
        """The drift is only a part of it."""
        return None
