"""What the pictures show, and the command's options for validating a fit."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from common import EXAMPLES, HIDDEN, OU, example, held, model, ou_fit
from matplotlib.figure import Figure
from test_diagnostics import ROOM, heated

import symssm
from symssm.cli import main
from symssm.plots.marks import WARNING

UNITS = '\n[units]\nt = "h"\ny = "°C"\nu = "$kW^"\nk = "K/kWh"'
HEATED = {"k": 1, "a": 0.5, "b": 1}


def panels(fit, kind="overview", **options):
    return {axes.get_title("left"): axes for axes in fit.plot(kind, figure=Figure(), **options).axes}


def drawn(axes):
    return {line.get_label(): line.get_ydata() for line in axes.lines}


def test_a_driven_model_shows_its_inputs_its_free_run_and_its_units(tmp_path):
    table = heated(0, 600)
    fit = held(model(ROOM, 'inputs = ["u"]' + UNITS), HEATED, table, dt=1)
    shown = panels(fit)
    np.testing.assert_allclose(drawn(shown["y: observed"])["smoothed"], fit.smooth().mean["X"])
    np.testing.assert_allclose(drawn(shown["y: free run"])["free run"], fit.predict(math.inf).mean["y"])
    np.testing.assert_allclose(shown["u: input"].lines[0].get_ydata(), table["u"])
    assert all(axes.get_xlabel() and axes.get_ylabel() for axes in shown.values())
    assert (shown["y: observed"].get_xlabel(), shown["y: observed"].get_ylabel()) == ("time (h)", "y (°C)")
    assert "k (K/kWh)" in fit.summary()
    future = {"steps": 3, "inputs": {"u": 1}}
    ahead = drawn(panels(fit, "forecast", **future)["y: observed"])["forecast"]
    np.testing.assert_allclose(ahead, fit.forecast(**future).outputs.mean["y"])
    fit.report(tmp_path / "report.html")
    assert "free run" in (page := (tmp_path / "report.html").read_text("utf-8")) and "y (°C)" in page


def test_the_pictures_of_the_residuals_agree_with_the_text():
    table = heated(1, 600, delayed=0.5)
    table.loc[300, "y"] += 9
    fit = held(model(ROOM, 'inputs = ["u"]'), HEATED, table, dt=1)
    found, shown = fit.diagnostics(), panels(fit, "residuals")
    red = " ".join(title for title, axes in shown.items() if axes._left_title.get_color() == WARNING)
    tests = found.table.loc["y", "rejected"]
    assert tests.any() and not tests.all() and [test in red for test in tests.index] == tests.tolist()
    rings = drawn(next(iter(shown.values())))["outlier"]
    assert 300 in found.outliers["row"].tolist() and sorted(rings) == sorted(found.outliers["residual"])


def test_error_bars_are_drawn():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"t": rng.exponential(1, 40).cumsum(), "y": rng.normal(size=40)})
    table["bar"] = rng.uniform(0.1, 0.5, 40)
    bars = model("dX = -a*X*dt + dW; y ~ LogNormal(X, 0.1); z ~ Normal(X, bar)", 'inputs = ["bar"]')
    shown = panels(held(bars, {"a": 0.5}, table.assign(z=table["y"], y=np.exp(table["y"]))), "states")
    segments = np.array(shown["z: observed"].containers[0].lines[2][0].get_segments())
    np.testing.assert_allclose(np.ptp(segments[:, :, 1], axis=1), 2 * table["bar"])
    assert "bar: input" not in shown


def test_a_sensor_with_quantisation_noise_is_shown_as_its_rate():
    angle = np.round(0.4 * np.arange(1000) + np.random.default_rng(0).normal(0, 0.1, 1000).cumsum(), 1)
    fit = held(model("dx = f*dt + q*dW; y ~ Normal(x, r)"), {"f": 0.8, "q": 0.14, "r": 0.03}, angle, dt=0.5)
    shown = drawn(panels(fit, "states")["y: rate of change"])
    np.testing.assert_allclose(shown["data"][1:], np.diff(angle) / 0.5)
    np.testing.assert_allclose(shown["smoothed"], 0.8)


def test_many_outputs_stay_on_one_page():
    names = [f"y{k}" for k in range(20)]
    lines = "; ".join(["dX = -a*X*dt + dW", *(f"{name} ~ Normal(X, 1)" for name in names)])
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 20)), columns=names)
    table.loc[30, "y13"] = 12
    figure = held(model(lines), {"a": 5}, table, dt=1).plot(figure=Figure())
    assert len(figure.axes) <= 12 and figure.get_figheight() <= 11
    assert "y13: observed" in [axes.get_title("left") for axes in figure.axes]


def test_a_long_record_is_thinned_and_has_an_allan_deviation():
    fit = held(example("hidden_ou"), HIDDEN, np.random.default_rng(0).normal(size=4500), dt=1, values="rate")
    shown = panels(fit)
    assert max(len(line.get_xdata()) for axes in shown.values() for line in axes.lines) < 2000
    np.testing.assert_allclose(drawn(shown["Y: Allan deviation of the rate"])["model"], fit.allan()["model"])


def test_the_scaling_plot_has_the_slope_of_the_hurst_index():
    rough, truth = example("fractional_ou"), {"a": 0, "H": 0.3, "eps": 1}
    fit = held(rough, truth, rough.simulate(truth, n=4000, dt=0.1, x0=0, seed=0))
    for line in panels(fit)["X: scaling of increments"].lines:
        assert np.polyfit(*np.log(line.get_data()), 1)[0] == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("alan", {}, "Did you mean 'allan'"),
        ("states", {"horizon": 2}, "goes with plot\\('predictions'\\)"),
        ("predictions", {"horizons": 2}, "Did you mean 'horizon'"),
        ("effects", {}, "no random effects"),
        ("paths", {"names": "Z"}, "no state 'Z'"),
    ],
)
def test_a_bad_request_is_explained(kind, options, words):
    with pytest.raises(symssm.ModelError, match=words):
        ou_fit(0).plot(kind, figure=Figure(), **options)


def test_the_command_validates_a_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ou = example("noisy_ou")
    pd.concat([ou.simulate(OU, n=99, dt=0.5, seed=k).assign(id=k) for k in (1, 2)]).to_csv(
        "y.csv", index=False
    )

    def run(line):
        return CliRunner().invoke(
            main, ["fit", str(EXAMPLES / "noisy_ou.toml"), "y.csv", "--series", "id", *line.split()]
        )

    done = run(
        "--json --diagnostics --predict p.csv --horizon 2 --prediction-errors e.csv --residuals r.csv "
        "--paths d.csv --count 3 --seed 1 --times 1,1.25 --show-series 2 --spectrum s.csv "
        "--frequencies 0.1,0.2 --allan a.csv --taus 1 --plot p.png --plot-kind predictions"
    )
    fit = ou.fit("y.csv", series="id")
    assert done.exit_code == 0 and json.loads(done.stdout)["diagnostics"]["ok"] == fit.diagnostics().ok
    for name, column, expected in (
        ("p", "y_sd", fit.predict(2).sd["y"]),
        ("e", "rmse", fit.prediction_errors(2)["rmse"]),
        ("r", "y", fit.residuals()["y"]),
        ("d", "X", fit.paths(3, [1, 1.25], 1, series=fit.likelihood.data.labels[1])["X"]),
        ("s", "data", fit.spectrum([0.1, 0.2], series=fit.likelihood.data.labels[1])["data"]),
        ("a", "model", fit.allan(1)["model"]),
    ):
        np.testing.assert_allclose(pd.read_csv(f"{name}.csv")[column], expected)
    assert Path("p.png").exists()
    assert (
        "needs one --horizon" in run("--predict p.csv").stderr
        and "goes with --allan" in run("--taus 1").stderr
    )
