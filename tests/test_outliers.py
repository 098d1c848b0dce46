"""A wild value is named, with its effect. Clean data are left in peace, and cost no refit."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from common import EXAMPLES, example
from scipy.signal import lfilter

import symssm
from symssm.cli import main
from symssm.results import outliers

OU, HIDDEN, FRACTIONAL = map(example, ("noisy_ou", "hidden_ou", "fractional_ou"))


def outlier_warnings(fit):
    return outliers.outlier_warnings(fit.record)


def path(times, seed=0, noise=0.3):
    rng, keep = np.random.default_rng(seed), np.exp(-0.2 * np.diff(times))
    x = rng.standard_normal(len(times))
    for i, k in enumerate(keep):
        x[i + 1] = k * x[i] + np.sqrt(1 - k * k) * x[i + 1]
    return x + noise * rng.standard_normal(len(times))


def spiked(y, rows, size=30):
    return y + size * np.isin(np.arange(len(y)), rows)


def named(warning):
    return [int(part.split(")")[0]) for part in warning.split("(index ")[1:]]


@pytest.mark.parametrize("rows", [[0], [1], [123], [299], [50, 51], [10, 70, 71, 72, 200]])
@pytest.mark.parametrize("even", [True, False])
def test_wild_values_are_named_with_the_estimates_without_them(rows, even):
    times = np.arange(300.0) if even else np.cumsum(np.random.default_rng(1).exponential(size=300))
    y = path(times)
    (warning,) = outlier_warnings(OU.fit(spiked(y, rows), time=times))
    assert named(warning) == rows
    without = OU.fit(spiked(y, rows) + np.where(spiked(0 * y, rows), np.nan, 0), time=times)
    after = warning.split("moves ")[1]
    name, _, _, _, value = after.split()[:5]
    assert float(value) == pytest.approx(without.params[name], rel=2e-3)


def test_the_users_own_row_in_a_shuffled_panel():
    times = np.tile(np.arange(6.0), 8)
    frame = pd.DataFrame({"id": np.arange(48) // 6, "t": times, "y": spiked(path(np.arange(48.0)), [29])})
    fit = OU.fit(frame.sample(frac=1, random_state=0), series="id")
    assert [named(warning) for warning in outlier_warnings(fit)] == [[29]]


def test_a_wild_rate_in_a_long_record():
    rng = np.random.default_rng(0)
    rates = lfilter([0.3], [1, -0.95], rng.standard_normal(100_000)) + rng.standard_normal(100_000)
    assert not outlier_warnings(HIDDEN.fit(rates, dt=0.1, values="rate"))
    rates[2**15] = 55.5
    (warning,) = outlier_warnings(HIDDEN.fit(rates, dt=0.1, values="rate"))
    assert "Y = 55.5 at row 32769" in warning


def test_a_wild_value_under_fractional_noise():
    y = lfilter([0.2], [1, -0.9], symssm.fgn(500, 0.7, seed=1))
    assert not outlier_warnings(FRACTIONAL.fit(y, dt=0.1))
    (warning,) = outlier_warnings(FRACTIONAL.fit(spiked(y, [77], 3), dt=0.1))
    assert named(warning) == [77] and "H from" in warning


def test_a_value_within_the_swing_of_a_wave_stands_out():
    y = np.sin(np.arange(400) / 2) + 0.003 * np.random.default_rng(0).standard_normal(400)
    data = OU.likelihood(spiked(y, [100], 0.1), dt=1).given
    assert outliers._standing_out(data, 5, [True])[-1] == (100, 0)


def test_what_the_model_explains_is_not_wild():
    times = np.r_[np.arange(100) / 100, 50, 100 + np.arange(100) / 100]
    y = path(times, 3, noise=0.01)
    assert outliers._standing_out((fit := OU.fit(y, time=times)).likelihood.given, 5, [True])
    assert not outlier_warnings(fit)


def test_clean_data_are_not_fitted_again(monkeypatch):
    monkeypatch.setattr(outliers, "_refit", None)
    for seed in range(20):
        assert not outlier_warnings(OU.fit(path(np.arange(300.0), seed), dt=1))


def test_a_loggers_file_through_the_command(tmp_path):
    """Each message names the flag that gets past it."""
    dates = pd.date_range("2023-11-03", periods=300, freq="h", tz="America/New_York")
    y = spiked(path(np.arange(300.0)), [60]).astype(object)
    y[[5, 9]] = -9999, ">14.8"
    log = pd.DataFrame({"Day": dates.strftime("%F"), "Clock": dates.strftime("%H:%M"), "°C": y})
    pd.concat([log[:120], log[100:]]).to_csv(tmp_path / "log.csv", index=False, encoding="cp1252")
    command = ["fit", str(EXAMPLES / "noisy_ou.toml"), str(tmp_path / "log.csv"), "--json"]
    command += [
        "--column",
        "y=2",
        "--time",
        "Day",
        "--time",
        "Clock",
        "--time-unit",
        "h",
        "--origin",
        "2023-01-01",
    ]
    for remedy in "--missing text", "--missing -9999", "--duplicates drop", "--timezone America/New_York":
        assert remedy.removesuffix("America/New_York") in CliRunner().invoke(main, command).stderr.replace(
            "'", ""
        )
        command += remedy.split()
    found = json.loads(CliRunner().invoke(main, command).stdout)
    y[[5, 9]] = np.nan
    assert found["loglik"] == pytest.approx(OU.fit(y.astype(float), dt=1).loglik)
    assert any("wild" in warning and "line 62 of log.csv" in warning for warning in found["warnings"])
