"""The likelihood of a square-root diffusion, from its exact transitions."""

import numpy as np

from symssm.families.fractional.coefficients import Coefficients
from symssm.families.fractional.derivatives import NONE, Derivatives, in_parameters
from symssm.families.fractional.jets import logarithm
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.families.fractional.square_root import SquareRoot, square_root_law
from symssm.support.arrays import Floats

_CHUNK = 8192  # steps at a time, so that their arrays stay in cache


class SquareRootLikelihood(FractionalLikelihood):
    def innovations(self, theta: Floats) -> Floats:
        steps, law = self.steps, square_root_law(self.spec, theta)
        assert law
        with np.errstate(all="ignore"):
            return law.normal_scores(steps.before[:, 0], steps.after[:, 0], steps.lengths)[None]

    def terms(self, theta: Floats) -> Floats:
        law = square_root_law(self.spec, theta)
        assert law
        return self._log_densities(law)[0] + np.log(2 * np.pi) / 2

    def _value(self, at: Coefficients) -> float:
        law = square_root_law(self.spec, at.theta)
        return float(self._log_densities(law)[0].sum()) if law else -np.inf

    def _derivatives(self, at: Coefficients) -> Derivatives:
        if not (law := square_root_law(self.spec, at.theta)):
            return NONE
        logs, slopes, hessian = self._log_densities(law)
        total, information = np.zeros((2, at.size, at.size))
        total[0, 0], total[0, -3:], total[-3:, -3:] = logs.sum(), slopes.sum(axis=1), hessian
        information[-3:, -3:] = slopes @ slopes.T
        inflow, rate, variance = (entry.mean(at.size) for entry in at.at("square_root"))
        return in_parameters(
            total, information, np.array([_ratio(inflow, variance), rate, logarithm(variance)])
        )

    def _log_densities(self, law: SquareRoot) -> tuple[Floats, Floats, Floats]:
        steps, found = self.steps, []
        for start in range(0, len(steps), _CHUNK):
            span = slice(start, start + _CHUNK)
            lengths = steps.lengths[span] if isinstance(steps.lengths, np.ndarray) else steps.lengths
            found.append(law.log_densities(steps.before[span, 0], steps.after[span, 0], lengths))
        logs, slopes, hessians = zip(*found, strict=True)
        return np.concatenate(logs), np.hstack(slopes), np.sum(hessians, axis=0)


def _ratio(top: Floats, bottom: Floats) -> Floats:
    jet = (top - top[0, 0] / bottom[0, 0] * bottom) / bottom[0, 0]
    crossed = np.outer(jet[0, 1:], bottom[0, 1:]) / bottom[0, 0]
    jet[0, 0], jet[1:, 1:] = top[0, 0] / bottom[0, 0], jet[1:, 1:] - crossed - crossed.T
    return jet
