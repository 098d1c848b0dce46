"""An offset or a trend that the model makes arbitrary changes nothing beyond the rounding of the data."""

import numpy as np
import pytest
from common import example, held, model
from scipy.signal import lfilter

CLOCK = "dy = q2*dW2; dx = y*dt + q1*dW1; phase ~ Normal(x, r)"
AGEING = "dz = q3*dW3; dy = z*dt + q2*dW2; dx = y*dt; phase ~ Normal(x, r)"
LEVEL = "dX = (m - X)/tau*dt + b*dW; y ~ Normal(X, s)"
NOISES = {"q2": 2e-5, "q1": 3e-4, "r": 2e-4}


def rates(n, seed=0):
    rng = np.random.default_rng(seed)
    walk, white = np.cumsum(rng.normal(0, 2e-5, n)), rng.normal(0, 3e-4, n)
    return walk + white + np.diff(rng.normal(0, 2e-4, n + 1))


def ou(n, keep, seed=0):
    x = np.random.default_rng(seed).standard_normal(n)
    for i in range(1, n):
        x[i] = keep * x[i - 1] + np.sqrt(1 - keep**2) * x[i]
    return x


def assert_same(far, near, **shifts):
    assert far.converged and near.converged
    assert far.loglik == pytest.approx(near.loglik, abs=1e-3)
    for name, value in near.params.items():
        assert far.params[name] - shifts.get(name, 0) == pytest.approx(value, abs=0.01 * near.stderr[name])
    assert far.stderr.to_numpy() == pytest.approx(near.stderr.to_numpy(), rel=0.01)


@pytest.mark.parametrize("offset", [1, 1e7])
def test_a_clock_with_offset_rates(offset):
    values = rates(20_000) + offset
    far, near = (model(CLOCK).fit(each, dt=1, values="rate") for each in (values, values - offset))
    assert_same(far, near)
    assert far.residuals().to_numpy() == pytest.approx(near.residuals().to_numpy(), abs=1e-6, nan_ok=True)
    for ours, theirs in (far.smooth(), near.smooth()), (far.forecast(3), near.forecast(3)):
        assert (ours.mean["y"] - offset).to_numpy() == pytest.approx(theirs.mean["y"].to_numpy(), abs=1e-6)
        moved = theirs.mean["x"] + offset * theirs.mean.index
        assert ours.mean["x"].to_numpy() == pytest.approx(moved.to_numpy(), rel=1e-14, abs=1e-5)
    assert far.allan()["data"].to_numpy() == pytest.approx(near.allan()["data"].to_numpy(), rel=1e-4)


def test_each_series_has_its_own_trend_at_uneven_times():
    rng, series = np.random.default_rng(0), np.arange(900) // 300
    t = np.cumsum(rng.integers(1, 9, 900)) / 4  # so that the trends are exact
    trend = (series - 1) * 2.0**23 + (1 + series) * 2.0**12 * t
    phase = np.cumsum(rates(900)) + trend
    far, near = (
        model(CLOCK).likelihood({"t": t, "phase": each, "id": series}, series="id")
        for each in (phase, phase - trend)
    )
    assert far.loglik(NOISES) == pytest.approx(near.loglik(NOISES), abs=1e-3)


def test_rates_with_a_trend():
    trend, at = 2.0**20 + 2.0**8 * np.arange(5000), {"q3": 1e-8, "q2": 2e-5, "r": 3e-4}
    values = rates(5000) + trend
    far, near = (model(AGEING).likelihood(each, dt=1, values="rate") for each in (values, values - trend))
    assert far.loglik(at) == pytest.approx(near.loglik(at), abs=1e-3)


@pytest.mark.parametrize("values", ["rate", "level"])
@pytest.mark.parametrize("offset", [981, 1e6])
def test_a_sensor_with_an_offset(offset, values):
    near = 2e-3 * ou(40_000, 0.99) + np.random.default_rng(1).normal(0, 0.01, 40_000)
    far = near + offset
    if values == "level":
        far = np.cumsum(near) / 64 + offset * np.arange(len(near)) / 64
    near = far - offset * (1 if values == "rate" else np.arange(len(near)) / 64)
    fits = [example("inertial_sensor").fit(each, dt=1 / 64, values=values) for each in (far, near)]
    assert_same(*fits, offset=offset)
    assert fits[0].smooth().mean["bias"].to_numpy() == pytest.approx(fits[1].smooth().mean["bias"], abs=1e-5)


@pytest.mark.parametrize("n", [300, 40_000])
@pytest.mark.parametrize("lines", [LEVEL, "dy = (m - y)/tau*dt + b*dB"], ids=["linear", "fractional"])
def test_a_small_scatter_about_a_large_mean(lines, n):
    noise = np.random.default_rng(1).normal(0, 4e-4, n) * (lines == LEVEL)
    values = 1e7 + 1e-3 * ou(n, 0.8) + noise
    ours = model(lines, "" if lines == LEVEL else "hurst = 0.45")
    far, near = (ours.fit(each, dt=1) for each in (values, values - 1e7))
    assert_same(far, near, m=1e7)
    ahead = [fit.forecast(3).mean.to_numpy() for fit in (far, near)]
    assert ahead[0] - 1e7 == pytest.approx(ahead[1], abs=1e-5)


@pytest.mark.parametrize("n", [300, 40_000])
def test_an_offset_of_both_input_and_output(n):
    u, keep = 1e7 + 2e-3 * ou(n, 0.9, seed=2), 0.8
    x = 1e7 + 1e-3 * ou(n, keep) + lfilter([0, 1 - keep], [1, -keep], u - 1e7)
    ours = model("dT = (u - T)/tau*dt + q*dW", 'inputs = ["u"]')
    assert_same(ours.fit({"T": x, "u": u}, dt=1), ours.fit({"T": x - 1e7, "u": u - 1e7}, dt=1))


@pytest.mark.parametrize("blank_rows", [True, False])
@pytest.mark.parametrize("name", ["one", "two"])
def test_inputs_long_before_the_first_output(name, blank_rows):
    """A diffuse start is as diffuse after any wait, so the rows before the first output change nothing."""
    second = {"one": "dX = (u - X)/tau*dt + q*dW", "two": "dX = (E - X)/tau*dt + q*dW1; dE = (u - E)/slow*dt"}
    ours, rng = model(f"{second[name]}; y ~ Normal(X, s)", 'inputs = ["u"]'), np.random.default_rng(0)
    at = {key: {"tau": 0.8, "q": 0.5, "slow": 2.5, "s": 0.3}[key] for key in ours.parameters}
    t = np.arange(3040.0) if blank_rows else np.r_[0, 3000:3040.0]
    data = {"t": t, "u": rng.normal(size=len(t)), "y": np.where(t < 3000, np.nan, rng.normal(size=len(t)))}
    whole, late = held(ours, at, data), held(ours, at, {key: each[-40:] for key, each in data.items()})
    for method in "loglik", "score", "hessian":
        found, expected = (getattr(ours.likelihood(each), method)(at) for each in (data, _tail(data)))
        assert found == pytest.approx(expected, rel=1e-9, abs=1e-9)
    smooth = whole.smooth()
    assert smooth.mean.to_numpy()[-40:] == pytest.approx(late.smooth().mean.to_numpy(), abs=1e-9)
    assert smooth.sd.to_numpy()[-40:] == pytest.approx(late.smooth().sd.to_numpy(), abs=1e-7)
    assert (smooth.sd.iloc[0] > 1e30).all()


def _tail(data):
    return {key: each[-40:] for key, each in data.items()}


@pytest.mark.parametrize("kind", ["allan", "spectrum"])
def test_the_response_to_inputs_starts_where_the_data_do(kind):
    t = np.arange(2000) / 12
    response = 280 + 3 * np.exp(-t / 11) + 14 * (t > 50) * -np.expm1(-(t - 50) / 11)
    data = {"t": t, "u": 280 + 14.0 * (t >= 50), "T": response + 0.117 * ou(2000, np.exp(-1 / 132))}
    fit = held(model("dT = (u - T)/tau*dt + q*dW", 'inputs = ["u"]'), {"tau": 11, "q": 0.05}, data)
    table = getattr(fit, kind)().query("count >= 8")
    assert (table["data"] / table["model"]).between(0.4, 2).all()
