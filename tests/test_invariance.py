"""A fit does not depend on how its data are written down."""

import numpy as np
import pandas as pd
import pytest
from common import model
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

BOUNDS = "[parameters]\nm = {}\ntau = { min = 0 }\nsd = { min = 0 }\n"
NOISY = BOUNDS + "s = { min = 0 }\n"
RELAXING = "dX = (m - X)/tau*dt + sd*sqrt(2/tau)*dW"
SEASON = "dX = (m + A*sin(w*t) + B*cos(w*t) - X)/tau*dt + sd*sqrt(2/tau)*dW; y ~ Normal(X, s)"
MODELS = {
    "level": model(f"{RELAXING}; y ~ Normal(X, s)", NOISY),
    "season": model(SEASON, NOISY + "A = {}\nB = {}\nw = { min = 0 }"),
    "seen": model("dy = (m - y - (y - m)^3/(4*sd^2))/tau*dt + sd*sqrt(2/tau)*dW", BOUNDS),
}
CASES = [("level", 0, 1), ("level", 12, 1), ("level", 3, 30), ("season", 0, 1), ("seen", 0, 1)]
seeds, powers = st.integers(0, 1000), st.integers(-6, 6)


def seeded(test):
    cases = pytest.mark.parametrize(("name", "out", "series"), CASES)
    return cases(
        settings(max_examples=3, deadline=None, derandomize=True, database=None, phases=[Phase.generate])(
            test
        )
    )


def drawn(name, out, series, seed):
    """Euler's scheme on a fine grid, read at uneven whole hours from `out` standard deviations away."""
    rng, hours = np.random.default_rng(seed), 900 // series
    x, path = out + rng.standard_normal(series), []
    for t in np.arange(10 * hours) / 10:
        path.append(x)
        pull = 3 * np.sin(t / 8) * (name == "season") - x - x**3 / 4 * (name == "seen")
        x = x + pull / 200 + 0.1 * rng.standard_normal(series)
    times = np.append(0, np.sort(rng.choice(np.arange(1, hours), hours // 3, replace=False)))
    y = np.array(path)[10 * times].T + rng.normal(0, 0.3 * (name != "seen"), (series, len(times)))
    return pd.DataFrame(
        {"t": np.tile(times, series) * 1.0, "y": y.ravel(), "id": np.arange(series).repeat(len(times))}
    )


def fitted(name, data, unit=1.0, **options):
    return MODELS[name].fit(
        data, series="id", fixed={"w": 1 / 8 / unit} if name == "season" else {}, **options
    )


def assert_same(one, other, unit=1.0, scale=1.0, offset=0.0):
    assert one.converged and other.converged and (one.starts, one.nobs) == (other.starts, other.nobs)
    assert other.loglik + other.nobs * np.log(scale) == pytest.approx(one.loglik, abs=2e-3)
    back = {"tau": other.params["tau"] / unit, "sd": other.params["sd"] / scale}
    for name, value in (back | {"m": (other.params["m"] - offset) / scale}).items():
        assert value == pytest.approx(one.params[name], abs=0.02 * one.stderr[name])


@seeded
@given(seed=seeds, power=powers, origin=st.sampled_from([-500.0, 2.45e6, 1.7e9]))
def test_the_origin_and_unit_of_time(name, out, series, seed, power, origin):
    data, unit = drawn(name, out, series, seed), 10.0**power
    assert_same(fitted(name, data), fitted(name, data.assign(t=(data["t"] + origin) * unit), unit), unit)


@seeded
@given(seed=seeds, zone=st.sampled_from([None, "Europe/Berlin"]), days=st.booleans())
def test_dates_against_numbers(name, out, series, seed, zone, days):
    data, unit = drawn(name, out, series, seed), 1 / 24 if days else 1.0
    dates = pd.Timestamp("2024-03-20", tz=zone) + pd.to_timedelta(data["t"], "h")
    dated = fitted(name, data.assign(t=dates), unit, time_unit="D" if days else "h")
    assert_same(fitted(name, data), dated, unit)


@seeded
@given(seed=seeds, power=powers, offset=st.sampled_from([-981.0, 1e4, 1e7]))
def test_the_offset_and_scale_of_the_data(name, out, series, seed, power, offset):
    data, scale = drawn(name, out, series, seed), 10.0**power
    moved = fitted(name, data.assign(y=(data["y"] + offset) * scale))
    assert_same(fitted(name, data), moved, scale=scale, offset=offset * scale)


@seeded
@given(seed=seeds)
def test_blank_rows_anywhere(name, out, series, seed):
    data, rng = drawn(name, out, series, seed), np.random.default_rng(seed)
    span = data["t"].max()
    blanks = pd.DataFrame(
        {"t": rng.uniform(-span, 2 * span, 60), "y": np.nan, "id": rng.integers(series, size=60)}
    )
    assert_same(fitted(name, data), fitted(name, pd.concat([data, blanks]).sort_values(["id", "t"])))
