"""Default fits of linear models: right in any units, honest about bounds, and clear when they cannot work."""

import numpy as np
import pandas as pd
import pytest
import sympy
from common import model as from_equations
from conftest import EXAMPLES
from scipy import optimize
from statsmodels.datasets import nile

import symssm
from symssm.families.linear.plan import Run
from symssm.inference.optimise import optimise

OU = {"a": 0.5, "b": 1.0, "s": 0.3}


@pytest.fixture(scope="module")
def path(noisy_ou):
    return noisy_ou.simulate(OU, n=800, dt=0.2, seed=0)


@pytest.fixture(scope="module")
def offset_ou():
    return symssm.loads('equations = """\ndX = a*(mu - X)*dt + b*dW\ny ~ Normal(X, s)\n"""')


def test_the_fit_is_the_maximum_with_its_curvature(noisy_ou, path):
    fit, likelihood = noisy_ou.fit(path), noisy_ou.likelihood(path)
    other = optimize.minimize(lambda x: -likelihood.loglik(x), [1, 1, 1], method="Nelder-Mead", tol=1e-9)
    assert fit.converged and fit.warnings == () and fit.at_bound == ()
    assert fit.params.to_numpy() == pytest.approx(other.x, rel=1e-4)
    assert fit.loglik == pytest.approx(likelihood.loglik(fit.params), rel=1e-12)
    assert fit.loglik == pytest.approx(-other.fun, abs=1e-6)
    assert fit.cov.to_numpy() == pytest.approx(np.linalg.inv(-likelihood.hessian(fit.params)), rel=1e-8)


@pytest.mark.parametrize("n", [800, 40_000])
@pytest.mark.parametrize(
    "value, second, offset", [(1e-8, 1, 0), (1e8, 1, 0), (1, 3.156e7, 0), (1, 1e-7, 1e7)]
)
def test_units_do_not_matter(offset_ou, n, value, second, offset):
    y = offset_ou.simulate({**OU, "mu": 0}, n=n, dt=0.2, seed=1)["y"].to_numpy()
    plain, other = offset_ou.fit(y, dt=0.2), offset_ou.fit(y * value + offset, dt=0.2 * second)
    units = pd.Series({"a": 1 / second, "mu": value, "b": value / second**0.5, "s": value})
    back = (other.params - offset * (other.params.index == "mu")) / units
    assert other.converged
    assert abs((back - plain.params) / plain.stderr).max() < 2e-3
    assert abs(other.stderr / units / plain.stderr - 1).max() < 1e-3
    assert other.loglik + (n + 1) * np.log(value) == pytest.approx(plain.loglik, abs=1e-4)


def test_an_arbitrary_sign_is_reported_positive(offset_ou, path):
    fit = offset_ou.fit(path, start={"a": 0.4, "mu": 0, "b": -1, "s": -0.2})
    assert fit.converged and (fit.params[["b", "s"]] > 0).all()


def test_a_fixed_value_stays_and_is_not_counted(noisy_ou, path):
    fit = noisy_ou.fit(path, fixed={"s": 0.6}, start={"s": 0.1})
    assert fit.params["s"] == 0.6 and fit.stderr["s"] == 0 and fit.at_bound == ()
    assert fit.aic == pytest.approx(4 - 2 * fit.loglik)
    assert noisy_ou.likelihood(path).score(fit.params)[:2] * fit.stderr[:2].to_numpy() == pytest.approx(
        0, abs=1e-3
    )


@pytest.mark.parametrize("option", ["fixed", "start"])
def test_bad_values_are_named(noisy_ou, path, option):
    with pytest.raises(symssm.ModelError, match="'ss'.*Did you mean 's'"):
        noisy_ou.fit(path, **{option: {"ss": 0.3}})
    with pytest.raises(symssm.ModelError, match="a the value -1, outside"):
        noisy_ou.fit(path, **{option: {"a": -1}})


def test_a_noise_that_is_absent_often_lands_on_its_bound(noisy_ou):
    fits = [noisy_ou.fit(noisy_ou.simulate({**OU, "s": 0}, n=500, dt=0.2, seed=seed)) for seed in range(20)]
    landed = [fit for fit in fits if fit.at_bound]
    assert all(fit.converged for fit in fits) and 5 <= len(landed) <= 15
    for fit in landed:
        assert (
            fit.at_bound == ("s",) and fit.params["s"] == 0 and "s is at its lower bound" in fit.warnings[0]
        )
        assert np.isfinite(fit.stderr[["a", "b"]]).all()


@pytest.mark.parametrize("seed", range(6))
def test_a_rate_too_fast_for_the_step_is_bounded_only_from_below(noisy_ou, seed):
    fit = noisy_ou.fit(noisy_ou.simulate({"a": 50, "b": 1, "s": 0}, n=500, dt=1, seed=seed), fixed={"s": 0})
    assert any(text.startswith("a is bounded only from below") for text in fit.warnings)


def test_a_bound_is_reached_even_where_rounding_hides_the_last_gain(hidden_ou):
    truth = {"a": 380, "b": 15, "sigma": 0}
    paths = (hidden_ou.simulate(truth, n=10**6, dt=0.01, seed=seed)["Y"].to_numpy() for seed in (0, 1, 4))
    fits = [hidden_ou.fit(y, dt=0.01, start={**truth, "sigma": 1e-3}, restarts=False) for y in paths]
    assert any(fit.at_bound for fit in fits)
    assert all(fit.at_bound == ("sigma",) or fit.params["sigma"] > 1e-4 for fit in fits)


def test_a_climb_cut_short_does_not_claim_convergence(noisy_ou, path):
    assert not optimise(noisy_ou.likelihood(path), np.array([30.0, 0.01, 5.0]), steps=2).converged


def test_summing_a_gyroscope_to_a_lower_rate_keeps_its_parameters(hidden_ou):
    truth = {"a": 0.01, "b": 1e-4, "sigma": 1e-3}
    levels = hidden_ou.simulate(truth, n=720_000, dt=0.01, seed=0)["Y"].to_numpy()
    fast = hidden_ou.fit(np.diff(levels) / 0.01, dt=0.01, values="rate")
    slow = hidden_ou.fit(np.diff(levels[::10]), dt=0.1, values="increment")
    assert (abs(fast.params - slow.params) < 2 * slow.stderr).all()
    assert (abs(fast.params - pd.Series(truth)) < 3 * fast.stderr).all()


def test_under_misfit_the_higher_of_two_maxima_wins(hidden_ou):
    """A slow drift and a fast wobble: one state can follow either, and thinned data favour the drift."""
    slow = hidden_ou.simulate({"a": 0.01, "b": 4e-3, "sigma": 0}, n=300_000, dt=0.01, seed=0)["Y"]
    fast = hidden_ou.simulate({"a": 380, "b": 15, "sigma": 0.01}, n=300_000, dt=0.01, seed=1)["Y"]
    y = (slow + fast).to_numpy()
    local = hidden_ou.fit(y, dt=0.01, start={"a": 0.01, "b": 4e-3, "sigma": 0.036}, restarts=False)
    fit = hidden_ou.fit(y, dt=0.01)
    assert local.converged and local.params["a"] < 1
    assert fit.loglik > local.loglik + 100 and fit.params["a"] > 30


@pytest.fixture(scope="module")
def random_walk():
    return symssm.loads('equations = """\ndlevel = f*dt + sqrt(q)*dW\nvolume ~ Normal(level, sqrt(r))\n"""')


def test_the_nile_gives_the_published_variances(random_walk):
    fit = random_walk.fit(nile.load().data, time="year", fixed={"f": 0})
    assert fit.params[["r", "q"]].to_numpy() == pytest.approx([15099, 1469.1], rel=1e-4)
    assert fit.nobs == 99
    assert (
        random_walk.likelihood(nile.load().data, time="year").loglik({"f": 0, "q": -1, "r": 1e4}) == -np.inf
    )


def test_a_steep_trend_costs_the_settled_path_no_digits(random_walk):
    truth = {"f": 1e-6, "q": 1e-24, "r": 1e-20}
    phase = random_walk.simulate(truth, n=50_000, dt=1, seed=0)["volume"].to_numpy()
    fit, flat = random_walk.fit(phase, dt=1), random_walk.fit(phase - 1e-6 * np.arange(50_001), dt=1)
    assert any(isinstance(part, Run) for part in fit.likelihood.plan.parts)
    assert fit.converged and fit.loglik == pytest.approx(flat.loglik, abs=1e-2)
    assert fit.stderr.to_numpy() == pytest.approx(flat.stderr.to_numpy(), rel=1e-2)
    assert random_walk.fit(np.diff(phase), dt=1, values="rate").loglik == pytest.approx(fit.loglik, abs=1e-2)


@pytest.mark.parametrize("period, origin, even", [(2.7, 0, True), (42.0, 2000, True), (13.0, 0, False)])
def test_an_unknown_period_is_found(period, origin, even):
    model = from_equations("dx = a*(m + A*cos(2*pi*t/P + f) - x)*dt + s*dW")
    truth = {"a": 0.8, "m": 10, "A": 1.5, "P": period, "f": 2.0, "s": 0.5}
    steps = np.full(1000, 0.25) if even else np.random.default_rng(0).exponential(0.25, 1000)
    frame = model.simulate(truth, times=origin + steps.cumsum(), seed=0)
    fit = model.fit(frame)
    assert fit.converged and abs(abs(fit.params["P"]) - period) < 4 * fit.stderr["P"] < period / 20
    assert fit.loglik == pytest.approx(model.fit(frame, start=truth, restarts=False).loglik, abs=1e-5)


def test_increments_are_refused_where_the_level_matters(noisy_ou, path):
    with pytest.raises(symssm.DataError, match="depends on its level"):
        noisy_ou.fit(path["y"].diff()[1:].to_numpy(), dt=0.2, values="increment")


def test_half_filled_rows_are_used(oscillator):
    truth = {"w": 2.0, "g": 0.6, "k": 1.0, "a": 0.4, "b1": 0.5, "b2": 0.7, "r1": 0.1, "r2": 0.2}
    frame, rng = oscillator.simulate(truth, n=3000, dt=0.1, seed=0), np.random.default_rng(0)
    outputs = frame[["y1", "y2"]].mask(rng.random((3001, 2)) < 0.3)
    outputs[:10] = np.nan
    fit = oscillator.fit(outputs, dt=0.1)
    assert fit.converged and fit.nobs == outputs.count().sum()
    assert fit.loglik >= oscillator.fit(outputs, dt=0.1, start=truth, restarts=False).loglik - 1e-5


def test_a_free_start_that_can_fit_the_first_row_is_named():
    model = symssm.loads('equations = """\ndX = -a*X*dt + b*dW\ny ~ Normal(X, s)\nX(0) = x0\n"""')
    noisy = model.fit(model.simulate({**OU, "x0": 3}, n=400, dt=0.2, seed=0))
    assert noisy.converged and abs(noisy.params["x0"] - 3) < 1 and "X(0) ~ Diffuse" in noisy.warnings[0]
    exact = model.simulate({**OU, "s": 0, "x0": 3}, n=400, dt=0.2, seed=2)
    for fixed in {}, {"s": 0}:
        with pytest.raises(symssm.ModelError, match=r"no maximum.*X\(0\) ~ Diffuse"):
            model.fit(exact, fixed=fixed)


def test_an_input_that_never_varies_is_named():
    model = symssm.loads('equations = "dX = (f + g*u - a*X)*dt + b*dW"\ninputs = ["u"]')
    data = model.simulate({"f": 1, "g": 2, "a": 1, "b": 1}, n=300, dt=0.2, inputs={"u": 3.0}, seed=0)
    fit = model.fit(data)
    assert "do not determine f, g" in fit.warnings[0] and "u never varies" in fit.warnings[0]
    assert fit.stderr.isna().to_dict() == {"f": True, "g": True, "a": False, "b": False}


def test_names_that_mean_something_elsewhere_are_plain_parameters():
    names = ["E", "I", "S", "N", "gamma", "beta", "lambda", "x0", "np", "θ", "µ", "drift", "theta", "math"]
    rate = " + ".join(f"{name}*exp(0.{i})" for i, name in enumerate(names))
    model = symssm.loads(f'equations = """\ndX = -({rate})*X*dt + dW\ny ~ Normal(X, 0.3)\n"""')
    theta, weights = np.linspace(0.01, 0.05, len(names)), np.exp([float(f"0.{i}") for i in range(len(names))])
    y, plain = [0.3, 0.1, -0.4, 0.6], symssm.load(EXAMPLES / "noisy_ou.toml")
    expected = plain.likelihood(y, dt=1).score([theta @ weights, 1, 0.3])[0] * weights
    assert model.parameters == tuple(names)
    assert model.likelihood(y, dt=1).score(dict(zip(names, theta, strict=True))) == pytest.approx(expected)


def test_a_model_that_cannot_be_identified_is_refused():
    model = symssm.LinearModel(*sympy.symbols("a b c sigma", positive=True))
    with pytest.raises(symssm.ModelError, match=r"b\*c.*Fix b or c"):
        model.fit(np.arange(10.0) ** 2, dt=1)


def test_too_little_data_and_unknown_methods_are_refused(noisy_ou):
    with pytest.raises(symssm.DataError, match="too few observations"):
        noisy_ou.fit([0.1, 0.4, 0.2], dt=1)
    with pytest.raises(symssm.ModelError, match="Did you mean 'exact'"):
        noisy_ou.fit([0.1, 0.4, 0.2], dt=1, method="exakt")
