"""Starts that depend on constant states or on the first inputs, and where a simulation begins."""

import dense_mixture
import numpy as np
import pytest
from common import example, held, model
from dense_states import Dense
from scipy import stats

import symssm

INTERCEPT = "dx = a*(k*u - x)*dt + b*dW; du = 0*dt; y ~ Normal(x, s); x(0) ~ Stationary"
AT = {"a": 0.7, "k": 1.3, "b": 0.9, "s": 0.4, "mu": 2.0, "tau": 1.5}
T = np.array([0, 0.4, 1.0, 1.3, 2.9, 3.0])
Y = np.array([2.1, 3.0, 1.2, 2.2, 4.0, 3.1])


def intercept(start):
    ours = model(f"{INTERCEPT}; u(0) ~ {start}")
    return ours, {name: AT[name] for name in ours.parameters}


def stationary(t, a, b, s, **_):
    return b**2 / (2 * a) * np.exp(-a * abs(t - t[:, None])) + s**2 * np.eye(len(t))


def intercept_law(start, t, at):
    """The matrix that takes y to what the likelihood counts, and the mean and covariance of that."""
    if start == "Diffuse":
        changes = np.diff(np.eye(len(t)), axis=0)
        return changes, np.zeros(len(t) - 1), changes @ stationary(t, **at) @ changes.T
    return (
        np.eye(len(t)),
        np.full(len(t), at["k"] * at["mu"]),
        stationary(t, **at) + (at["k"] * at["tau"]) ** 2,
    )


@pytest.mark.parametrize("start", ["Normal(mu, tau)", "Diffuse"])
def test_a_stationary_start_given_a_constant_state(start):
    def loglik(theta):
        pick, mean, cov = intercept_law(start, T, dict(zip(at, theta, strict=True)))
        return stats.multivariate_normal(mean, cov).logpdf(pick @ Y)

    ours, at = intercept(start)
    likelihood, theta = ours.likelihood({"t": T, "y": Y}), np.array([*at.values()])
    step = 1e-4 * np.cos(np.arange(len(theta)))
    below, here, above = (loglik(theta + k * step) for k in (-1, 0, 1))
    assert likelihood.loglik(at) == pytest.approx(here, abs=1e-10)
    assert likelihood.score(at) @ step == pytest.approx((above - below) / 2, rel=1e-5)
    assert step @ likelihood.hessian(at) @ step == pytest.approx(above - 2 * here + below, rel=1e-4)


def test_its_states_under_a_diffuse_constant():
    ours, at = intercept("Diffuse")
    dense = Dense([[-0.7, 0.7 * 1.3], [0, 0]], np.diag([0.81, 0]), T, [0, 0], np.diag([0.81 / 1.4, 0]), [1])
    dense.flat = np.tile([[1.3], [1.0]], (len(T), 1))
    for row, value in enumerate(Y):
        dense.observe(row, [1, 0], value, 0.4)
    smooth, (means, covs) = held(ours, at, {"t": T, "y": Y}).smooth(), dense.smooth()
    assert smooth.mean.to_numpy() == pytest.approx(means) and smooth.cov == pytest.approx(covs)


@pytest.mark.parametrize("start", ["Normal(mu, tau)", "Diffuse"])
def test_its_information(start):
    (ours, at), t = intercept(start), np.arange(6) / 2
    laws = [[intercept_law(start, t, at | {key: at[key] + h})[1:] for h in (1e-6, -1e-6)] for key in at]
    precision = np.linalg.inv(intercept_law(start, t, at)[2])
    means, covs = (np.array([(up[i] - down[i]) / 2e-6 for up, down in laws]) for i in (0, 1))
    expected = means @ precision @ means.T + np.einsum("iab,jba->ij", precision @ covs, precision @ covs) / 2
    assert ours.information(at, n=5, dt=0.5).to_numpy() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("x0", [None, {"u": 50}])
def test_its_simulation(x0):
    ours, at = intercept("Normal(mu, tau)")
    x, u = np.array([ours.simulate(at, n=1, dt=1, x0=x0, seed=i).loc[0, ["x", "u"]] for i in range(300)]).T
    assert stats.kstest((x - 1.3 * u) / (0.9 / 1.4**0.5), "norm").pvalue > 0.01


def test_only_a_constant_state_can_be_given():
    with pytest.raises(symssm.ModelError, match="u has no stationary law"):
        model(INTERCEPT.replace("0*dt", "dW2")).likelihood({"t": T, "y": Y})


DOSED = "dX = -a*X*dt + b*dW; y ~ Normal(X, s); X(0) ~ Normal(mu + k*dose, tau)"


def test_a_start_that_uses_an_input_found_nowhere_else():
    ours, doses = model(DOSED, 'inputs = ["dose"]'), np.r_[1.0, 9, 9, 9, 9, 9, 4, 7, 7, 7, 7, 7]
    data = {"t": np.tile(T, 2), "y": np.r_[Y, Y + 3], "dose": doses, "id": np.arange(12) // 6}
    theta = [AT[name] for name in ours.parameters]
    expected = sum(
        float(dense_mixture.loglik(ours.spec, theta, T, data["y"][rows, None], doses[rows, None]))
        for rows in (slice(6), slice(6, 12))
    )
    fit = held(ours, AT, data, series="id")
    assert fit.loglik == pytest.approx(expected) and ours.check().identifiable
    assert np.isfinite(fit.forecast(2).outputs.mean).all(axis=None)  # with no future dose
    path = ours.simulate(AT | {"tau": 0}, n=2, dt=1, inputs={"dose": [3, 0, 0]}, seed=0)
    assert path["X"][0] == pytest.approx(2 + 1.3 * 3)


def test_the_true_cause_when_a_row_contradicts_an_exact_start():
    ours, at = model("dX = -a*X*dt + b*dW; y ~ Normal(X, s); X(0) = mu"), {"a": 1, "b": 1, "s": 1, "mu": 2}
    panel = {"t": np.tile(T, 2), "y": np.r_[Y, Y + 1], "id": np.arange(12) // 6}
    with pytest.raises(symssm.DataError, match="no parameters match it in every series"):
        ours.fit(panel, series="id", fixed={"s": 0})
    with pytest.raises(symssm.DataError, match="starts y at exactly 2, but .* has 2.1"):
        ours.fit({"t": T, "y": Y}, fixed={"s": 0, "mu": 2})

    def warned(t, **fixed):
        opening = ours.likelihood({"t": t, "y": Y}, fixed=fixed).opening
        return any("no maximum" in text for text in opening.warnings())

    assert warned(T) and not warned(np.r_[0, T[:-1]]) and not warned(T, b=0) and not warned(T, mu=at["mu"])


def test_an_error_bar_on_summed_rates_is_refused():
    ours = model("dx = q*dW; phase ~ Normal(x, bar)", 'inputs = ["bar"]')
    with pytest.raises(symssm.DataError, match="Does the bar belong to each rate"):
        ours.fit({"phase": Y, "bar": np.ones(6)}, dt=1, values="rate")


def test_a_driven_state_starts_at_rest():
    building = example("building")
    inputs = dict.fromkeys(building.spec.inputs, 12.0)
    at = {name: 0.0 if name == "q" else 2.0 for name in building.parameters}
    path = building.simulate(at, n=20, dt=1, inputs=inputs, seed=0)[list(building.states)]
    assert path.to_numpy() == pytest.approx(np.tile([12 + 2 * 12, 12 + 4 * 12], (21, 1)))


@pytest.mark.parametrize(("k", "first"), [(0.5, 6.0), (1e5, 3e-5), (0, 0), (-0.1, 0)])
def test_a_driven_fractional_state_starts_at_rest_if_it_can(k, first):
    ours = model("dX = (u - k*X)*dt + b*dB", 'inputs = ["u"]\nhurst = 0.4')
    path = ours.simulate({"k": k, "b": 1}, n=2, dt=1e-3, inputs={"u": [3, 0, 0]}, seed=0)
    assert path["X"][0] == pytest.approx(first, rel=1e-7)


def test_a_state_with_no_noise_starts_diffuse():
    t = np.arange(40.0)
    y = 20 + 60 * np.exp(-t / 9) + np.random.default_rng(0).normal(0, 0.2, 40)
    fit = model("dT = (m - T)/tau*dt; y ~ Normal(T, s)").fit({"t": t, "y": y})
    assert abs(fit.params["tau"] - 9) < 3 * fit.stderr["tau"] < 0.3
