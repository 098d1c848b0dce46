"""Paths that near a zero of the noise, and the steadiness of the correction for a coarse step."""

import numpy as np
import pytest
from fractional_models import CKLS, FOU, WELLS, model, standardised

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
    path, score = wells_path(0.15, 0.1, 500), Replicates.score
    first, others = WELLS.fit(path, dt=0.1), [WELLS.fit(path[1:], dt=0.1)]
    for shift in 1, 2:
        monkeypatch.setattr(
            Replicates,
            "score",
            lambda self, theta, rng, shift=shift: score(self, theta, rng.spawn(shift)[-1]),
        )
        others.append(WELLS.fit(path, dt=0.1))
    plain = np.sqrt(np.linalg.inv(-first.likelihood.hessian(first.maximum)).diagonal())
    assert abs((first.params - first.maximum) / plain).max() > 1.5  # so that all of the correction is made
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


def test_a_long_record_with_a_harmless_bias_needs_no_whole_replicate(monkeypatch):
    likelihood, calls = WELLS.likelihood(wells_path(0.5, 0.05, 20_000), dt=0.05), []
    monkeypatch.setattr(correction, "matched", lambda *given, **_: calls.append(given))
    optimum = likelihood.maximum({})
    assert sum(correction._possible_biases(likelihood, optimum.theta)) > 0.5
    assert likelihood.estimate(optimum).warning is None and not calls
    rough = WELLS.likelihood(wells_path(0.1, 0.02, 20_000), dt=0.02)
    rough.estimate(rough.maximum({}))
    assert calls


@pytest.mark.parametrize("jitter", [0, 1])
def test_replicates_at_uneven_times_have_the_law_of_the_model(jitter):
    """The likelihood of a linear model is exact, so its score has mean 0 and a known variance in eps."""
    times = 0.1 * np.flatnonzero(np.arange(56) % 7 < 5) + jitter * np.random.default_rng(0).uniform(
        0, 0.09, 40
    )
    data = {"t": np.r_[times, times[:20]], "X": 3 + np.sin(np.arange(60)), "id": np.arange(60) // 40}
    likelihood, theta = FOU.likelihood(data, series="id"), np.array([1.5, 3, 0.7, 0.2])
    replicates = Replicates(likelihood, theta)
    found = [replicates.at_maximum(theta, np.random.default_rng(k)).score for k in range(200)]
    assert (abs(np.mean(found, axis=0)) < 3 * np.std(found, axis=0) / np.sqrt(200)).all()
    assert np.var(found, axis=0)[2] == pytest.approx(2 * 58 / 0.7**2, rel=0.25)
