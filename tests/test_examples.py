"""The example scripts run, and find the values that they simulated."""

import runpy
import sys

import pandas as pd
import pytest
from common import EXAMPLES


@pytest.mark.parametrize(
    "name",
    [
        "inertial_sensor",
        "building",
        "light_curve",
        "panel",
        "interest_rate",
        "epidemic",
        "predator_prey",
        "windy_building",
    ],
)
def test_an_example_recovers_its_truth(name):
    found = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    fit = found["fit"]
    assert fit.converged and (abs(fit.params - pd.Series(found["truth"])) < 3.5 * fit.stderr).all()


def test_the_linear_papers_study_shows_the_cost_of_a_wrong_start(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "--replications", "8", "--n", "300000", "--out", str(tmp_path)])
    runpy.run_path(str(EXAMPLES / "linear_paper.py"), run_name="__main__")
    b = pd.read_csv(tmp_path / "table.csv", index_col=[1, 0]).loc["b", "mean"]
    assert b["(ii) m0=1"] > b["(iv) m0=1, drop=1000"] > b["(i) m0=0"]
    assert (tmp_path / "histograms.png").exists() and (tmp_path / "filter.png").exists()


def test_the_fractional_papers_study_nears_its_limit(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "--replications", "20"])
    found = runpy.run_path(str(EXAMPLES / "fractional_paper.py"))
    spread = found["tables"][0.001].loc["trapezoid", "sd / eps"]
    assert found["limit"] == pytest.approx({"m": 2.30, "k": 2.41}, abs=0.01)
    assert dict(spread) == pytest.approx(found["limit"], rel=0.4)


def test_scipy_and_emcee_agree_with_the_fit():
    found = runpy.run_path(str(EXAMPLES / "other_optimisers.py"))
    fit, draws = found["fit"], found["draws"]
    assert found["found"].x == pytest.approx(fit.params.to_numpy(), rel=1e-3)
    assert (abs(draws.mean(axis=0) - fit.params) < fit.stderr).all()
    assert draws.std(axis=0) == pytest.approx(fit.stderr.to_numpy(), rel=0.3)
