"""Tests of residuals, comparisons of fits, and the model's curves and matrices."""

import numpy as np
import pandas as pd
import pytest
from common import EXAMPLES, HIDDEN, OU, example, held, model, ou_fit
from dense_linear import kalman_bucy
from scipy import integrate, linalg, stats

import symssm
from symssm.results.moments import BLOCK, Sample, normality, skewness_and_kurtosis

ROOM = "dX = (k*u - a*X)*dt + b*dW; y ~ Normal(X, 0.3)"


def rejected(fit):
    table = fit.diagnostics(0.999).table.loc["y"]
    return set(table.index[table["rejected"]])


def test_each_test_rejects_the_right_model_at_about_its_level():
    model = example("noisy_ou")
    fits = (
        model.fit(model.simulate(OU, n=400, dt=0.5, seed=k), start=OU, restarts=False) for k in range(250)
    )
    shares = pd.concat([fit.diagnostics(0.8).table["rejected"] for fit in fits]).groupby("test").mean()
    assert len(shares) == 5  # with the noises' sizes estimated, there is nothing to test in a unit variance
    np.testing.assert_allclose(shares, 0.2, atol=3 * np.sqrt(0.16 / 250))


def test_each_fault_is_named():
    rng, n = np.random.default_rng(0), 4000
    fit = ou_fit(0, n=n - 1)
    signal = fit.model.simulate({**OU, "s": 0}, n=n - 1, dt=0.5, seed=1)["y"].to_numpy()
    noise, steps = rng.normal(size=n), np.arange(n)
    faults = {
        "whiteness": 0.5 * np.sin(steps),
        "steady mean": 1.0 * (steps > n / 2),
        "normality": 4 * noise * (rng.random(n) < 0.01),
        "unit variance": 0.5 * noise,
        "constant variance": noise * steps / n,
        "no clustering": 2 * noise * (steps % 100 < 10),
    }
    assert not rejected(fit)
    for test, fault in faults.items():
        assert test in rejected(fit.apply(signal + 0.3 * rng.normal(size=n) + fault, dt=0.5))
    found = fit.model.fit(signal + faults["whiteness"], dt=0.5).diagnostics()
    assert not found.ok and "are correlated" in found.findings[0] and "rejected" in repr(found)


def heated(seed, n=300, delayed=0.0, square=0.0, thermostat=False):
    """A room under an input that is held over each step, with faults in its response."""
    rng, decay = np.random.default_rng(seed), np.exp(-0.5)
    u, y, x = np.convolve(rng.normal(size=n + 3), np.ones(4) / 2, "valid"), np.zeros(n), rng.normal()
    for k in range(n):
        y[k] = x + 0.3 * rng.normal()
        u[k] -= thermostat * y[k]
        push = u[k] + delayed * u[max(k - 3, 0)] + square * (u[k] ** 2 - 1)
        x = decay * x + 2 * (1 - decay) * push + np.sqrt(1 - decay**2) * rng.normal()
    return pd.DataFrame({"y": y, "u": u})


def input_test(table):
    room = model(ROOM, 'inputs = ["u"]')
    found = room.fit(table, dt=1, start={"k": 1, "a": 0.5, "b": 1}, restarts=False).diagnostics(0.8)
    return found.table.loc["y", "input u"], " ".join(found.findings)


@pytest.mark.parametrize("thermostat", [False, True])
def test_the_input_test_keeps_its_level_even_under_feedback(thermostat):
    share = np.mean([input_test(heated(seed, thermostat=thermostat))[0]["rejected"] for seed in range(120)])
    assert share == pytest.approx(0.2, abs=3 * np.sqrt(0.16 / 120))


def test_a_wrong_response_to_an_input_is_named():
    for fault, words in ({"delayed": 0.8}, "at lag"), ({"square": 0.4}, "with its square"):
        test, findings = input_test(heated(0, 1000, **fault))
        assert test["pvalue"] < 1e-4 and f"follow the input u, most {words}" in findings


def test_outliers_are_named_by_row_and_time():
    dates = pd.date_range("2024-01-01", periods=200, freq="h")
    y = pd.Series(np.random.default_rng(0).normal(size=200) / 2, dates, name="y")
    y.iloc[[5, 77]] = np.nan, 9.0
    found = held(example("noisy_ou"), OU, y[::-1], time_unit="h").diagnostics()
    assert found.outliers.iloc[0].tolist()[:4] == ["y", 199 - 77, dates[77], 9.0]
    assert "y = 9 (+" in found.findings[-1] and "row 123" in found.findings[-1]
    assert "2024-01-04 05:00" in found.findings[-1]


def test_the_sums_of_a_long_panel_match_plain_formulas():
    z, edges = np.random.default_rng(1).standard_t(9, 3 * BLOCK + 7), np.array([0, 5, 3 * BLOCK + 7])
    for own in edges, edges[[0, 2]]:
        plain = [sum(part[lag:] @ part[:-lag] for part in np.split(z, own[1:-1])) for lag in range(1, 21)]
        np.testing.assert_allclose(Sample(z, own).products(z), plain, rtol=1e-9)
    for part in z[:25], z:
        assert normality(*skewness_and_kurtosis(part), len(part)) == pytest.approx(stats.normaltest(part)[0])


def test_too_few_residuals_are_refused():
    with pytest.raises(symssm.DataError, match="at least 20"):
        held(example("noisy_ou"), OU, np.arange(10.0), dt=1).diagnostics()


def test_compare_allows_for_a_bound():
    full = ou_fit(2)
    bound, inside = (full.model.fit(full.likelihood.data, fixed={"s": s}) for s in (0, 0.5))
    in_file = symssm.loads((EXAMPLES / "noisy_ou.toml").read_text().replace("s = { min = 0 }", "s = 0"))
    for small, share in (bound, 0.5), (in_file.fit(full.likelihood.data), 0.5), (inside, 1):
        table = symssm.compare(small=small, full=full)
        lr = 2 * (full.loglik - small.loglik)
        assert table.loc["full", ["against", "lr", "df"]].tolist() == ["small", pytest.approx(lr), 1]
        assert table.loc["full", "pvalue"] == pytest.approx(share * stats.chi2.sf(lr, 1))
        assert table["aic"].tolist() == [4 - 2 * small.loglik, 6 - 2 * full.loglik]
        assert table.loc["full", "bic"] == pytest.approx(3 * np.log(151) - 2 * full.loglik)
    apart = full.model.fit(full.likelihood.data, fixed={"s": 0, "a": 1})
    assert symssm.compare(apart, inside)["pvalue"].isna().all()


def test_compare_refuses_likelihoods_of_other_data():
    with pytest.raises(symssm.DataError, match="different data"):
        symssm.compare(ou_fit(0), ou_fit(1))
    assert symssm.compare(ou_fit(0), ou_fit(0, fixed={"a": 0})).attrs["conditioned_rows"] == 1


def test_the_allan_deviation_and_the_spectrum_have_their_closed_forms():
    model, (a, b, sigma) = example("hidden_ou"), HIDDEN.values()
    fit = held(model, HIDDEN, model.simulate(HIDDEN, n=200_000, dt=0.05, seed=0))
    allan, spectrum = fit.allan(), fit.spectrum()
    tau = allan.index.to_numpy()
    wander = b**2 / (2 * a**4 * tau**2) * a * (2 * a * tau - 3 + 4 * np.exp(-a * tau) - np.exp(-2 * a * tau))
    np.testing.assert_allclose(allan["model"] ** 2, sigma**2 / tau + wander, rtol=1e-8)
    low = spectrum[spectrum.index < 0.03]
    np.testing.assert_allclose(
        low["model"], 2 * (sigma**2 + b**2 / (a**2 + (2 * np.pi * low.index) ** 2)), rtol=1e-3
    )
    points = ou_fit(0, n=200_000)
    for table in allan, spectrum, points.allan(), points.spectrum(), points.allan(accumulates=True):
        assert (abs(np.log(table["data"] / table["model"])) * np.sqrt(table["count"]))[
            table["count"] > 30
        ].max() < 4.5


def test_the_discrete_matrices():
    step = example("hidden_ou").discretize(HIDDEN, 0.7)
    drift, diffusion = np.array([[-0.8, 0], [1, 0]]), np.diag([1.1**2, 0.4**2])
    noise = integrate.quad_vec(
        lambda s: linalg.expm(drift * s) @ diffusion @ linalg.expm(drift * s).T, 0, 0.7
    )[0]
    np.testing.assert_allclose(step.transition, linalg.expm(0.7 * drift), atol=1e-14)
    np.testing.assert_allclose(step.noise, noise, rtol=1e-10)
    assert step.design.loc["Y"].tolist() == [0, 1] and step.errors.loc["Y", "Y"] == 0
    values = {"Ro": 5.0, "Ri": 1.0, "Cw": 2.0, "Ci": 0.5, "q": 0.3, "s": 0.1}
    settled = example("building").discretize(values, 1e3).forcing
    np.testing.assert_allclose(settled.loc["room", ["outdoor", "heating"]], [1, 6])


def test_the_kalman_bucy_filter_settled_and_from_a_given_start():
    model, (a, b, sigma) = example("hidden_ou"), HIDDEN.values()
    bucy, h = model.kalman_bucy(HIDDEN), 0.002
    gamma, gain, alpha = (x.item() for x in kalman_bucy(*(np.array([[x]]) for x in (a, b, 1, sigma))))
    np.testing.assert_allclose(
        [x.iat[0, 0] for x in (bucy.gamma, bucy.gain, bucy.alpha)], [gamma, gain, alpha]
    )
    times, start = [0, 0.1, 0.5, 2, 20], b**2 / (2 * a)
    solved = integrate.solve_ivp(
        lambda _, g: b**2 - 2 * a * g - g**2 / sigma**2,
        (0, 20),
        [start],
        t_eval=times,
        rtol=1e-11,
        atol=1e-13,
    )
    np.testing.assert_allclose(bucy.riccati(times, start).ravel(), solved.y[0], rtol=1e-8)

    path, means = model.simulate(HIDDEN, n=5000, dt=h, seed=0), [1.0]
    for change in np.diff(path["Y"]):
        means.append(np.exp(-alpha * h) * (means[-1] + gain * change))
    np.testing.assert_allclose(bucy.filter(path, m0=1).mean["X"], means, atol=1e-10)
    varying, exact = bucy.filter(path, gamma0=start), held(model, HIDDEN, path).filter()
    np.testing.assert_allclose(varying.mean["X"], exact.mean["X"], atol=0.01)
    np.testing.assert_allclose(varying.sd["X"], exact.sd["X"], rtol=1e-4)
    with pytest.raises(symssm.ModelError, match="integrated"):
        example("noisy_ou").kalman_bucy(OU)
