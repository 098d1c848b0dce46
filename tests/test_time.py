"""t is the true time between rows. The reference is an ODE solver's path plus noise with a dense law."""

import dense_linear
import numpy as np
import pytest
import random_models
from common import held, model
from scipy.integrate import solve_ivp

from symssm.families.fractional import simulation
from symssm.families.linear import passes, plan, smoother

SEASONAL = (
    "dX = (-a*X + m*t + A*sin(0.7*t) + (t/9)^2*cos(0.7*t))*dt + b*dW; y ~ Normal(X, s); X(0) ~ Normal(0, 1)"
)
RINGING = "dX = (-a*X + A*exp(-m*t)*sin(w*t + p))*dt + b*dW; y ~ Normal(X, s); X(0) ~ Normal(0, 1)"
AWKWARD = (
    "dX = (-a*X + A*u*tanh((t - p)/w) + sign(t - 3.3))*dt + b*dW1; dY = (X + m*sqrt(t) + cos(t))*dt + s*dW2; "
    "X(0) ~ Normal(0, 1)"
)
FRACTIONAL = "dX = (-a*X + A*sin(w*t + p) + m*abs(t - 3.3))*dt + b*dB"
AT = {"a": 0.8, "m": 0.1, "A": 2.0, "w": 1.9, "p": 4.0, "b": 0.2, "s": 0.05}
RNG = np.random.default_rng(0)
TIMES = {"even": 0.75 * np.arange(25), "uneven": np.r_[0, np.cumsum(RNG.exponential(0.6, 23)), 40]}
U = RNG.uniform(1, 2, 25)


def seasonal(t, u, m, A, **_):
    return m * t + A * np.sin(0.7 * t) + (t / 9) ** 2 * np.cos(0.7 * t), 0


def ringing(t, u, m, A, w, p, **_):
    return A * np.exp(-m * t) * np.sin(w * t + p), 0


def awkward(t, u, m, A, w, p, **_):
    return A * u * np.tanh((t - p) / w) + np.sign(t - 3.3), m * np.sqrt(t) + np.cos(t)


def kinked(t, u, m, A, w, p, **_):
    return A * np.sin(w * t + p) + m * abs(t - 3.3), 0


def built(name):
    keys = 'inputs = ["u"]\nobserved = ["Y"]\nhold = "linear"' * (name == "awkward")
    ours = model({"seasonal": SEASONAL, "ringing": RINGING, "awkward": AWKWARD}[name], keys)
    return ours, globals()[name], {key: AT[key] for key in ours.parameters}


def response(forcing, at, times, u=lambda t: 0.0):
    """X and its integral Y from 0, stopping at every row and at the jump."""

    def velocity(t, x):
        return np.add([-at["a"] * x[0], x[0]], forcing(np.clip(t, early + 1e-15, late - 1e-15), u(t), **at))

    stops, path = np.union1d(times, np.clip(3.3, times[0], times[-1])), [np.zeros(2)]
    for early, late in zip(stops, stops[1:], strict=False):
        path.append(solve_ivp(velocity, (early, late), path[-1], "DOP853", rtol=1e-13, atol=1e-14).y[:, -1])
    return np.array(path)[np.searchsorted(stops, times)]


def matrices(at):
    return np.array([at["a"], at["b"], 1, at["s"]]).reshape(4, 1, 1)


def record(name, times, at, forcing):
    """Data, and their log-likelihood as a function of the parameters."""
    kind, column = ("integrated", 1) if name == "awkward" else ("point", 0)

    def mean(at):
        return response(forcing, at, times, lambda t: np.interp(t, times, U))[:, column]

    y = mean(at) + dense_linear.simulate(*matrices(at), times, np.random.default_rng(1), kind)[1][:, 0]
    start = {"mean0": np.zeros(1), "cov0": np.eye(1)}
    data = {"t": times, "yY"[column]: y, "u": U}
    return data, lambda at: dense_linear.exact_loglik(*matrices(at), times, y - mean(at), kind, **start)


@pytest.mark.parametrize("layout", TIMES)
@pytest.mark.parametrize("name", ["seasonal", "ringing", "awkward"])
def test_the_likelihood_and_its_derivatives(name, layout, monkeypatch):
    monkeypatch.setattr(plan, "shortest_run", lambda module: 3)
    monkeypatch.setattr(plan, "SHORT", 0)
    ours, forcing, at = built(name)
    data, loglik = record(name, TIMES[layout], at, forcing)
    likelihood, theta = ours.likelihood(data), np.array([*at.values()])
    fast = any(isinstance(part, plan.Run) for part in likelihood.plan.parts)
    assert fast == ((name, layout) == ("seasonal", "even"))
    step = 1e-4 * theta * np.cos(np.arange(len(theta)))
    below, here, above = (loglik(dict(zip(at, theta + k * step, strict=True))) for k in (-1, 0, 1))
    assert likelihood.loglik(at) == pytest.approx(here, abs=1e-8)
    assert likelihood.score(at) @ step == pytest.approx((above - below) / 2, rel=1e-3)
    assert step @ likelihood.hessian(at) @ step == pytest.approx(above - 2 * here + below, rel=1e-3)


@pytest.mark.parametrize("rate", [1e-6, 300])
def test_quadrature_at_any_rate(rate):
    ours, forcing, at = built("awkward")
    data, loglik = record("awkward", TIMES["even"], at := at | {"a": rate}, forcing)
    assert ours.likelihood(data).loglik(at) == pytest.approx(loglik(at), abs=1e-7)


def test_increments_hold_the_data_but_not_the_time():
    (ours, forcing, at), times = built("awkward"), TIMES["even"]
    mean = response(forcing, at, times, lambda t: 1.5)[:, 1]
    noise = dense_linear.simulate(*matrices(at), times, np.random.default_rng(1))[1][:, 0]
    data = {"t": times[1:], "Y": np.diff(mean + noise), "u": np.full(24, 1.5)}
    expected = dense_linear.exact_loglik(*matrices(at), times, noise, mean0=np.zeros(1), cov0=np.eye(1))
    assert ours.likelihood(data, values="increment").loglik(at) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("layout", TIMES)
@pytest.mark.parametrize("name", ["ringing", "awkward"])
def test_a_simulation_without_noise(name, layout):
    (ours, forcing, at), times = built(name), TIMES[layout]
    design = {"n": 24, "dt": 0.75} if layout == "even" else {"times": times}
    path = ours.simulate(at | {"b": 0, "s": 0}, x0=0, inputs={"u": U}, seed=0, **design)
    assert path["X"].to_numpy() == pytest.approx(
        response(forcing, at, times, lambda t: np.interp(t, times, U))[:, 0], abs=1e-10
    )


@pytest.mark.parametrize("name", ["ringing", "awkward"])
def test_states_between_and_beyond_the_rows(name, monkeypatch):
    """With data that are the mean path, the states are that path too, however the pass is cut."""
    (ours, forcing, at), times = built(name), TIMES["even"]
    asked = np.array([0.1, 0.2, 3.1, 3.5, 11.0, 19.3, 26.0])
    fine = np.union1d(times, asked)
    path = response(forcing, at, fine, lambda t: np.interp(t, times, U))
    rows = path[np.searchsorted(fine, times)]
    fit = held(ours, at, {"t": times, "y": rows[:, 0], "Y": rows[:, 1], "u": U})
    whole = fit.smooth(asked, inputs={"u": U[-1]})
    assert whole.mean["X"].to_numpy() == pytest.approx(path[np.searchsorted(fine, asked), 0], abs=1e-9)
    monkeypatch.setattr(passes, "MOST_WORK", 0)
    monkeypatch.setattr(smoother, "MOST_WORK", 0)
    cut = fit.smooth(asked, inputs={"u": U[-1]})
    assert cut.mean.equals(whole.mean) and cut.sd.equals(whole.sd)


@pytest.mark.parametrize("name", ["ringing", "awkward"])
def test_the_information_about_the_forcing(name):
    (ours, forcing, at), times = built(name), TIMES["even"]
    kind, names = "integrated" if name == "awkward" else "point", ["A", "w", "p", "m"]

    def mean(changes):
        path = response(forcing, at | changes, times, lambda t: np.interp(t, times, U))
        return np.diff(path[:, 1]) if kind == "integrated" else path[:, 0]

    slopes = np.array([mean({k: at[k] + 1e-5}) - mean({k: at[k] - 1e-5}) for k in names]) / 2e-5
    cov = dense_linear.observation_law(*matrices(at), times, kind, mean0=np.zeros(1), cov0=np.eye(1))[1]
    found = ours.information(at, n=24, dt=0.75, inputs={"u": U}).loc[names, names]
    assert found.to_numpy() == pytest.approx(slopes @ np.linalg.solve(cov, slopes.T), rel=1e-5)


@pytest.mark.parametrize("origin", [2.45e6, 1.7e9])
def test_a_distant_origin_of_time(origin):
    """The rows' times are exact here, but those between them are rounded to 2e-7 at 1.7e9."""
    lines = "dX = (-a*X + m*(t - p)^2 + A*tanh((t - p)/w))*dt + b*dW; y ~ Normal(X, s)"
    data = {"t": 750.0 * np.arange(25), "y": np.sin(np.arange(25))}
    at = {"a": 1e-3, "m": 1e-12, "p": 4000.0, "A": 1e-3, "w": 900.0, "b": 0.02, "s": 0.3}
    near = model(lines).likelihood(data).loglik(at)
    far = model(lines).likelihood(data | {"t": data["t"] + origin}).loglik(at | {"p": 4000 + origin})
    assert far == pytest.approx(near, abs=1e-7)


@pytest.mark.parametrize("rate", [0.8, 60])
@pytest.mark.parametrize("layout, hurst", [("even", 0.3), ("uneven", 0.5)])
def test_a_fractional_model(layout, hurst, rate):
    """A linear drift's response adds to the path, so the likelihood is that of the rest with no forcing."""
    ours, times = model(FRACTIONAL, 'hurst = "H"'), TIMES[layout]
    at = {key: AT[key] for key in ours.parameters if key != "H"} | {"a": rate}
    x = response(kinked, at, times)[:, 0] + np.random.default_rng(2).normal(0, 0.1 / np.sqrt(rate), 25)

    def loglik(at):
        rest = {"t": times, "X": x - response(kinked, at, times)[:, 0]}
        return ours.likelihood(rest, fixed={"H": hurst}).loglik(at | {"A": 0, "m": 0})

    likelihood, theta = ours.likelihood({"t": times, "X": x}, fixed={"H": hurst}), np.array([*at.values()])
    step = 1e-4 * theta * np.cos(np.arange(len(theta)))
    below, here, above = (loglik(dict(zip(at, theta + k * step, strict=True))) for k in (-1, 0, 1))
    assert likelihood.loglik(at) == pytest.approx(here, abs=1e-6)
    assert likelihood.score(at) @ step == pytest.approx((above - below) / 2, rel=1e-3)
    assert step @ likelihood.hessian(at) @ step == pytest.approx(above - 2 * here + below, rel=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_pass_cut_into_single_rows(seed, monkeypatch):
    ours, rng = random_models.mixture(seed), np.random.default_rng(seed)
    at, inputs = dict.fromkeys(ours.parameters, 0.9), {"u": U, "e": U / 2}
    frame = ours.simulate(at, times=TIMES["uneven"], inputs=inputs, seed=1)
    frame.loc[rng.random(25) < 0.4, list(ours.outputs)] = np.nan
    whole = ours.likelihood(frame)
    expected = whole.loglik(at), whole.hessian(at)
    for module in passes, plan:
        monkeypatch.setattr(module, "MOST_WORK", 0)
    cut = ours.likelihood(frame)
    assert cut.loglik(at) == pytest.approx(expected[0], rel=1e-13)
    assert cut.hessian(at) == pytest.approx(expected[1], rel=1e-11, abs=1e-11)


def test_a_fractional_path_cut_into_blocks(monkeypatch):
    ours, at = model(FRACTIONAL, 'hurst = "H"'), {key: AT[key] for key in "amAwpb"} | {"H": 0.3}
    whole = ours.simulate(at, n=50, dt=0.2, seed=1)
    monkeypatch.setattr(simulation, "_BLOCK", 7)
    assert ours.simulate(at, n=50, dt=0.2, seed=1).equals(whole)
