"""The nonlinear family's likelihoods, against dense answers, other solvers and differences."""

import copy
import functools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from common import example, model
from dense_nonlinear import DESIGNS, OU, grid_filter, heun, model_of
from scipy import integrate, linalg, special, stats

import symssm


def as_nonlinear(model):
    return symssm.Model.from_spec(replace(model.spec, family="nonlinear"))


def uneven(seed, rows, step=0.4):
    rng = np.random.default_rng(seed)
    return rng, np.append(0, rng.uniform(0.1 * step, 1.9 * step, rows - 1).cumsum())


def assert_derivatives(likelihood, theta, tolerance=2e-5):
    theta = likelihood.complete(theta)
    score, hessian, nudges = likelihood.score(theta), likelihood.hessian(theta), np.diag(1e-5 * theta)
    sizes = np.sqrt(abs(hessian.diagonal())) + abs(score)
    for i, nudge in enumerate(nudges):
        up, down = theta + nudge, theta - nudge
        assert (
            abs((likelihood.loglik(up) - likelihood.loglik(down)) / (2 * nudge[i]) - score[i])
            < tolerance * sizes[i]
        )
        bends = (likelihood.score(up) - likelihood.score(down)) / (2 * nudge[i])
        assert (abs(bends - hessian[i]) < tolerance * sizes[i] * sizes).all()


@pytest.mark.parametrize("name", ["oscillator", "building", "noisy_ou"])
def test_a_linear_gaussian_model_agrees_with_the_linear_family(name):
    linear, (rng, times) = example(name), uneven(1, 120)
    data = pd.DataFrame(
        {"t": times} | {each: rng.uniform(1, 2, 120) for each in linear.outputs + linear.spec.inputs}
    )
    data.loc[rng.random(120) < 0.2, linear.outputs[0]] = np.nan
    theta, exact = rng.uniform(0.5, 1, len(linear.parameters)), linear.likelihood(data)
    own, extended = (as_nonlinear(linear).likelihood(data, method) for method in (None, "ekf"))
    assert (own.nobs, own.starts) == (exact.nobs, exact.starts)
    assert own.loglik(theta) == pytest.approx(exact.loglik(theta), abs=1e-6)
    assert extended.loglik(theta) == pytest.approx(exact.loglik(theta), abs=1e-6)
    assert own.hessian(theta) == pytest.approx(exact.hessian(theta), rel=1e-5, abs=1e-5)


def test_inputs_that_multiply_states_and_impulses_are_exact():
    lines = "dX = -(a + c*u)*X*dt + b*u*dW + F*dose; X(0) ~ Normal(1, 0.5); y ~ Normal(u*X, s)"
    model, (rng, times) = (
        model_of(lines, "a c b F s", keys='inputs = ["u"]\nimpulses = ["dose"]'),
        uneven(2, 40),
    )
    times[7] = times[6]
    u, y, dose = rng.uniform(0.5, 2, 40), rng.normal(size=40), np.where(rng.random(40) < 0.3, 2.0, np.nan)
    dose[[0, 7]], (a, c, b, f, s) = 1.0, (theta := [0.3, 400.0, 9.0, 0.7, 0.4])
    mean, variance, exact = 1.0, 0.25, 0.0
    for i, step in enumerate(np.diff(times, prepend=0)):
        rate = a + c * u[i - 1]
        mean = mean * np.exp(-rate * step) + f * np.nan_to_num(dose[i])
        variance = (
            variance * np.exp(-2 * rate * step) - (b * u[i - 1]) ** 2 * np.expm1(-2 * rate * step) / 2 / rate
        )
        total = u[i] ** 2 * variance + s * s
        exact += stats.norm.logpdf(y[i], u[i] * mean, total**0.5)
        mean, variance = mean + variance * u[i] / total * (y[i] - u[i] * mean), variance * s * s / total
    likelihood = model.likelihood(pd.DataFrame({"t": times, "u": u, "y": y, "dose": dose}))
    assert likelihood.loglik(theta) == pytest.approx(exact, abs=1e-9)
    assert_derivatives(likelihood, theta)


def _censored(law, low, high):
    mass = lambda y, x: (law(x).pmf if hasattr(law(x), "pmf") else law(x).pdf)(y)  # noqa: E731
    above = lambda x: law(x).sf(high - 1e-9)  # noqa: E731
    return lambda y, x: np.where(y <= low, law(x).cdf(low), np.where(y >= high, above(x), mass(y, x)))


LAWS = {
    "LogNormal(X, s)": lambda y, x: stats.lognorm.pdf(y, 0.6, scale=np.exp(x)),
    "Normal(2 + X, s*exp(X/3))": lambda y, x: stats.norm.pdf(y, 2 + x, 0.6 * np.exp(x / 3)),
    "StudentT(3 + s, 2 + X, s)": lambda y, x: stats.t.pdf(y, 3.6, 2 + x, 0.6),
    "NegativeBinomial(exp(X), s)": lambda y, x: stats.nbinom.pmf(y, 0.6, 0.6 / (0.6 + np.exp(x))),
    "Binomial(9, logistic(X - s))": lambda y, x: stats.binom.pmf(y, 9, 1 / (1 + np.exp(0.6 - x))),
    "Censored(Normal(2 + X, s), lower=1, upper=4)": _censored(lambda x: stats.norm(2 + x, 0.6), 1, 4),
    "Censored(StudentT(4, 2 + X, s), upper=3)": _censored(lambda x: stats.t(4, 2 + x, 0.6), -9, 3),
    "Censored(Poisson(exp(X + s)), lower=1, upper=4)": _censored(
        lambda x: stats.poisson(np.exp(x + 0.6)), 1, 4
    ),
    "Censored(NegativeBinomial(exp(X), s), lower=1, upper=4)": _censored(
        lambda x: stats.nbinom(0.6, 0.6 / (0.6 + np.exp(x))), 1, 4
    ),
    "Censored(Binomial(9, logistic(X - s)), lower=2, upper=5)": _censored(
        lambda x: stats.binom(9, 1 / (1 + np.exp(0.6 - x))), 2, 5
    ),
}


@pytest.mark.parametrize("law", LAWS)
def test_each_law_is_exact_where_the_state_is_normal(law):
    """Rows that are far apart are independent, so that the moment filter has nothing to approximate."""
    values, theta = np.array([1.0, 2, 5, 3, 1, 8, 4]), [1.0, 1.2, 0.6]
    likelihood = model_of(OU + "y ~ " + law, "a b s").likelihood(pd.DataFrame({"y": values}), dt=50)
    grid = np.linspace(-9, 9, 4001)
    exact = np.log(
        integrate.trapezoid(LAWS[law](values[:, None], grid) * stats.norm.pdf(grid, 0, 1.2 / 2**0.5), grid)
    )
    assert likelihood.loglik(theta) == pytest.approx(exact.sum(), abs=2e-4)
    assert_derivatives(likelihood, [0.01, 0.12, 0.6], 1e-3)


@pytest.mark.parametrize(("df", "scale"), [(0.5, 1e-5), (3, 0.3), (40, 20.0), (1e5, 1.0)])
def test_students_law_is_exact_for_any_tails_and_outliers(df, scale):
    values, theta = np.array([0.1, -2, 5, 60]), [1.0, 1.2, df, scale]
    likelihood = model_of(OU + "y ~ StudentT(nu, X, s)", "a b nu s").likelihood(values, dt=50)
    logs = np.linspace(-70, 6, 400_001)[:, None]  # of the precision
    terms = stats.gamma.logpdf(np.exp(logs), df / 2, scale=2 / df) + logs
    terms = terms + stats.norm.logpdf(values, 0, np.sqrt(0.72 + scale**2 * np.exp(-logs)))
    exact = special.logsumexp(terms, axis=0) + np.log(76 / 400_000)
    assert likelihood.loglik(theta) == pytest.approx(exact.sum(), abs=1e-5)
    if df < 1e3:
        assert_derivatives(likelihood, [0.01, 0.12, df, scale], 1e-3)


def test_a_mean_and_an_sd_may_follow_different_states():
    lines = "dX = -X*dt + a*dW1 + c*dW2; dV = -V*dt + b*dW2; y ~ Normal(X, exp(V/2))"
    values, (a, c, b) = np.array([0.3, -2.5, 4.0]), (theta := [1.0, 0.8, 1.1])
    likelihood = model_of(lines, "a c b").likelihood(pd.DataFrame({"y": values}), dt=50)
    v = np.linspace(-8, 8, 2001)
    density = stats.norm.pdf(values[:, None], c / b * v, np.sqrt(a * a / 2 + np.exp(v))) * stats.norm.pdf(
        v, 0, b / 2**0.5
    )
    assert likelihood.loglik(theta) == pytest.approx(np.log(integrate.trapezoid(density, v)).sum(), abs=1e-5)
    assert_derivatives(model_of(lines, "a c b").likelihood(pd.DataFrame({"y": values}), dt=0.3), theta, 2e-4)


@pytest.mark.parametrize("law", ["Normal", "LogNormal"])
def test_correlated_errors_with_gaps(law):
    earlier = "y" if law == "Normal" else "log(y)"
    model = model_of(f"{OU}y ~ {law}(X, s); z ~ {law}(2*X + c*({earlier} - X), r)", "a b s c r")
    (rng, times), (a, b, s, c, r) = uneven(3, 12), (theta := [0.5, 1.0, 0.4, 0.8, 0.3])
    values = np.where(rng.random((12, 2)) < 0.3, np.nan, rng.normal(size=(12, 2)))
    states = b * b / (2 * a) * np.exp(-a * abs(times - times[:, None]))
    errors = [[s * s, c * s * s], [c * s * s, c * c * s * s + r * r]]
    cov, seen = np.kron(states, [[1, 2], [2, 4]]) + np.kron(np.eye(12), errors), ~np.isnan(values.ravel())
    exact = stats.multivariate_normal.logpdf(values.ravel()[seen], cov=cov[np.ix_(seen, seen)])
    if law == "LogNormal":
        exact, values = exact - np.nansum(values), np.exp(values)
    assert model.spec.family == ("linear" if law == "Normal" else "nonlinear")
    data = pd.DataFrame({"t": times, "y": values[:, 0], "z": values[:, 1]})
    assert model.likelihood(data).loglik(theta) == pytest.approx(exact, abs=1e-8)


def test_a_stiff_ode_agrees_with_another_solver():
    lines = (
        "dA = (-p*A + q*B*C)*dt; dB = (p*A - q*B*C - r*B^2)*dt; dC = r*B^2*dt; A(0) = 1; B(0) = 0; C(0) = 0; "
        "y ~ Normal(A, 0.01); z ~ LogNormal(log(B), 0.05)"
    )
    (p, q, r), times = (theta := [0.04, 1e4, 3e7]), np.geomspace(0.01, 1e5, 15)

    def robertson(t, x):
        return [-p * x[0] + q * x[1] * x[2], p * x[0] - q * x[1] * x[2] - r * x[1] ** 2, r * x[1] ** 2]

    path = integrate.solve_ivp(robertson, (0, 1e5), [1, 0, 0], "LSODA", times, rtol=1e-12, atol=1e-18).y
    data = pd.DataFrame({"t": times, "y": path[0] + 0.01, "z": path[1] * 1.05})
    exact = stats.norm.logpdf(0.01, 0, 0.01) * 15 + stats.lognorm.logpdf(data["z"], 0.05, scale=path[1]).sum()
    likelihood = model_of(lines, "p q r", keys="start_time = 0").likelihood(data)
    assert likelihood.loglik(theta) == pytest.approx(exact, abs=1e-4)
    assert_derivatives(likelihood, theta, 1e-4)


def test_the_extended_filter_agrees_with_one_written_by_hand():
    lines = (
        "dX = V*dt; dV = (-a*sin(X) - c*V)*dt + b*dW; X(0) ~ Normal(1, 0.3); V(0) = 0; y ~ Normal(X^3 + X, s)"
    )
    (rng, times), (a, c, b, s) = uneven(4, 30), (theta := [2.0, 0.3, 0.5, 0.4])
    values, mean, cov, exact = rng.normal(size=30), np.array([1.0, 0]), np.diag([0.09, 0]), 0.0

    def rates(t, y):
        half = np.array([[0, 1], [-a * np.cos(y[0]), -c]]) @ y[2:].reshape(2, 2)
        return np.r_[y[1], -a * np.sin(y[0]) - c * y[1], (half + half.T + np.diag([0, b * b])).ravel()]

    for step, value in zip(np.diff(times, prepend=0), values, strict=True):
        end = integrate.solve_ivp(rates, (0, step), np.r_[mean, cov.ravel()], rtol=1e-10, atol=1e-12).y[:, -1]
        mean, cov = end[:2], end[2:].reshape(2, 2)
        slope, error = np.array([3 * mean[0] ** 2 + 1, 0]), value - mean[0] ** 3 - mean[0]
        total = slope @ cov @ slope + s * s
        exact += stats.norm.logpdf(error, 0, total**0.5)
        mean, cov = mean + cov @ slope * error / total, cov - np.outer(cov @ slope, cov @ slope) / total
    model, data = model_of(lines, "a c b s"), pd.DataFrame({"t": times, "y": values})
    assert model.likelihood(data, "ekf").loglik(theta) == pytest.approx(exact, abs=2e-3)
    assert_derivatives(model.likelihood(data, "ekf"), theta)
    assert_derivatives(model.likelihood(data), theta, 1e-3)


def test_hestons_model_has_its_exact_moments():
    lines = "dS = (m - V/2)*dt + sqrt(V)*(rho*dW2 + sqrt(1 - rho^2)*dW1); dV = k*(v - V)*dt + xi*sqrt(V)*dW2"
    model = model_of(lines, "k v xi", "m rho")
    assert isinstance(model, symssm.NonlinearModel)
    (k, v, xi, m, rho), exact = (theta := [2.0, 0.05, 0.3, 0.1, -0.6]), 0.0
    data = pd.DataFrame({"t": [0, 0.1, 0.4], "S": [4.0, 4.05, 3.9], "V": [0.04, 0.06, 0.03]})
    rates = np.zeros((6, 6))  # of 1, the two means and the three covariances
    rates[1, [0, 2]], rates[2, [0, 2]] = (m, -0.5), (k * v, -k)
    rates[3, [2, 4]], rates[4, [2, 4, 5]], rates[5, [2, 5]] = (1, -1), (rho * xi, -k, -0.5), (xi * xi, -2 * k)
    for before, after in zip(data.to_numpy(), data.to_numpy()[1:], strict=False):
        y = linalg.expm(rates * (after[0] - before[0])) @ np.r_[1, before[1:], 0, 0, 0]
        exact += stats.multivariate_normal.logpdf(after[1:], y[1:3], y[[[3, 4], [4, 5]]])
    assert model.likelihood(data).loglik(theta) == pytest.approx(exact, abs=1e-3)


@functools.cache
def on_a_grid(name):
    design = DESIGNS[name]
    (data,) = design.data(5, 300)
    data.loc[[3, 4, 50], "y"] = np.nan
    fit = design.model.fit(data, "grid")
    return data, fit, design.filtered(fit.params, data)


@pytest.mark.parametrize("name", ["poisson", "coarse well"])
def test_the_grid_is_exact_where_the_moment_filter_is_not(name):
    data, fit, (_, exact, _) = on_a_grid(name)
    assert abs(fit.loglik - exact) < max(2 * fit.loglik_error, 1e-4) < 0.2
    rough = DESIGNS[name].model.likelihood(data)
    assert 0.1 < abs(rough.loglik(fit.theta) - exact) / rough.approximation(fit.theta) < 3


@pytest.mark.parametrize("name", ["poisson", "coarse well"])
def test_the_grid_gives_the_exact_states(name):
    _, fit, (grid, _, densities) = on_a_grid(name)
    assert fit.filter().mean["X"].to_numpy() == pytest.approx(
        densities @ grid * (grid[1] - grid[0]), abs=0.01
    )


def test_the_grid_gives_the_exact_residual_under_a_skewed_prediction():
    """With its distribution function for a density, a reading adds the log of that to the log-likelihood."""
    design, below = DESIGNS["logistic"], copy.copy(DESIGNS["logistic"])
    data = design.data(1, 300)[0][:249]
    last, law = data["y"].iloc[-1], design.law
    below.law = lambda *at: SimpleNamespace(
        pdf=lambda y: np.where(y == last, law(*at).cdf(y), law(*at).pdf(y))
    )
    exact = stats.norm.ppf(np.exp(below.loglik(design.truth, data) - design.loglik(design.truth, data[:-1])))
    found = design.model.fit(data, "grid", fixed=design.truth).residuals()["y"].iloc[-1]
    assert found == pytest.approx(exact, abs=2e-3) and exact > 2.5


@pytest.mark.parametrize("name", ["poisson", "coarse well"])
def test_the_grids_derivatives_match_differences(name):
    fit = on_a_grid(name)[1]
    assert_derivatives(fit.likelihood, fit.theta * 1.1, 2e-3)


@pytest.mark.parametrize("first_wild", [0, 5])
def test_a_random_walk_with_outliers_reaches_the_exact_maximum(first_wild):
    rng = np.random.default_rng(2)
    times = rng.exponential(1, 300).cumsum()
    steps = np.diff(times, prepend=0)
    values = np.cumsum(np.sqrt(steps) * rng.normal(size=300)) + 0.5 * rng.standard_t(3, 300)
    values[first_wild::37] += 30
    grid, spacing = np.linspace(-100, 100, 4096, retstep=True)
    frequencies = 2 * np.pi * np.fft.rfftfreq(len(grid), spacing)

    def exact(theta):
        b, df, scale = theta
        readings = stats.t.pdf(values[:, None], df, grid, scale)
        masses = readings[0] * spacing
        for step, reading in zip(steps[1:], readings[1:], strict=True):
            masses = reading * np.fft.irfft(np.fft.rfft(masses) * np.exp(-step * (b * frequencies) ** 2 / 2))
        return np.log(masses.sum())

    fit = model_of("dX = b*dW; y ~ StudentT(nu, X, s)", "b nu s").fit({"t": times, "y": values})
    assert fit.method == "grid"
    assert fit.converged
    assert abs(fit.loglik - exact(fit.theta)) < min(2 * fit.loglik_error, 0.005)
    for nudge in np.diag([1e-3 * fit.stderr[name] for name in ("b", "nu", "s")]):
        assert abs(exact(fit.theta + nudge) - exact(fit.theta - nudge)) / 2e-3 < 0.02


def test_the_grid_follows_noise_that_depends_on_the_state():
    model = model_of("dN = r*N*(1 - N/K)*dt + b*N*dW; N(0) ~ Normal(50, 5); y ~ Poisson(N)", "r K b")
    (r, size, b), rng, times = (theta := [1.5, 60.0, 0.5]), np.random.default_rng(6), np.arange(40.0)
    logs = heun(lambda x: r * (1 - np.exp(x) / size) - b * b / 2, lambda x: b, [np.log(50)], times, rng)
    counts, grid = rng.poisson(np.exp(logs[:, 0])), np.linspace(0, 6.2, 256)
    exact, _ = grid_filter(
        grid,
        lambda x: r * (1 - np.exp(x) / size) - b * b / 2,
        lambda x: b + 0 * x,
        lambda x: stats.norm.pdf(np.exp(x), 50, 5) * np.exp(x),
        lambda y, x: stats.poisson.pmf(y, np.exp(x)),
        times,
        counts,
    )
    fit = model.fit(
        pd.DataFrame({"t": times, "y": counts}), fixed=dict(zip(model.parameters, theta, strict=True))
    )
    assert fit.method == "grid"
    assert fit.loglik == pytest.approx(exact, abs=0.1)


@pytest.mark.parametrize("df", [1e9, 1e20, 1e300])
def test_students_law_tends_to_the_normal(df):
    rng, walk = np.random.default_rng(0), "dX = b*dW; X(0) = 0; y ~ "
    y, theta = rng.normal(size=100).cumsum() + rng.normal(size=100), {"b": 1, "s": 1}
    normal = model(walk + "Normal(X, s)").likelihood(y, dt=1).loglik(theta)
    student = model(walk + "StudentT(df, X, s)").likelihood(y, dt=1).loglik({**theta, "df": df})
    assert student == pytest.approx(normal, abs=1e-4)


@pytest.mark.parametrize("name", DESIGNS)
def test_the_last_hessian_assesses_the_filter_as_a_plain_pass_does(name, monkeypatch):
    design = DESIGNS[name]
    (data,), theta = design.data(1, 100), np.array([design.truth[x] for x in design.model.parameters])
    plain, likelihood = design.model.likelihood(data).approximation(theta), design.model.likelihood(data)
    for _ in range(2):
        likelihood.evaluate(theta, 2)
    monkeypatch.delattr(type(likelihood.engine), "run")
    assert likelihood.approximation(theta) == pytest.approx(plain, rel=1e-6) and plain > 0
