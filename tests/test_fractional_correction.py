"""Paths that near a zero of the noise, and the steadiness of the correction for a coarse step."""

import numpy as np
import pytest
from fractional_models import CKLS, WELLS, model, standardised

import symssm
from symssm.families.fractional import correction
from symssm.families.fractional.correction import Replicates
from symssm.inference.objective import Estimate

ROUGH_CKLS = model("dX = k*(m - X)*dt + s*X^g*dB")


def square_root_path(freedom, seed):
    """Exact monthly steps. Below 2 degrees of freedom the path reaches zero."""
    rng, keep, path = np.random.default_rng(seed), np.exp(-0.5 / 12), [0.05]
    scale = 0.1 / freedom * (1 - keep) / 2
    for _ in range(1000):
        path.append(scale * rng.noncentral_chisquare(freedom, path[-1] * keep / scale))
    return np.array(path), {"k": 0.5, "m": 0.05, "s": np.sqrt(0.1 / freedom), "g": 0.5}


def rough_square_root_path(scale):
    """Euler's implicit scheme for 2 sqrt(X), on a finer grid."""
    path, h = [2 * np.sqrt(0.05)], 1 / 12 / 32
    for kick in scale * symssm.fgn(32_000, 0.3, h, seed=0):
        a, b = 1 + h / 4, path[-1] + kick
        path.append((b + np.sqrt(b * b + 0.2 * a * h)) / (2 * a))
    return (np.array(path[::32]) / 2) ** 2


def wells_path(hurst, step, n):
    """Heun's scheme on a finer grid."""
    path, h = [1.0], step / 64
    for kick in (0.8 * symssm.fgn(64 * n, hurst, h, seed=0)).tolist():
        x = path[-1]
        guess = x + (x - x**3) * h + kick
        path.append(x + (x - x**3 + guess - guess**3) * h / 2 + kick)
    return np.array(path[::64])


@pytest.mark.parametrize(("unit", "method"), [(1, None), (1e4, None), (1, "trapezoid")])
def test_a_path_that_keeps_returning_to_zero_is_refused_by_its_row(unit, method):
    path = unit * square_root_path(0.5, 0)[0]
    with pytest.raises(symssm.DataError, match=rf"zero of sigma in .*index {path.argmin()}\).*g unknown"):
        CKLS.fit(path, method, dt=1 / 12)


def test_a_row_at_zero_is_named():
    path = square_root_path(8, 0)[0]
    path[70] = 0
    with pytest.raises(symssm.DataError, match=r"index 70\).*noise is zero"):
        CKLS.fit(path, dt=1 / 12)


@pytest.mark.parametrize(("freedom", "trimmed"), [(1.5, True), (4, False)])
def test_a_path_that_only_nears_zero_is_fitted(freedom, trimmed):
    path, truth = square_root_path(freedom, 1)
    fit = CKLS.fit(path, dt=1 / 12)
    assert abs(standardised(fit, truth)).max() < 2.5
    assert any("near a zero" in text for text in fit.warnings) == trimmed


def test_a_zero_at_an_unknown_place_is_refused_if_it_lies_on_the_path():
    capped = model("dX = k*(m - X)*dt + s*(c - X)^g*dW")
    fit = capped.fit(1 - square_root_path(8, 4)[0], dt=1 / 12)
    assert abs(fit.params["g"] - 0.5) < 3 * fit.stderr["g"] < 0.5
    with pytest.raises(symssm.DataError, match="zero of sigma"):
        capped.fit(1 - square_root_path(0.6, 0)[0], dt=1 / 12)


def test_large_proportional_steps_are_not_taken_for_a_zero():
    logs = np.cumsum(np.random.default_rng(0).normal(0, 0.8, 200))
    fit = CKLS.fit(np.exp(logs), dt=1, fixed={"m": 0})
    assert abs(fit.params["g"] - 1) < 3 * fit.stderr["g"] < 0.1


def test_fractional_noise_is_refused_only_near_the_zero():
    fit = ROUGH_CKLS.fit(rough_square_root_path(0.12), dt=1 / 12)
    assert abs(standardised(fit, {"k": 0.5, "m": 0.05, "s": 0.12, "g": 0.5, "H": 0.3})).max() < 3
    path = rough_square_root_path(0.4)
    with pytest.raises(symssm.DataError, match=rf"zero of sigma in .*index {path.argmin()}\)"):
        ROUGH_CKLS.fit(path, dt=1 / 12)


def test_the_correction_owes_little_to_one_row_or_to_its_random_numbers(monkeypatch):
    path, pull = wells_path(0.15, 0.1, 500), Replicates._newton_step
    first, others = WELLS.fit(path, dt=0.1), [WELLS.fit(path[1:], dt=0.1)]
    for shift in 1000, 2000:
        monkeypatch.setattr(
            Replicates, "_newton_step", lambda self, theta, i, shift=shift: pull(self, theta, i + shift)
        )
        others.append(WELLS.fit(path, dt=0.1))
    assert abs((first.params - first.maximum) / first.stderr).max() > 0.8
    moves = [(each.params - first.params) / first.stderr for each in others]
    assert np.sqrt(np.mean(np.square(moves)) / 2) < 0.1


def test_a_bias_that_begins_to_matter_makes_no_jump(monkeypatch):
    likelihood = WELLS.likelihood(wells_path(0.5, 0.01, 500), dt=0.01)
    optimum = likelihood.maximum({})
    plain = Estimate(optimum.theta, np.linalg.inv(optimum.curvature))
    errors, moves = np.sqrt(plain.covariance.diagonal()), []
    for bias in (biases := np.linspace(0, 2, 41)):
        unbiased = plain._replace(theta=optimum.theta - bias * errors)
        monkeypatch.setattr(correction, "_unbiased", lambda *_, unbiased=unbiased: unbiased)
        moves.append((optimum.theta - correction.corrected(likelihood, optimum, plain).theta)[0] / errors[0])
    assert np.diff(moves).max() < 0.08 and (biases - moves).max() < 0.501 and moves[-1] == pytest.approx(2)
