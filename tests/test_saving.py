"""Saved fits, pickles, pictures, and the files that the command writes."""

import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from common import EXAMPLES, OU, SENSOR, example, held, model, ou_fit

import symssm
from symssm.cli import main

FIXTURE = Path(__file__).parent / "saved" / "fit-v1.json"


@pytest.fixture(scope="module")
def path_and_fit():
    model = example("inertial_sensor")
    path = model.simulate({**SENSOR, "arw": 0}, n=600, dt=0.1, seed=2)
    return path, model.fit(path)


def test_a_version_1_file_still_opens():
    fit, stored = symssm.load_fit(FIXTURE), json.loads(FIXTURE.read_bytes())
    assert stored["version"] == 1 and dict(fit.params) == stored["params"]
    assert fit.at_bound == ("arw",) and fit.conf_int().loc["arw", "upper"] > 0
    assert fit.derived["bias_sd"] == pytest.approx(fit.params["q"] * np.sqrt(fit.params["tau"] / 2))
    assert "at its bound" in fit.summary() and fit.starts == {"bias": "stationary", "angle": "diffuse"}


def test_a_new_process_with_an_empty_cache_gives_the_same_summary(path_and_fit, tmp_path):
    path_and_fit[1].save(tmp_path / "fit.json")
    assert (tmp_path / "fit.json").stat().st_size < 5000
    script = (
        "import symssm, sys; print(symssm.load_fit(sys.argv[1]).summary()); assert 'sympy' not in sys.modules"
    )
    settings = {**os.environ, "SYMSSM_CACHE_DIR": str(tmp_path / "empty"), "PYTHONUTF8": "1"}
    command = [sys.executable, "-c", script, tmp_path / "fit.json"]
    shown = subprocess.run(command, env=settings, capture_output=True, encoding="utf-8", check=True).stdout
    assert shown == f"{path_and_fit[1].summary()}\n"


def test_data_are_attached_again(path_and_fit, tmp_path):
    (path, fit), file = path_and_fit, tmp_path / "fit.json"
    fit.save(file)
    bare, whole = symssm.load_fit(file), symssm.load_fit(file, path)
    assert json.dumps(bare.to_dict()) == json.dumps(fit.to_dict())
    pd.testing.assert_frame_equal(bare.cov, fit.cov)
    assert symssm.compare(bare, fit)["delta_aic"].tolist() == [0, 0]
    bare.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == file.read_bytes()
    with pytest.raises(symssm.DataError, match="needs the data"):
        bare.smooth()
    pd.testing.assert_frame_equal(whole.forecast(3).sd, fit.forecast(3).sd)
    pd.testing.assert_frame_equal(whole.profile("bias_sd"), fit.profile("bias_sd"))
    with pytest.raises(symssm.DataError, match="not the data that were fitted"):
        symssm.load_fit(file, path, dt=0.2)


def test_a_fit_applies_to_new_data():
    fit, new = ou_fit(0), example("noisy_ou").simulate(OU, n=70, dt=0.2, seed=9)
    applied, same = fit.apply(new), held(fit.model, fit.params, new)
    assert (applied.loglik, applied.nobs, fit.nobs) == (pytest.approx(same.loglik), 71, 151)
    pd.testing.assert_frame_equal(applied.smooth().mean, same.smooth().mean)
    pd.testing.assert_frame_equal(applied.conf_int(), fit.conf_int())
    assert "from other data" in applied.summary()
    with pytest.raises(symssm.DataError, match="applied to others"):
        applied.profile("a")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: "[1]", "not a saved fit"),
        (lambda text: text.replace('"version": 1', '"version": 9'), "format version 9"),
        (lambda text: text.replace('"covariance"', '"other"'), "lacks 'covariance'"),
        (lambda text: text.replace('"drift": "', '"drift": "print(1) + '), "damaged"),
    ],
)
def test_a_bad_file_is_explained(change, message, tmp_path):
    (tmp_path / "fit.json").write_text(change(FIXTURE.read_text()))
    with pytest.raises(symssm.DataError, match=message):
        symssm.load_fit(tmp_path / "fit.json")


def test_models_likelihoods_and_fits_pickle(path_and_fit):
    model = example("fractional_ou")
    rough = model.fit(model.simulate({"a": 1, "H": 0.3, "eps": 1}, n=200, dt=0.1, x0=0, seed=0))
    for fit in path_and_fit[1], rough:
        text, copy = fit.summary(), pickle.loads(pickle.dumps(fit))
        assert copy.summary() == text == pickle.loads(pickle.dumps(text))
        assert copy.likelihood.loglik(fit.params) == pytest.approx(fit.loglik)
        pd.testing.assert_frame_equal(
            pickle.loads(pickle.dumps(copy.forecast(2))).outputs.sd, fit.forecast(2).outputs.sd
        )


def test_the_command_writes_every_file_and_labels_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels, model = ["=1+1", "<b>$x^$</b>"], example("noisy_ou")
    paths = [model.simulate(OU, n=100 + k, dt=0.5, seed=k).assign(id=label) for k, label in enumerate(labels)]
    pd.concat(paths).to_csv("data.csv", index=False)
    Path("a&amp;b.toml").write_bytes((EXAMPLES / "noisy_ou.toml").read_bytes())
    line = (
        "fit a&amp;b.toml data.csv --series id --out fit.json --states states.csv --report report.html --plot"
    )
    refused = CliRunner().invoke(main, [*line.split(), "fit.xyz"])
    assert refused.exit_code == 2 and not Path("fit.json").exists()
    assert CliRunner().invoke(main, [*line.split(), "fit.png"], catch_exceptions=False).exit_code == 0

    fit, states = symssm.load_fit("fit.json", "data.csv", series="id"), pd.read_csv("states.csv")
    assert list(states) == ["series", "t", "X", "X_sd"] and set(states["series"]) == {"'=1+1", labels[1]}
    np.testing.assert_allclose(states["X_sd"], fit.smooth().sd["X"])
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")
    page = Path("report.html").read_text(encoding="utf-8")
    assert "<h1>Fit of a&amp;amp;b</h1>" in page and "whiteness" in page
    assert 'src="data:image/png' in page and not re.search(r"<(script|link|b)\b", page)


def test_fits_of_the_same_rates_compare_though_one_model_sums_them():
    rates = 3 + np.random.default_rng(0).normal(size=200)
    exact, rounded = (
        model(f"dX = g*dt + q*dW{more}").fit(rates, dt=2, values="rate", fixed=fixed)
        for more, fixed in (("", None), ("; y ~ Normal(X, s)", {"s": 0}))
    )
    np.testing.assert_allclose(symssm.compare(exact, rounded)["loglik"], exact.loglik)
