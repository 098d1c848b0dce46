"""Twin maxima are named by a check and by a fit, with the bound that picks one."""

import re
import time

import numpy as np
import pytest
from common import example, model

from symssm import structure

ORAL = "dg = -ka*g*dt; dc = (ka*g - ke*c)*dt; g(0) = 320; c(0) = 0; y ~ Normal(c/V, s)"
POSITIVE = "[parameters]\nka = { min = 0 }\nke = { min = 0 }\nV = { min = 0 }\ns = { min = 0 }"


@pytest.mark.parametrize(
    ("lines", "rest", "changed"),
    [
        (ORAL, "", {"ka ke V"}),
        (ORAL.replace("ke", "CL/V"), "", {"ka V"}),
        (ORAL.replace("ke", "exp(l)"), "", {"ka l V"}),
        ("dz = -a*z*dt + b*dW; dx = (z - k*x)*dt; y ~ Normal(x, s)", "", {"a k"}),
        ("dz = (u - z)/p*dt; dx = (K*z - x)/q*dt; y ~ Normal(x, s)", 'inputs = ["u"]', {"p q"}),
        ("dx = v*dt; dv = (-a*x - g*v)*dt + b*dW; y ~ Normal(x + c*v, s)", "", {"c"}),
        (ORAL + "; z ~ Normal(g, s)", "", set()),
        ("dz = -a*z*dt + b*dW1; dx = -k*x*dt + c*dW2; y ~ Normal(x + z, s)", "", set()),  # a plain symmetry
    ],
)
def test_twins_are_found_however_the_model_is_written(lines, rest, changed):
    assert {" ".join(each.changed) for each in structure.twins(model(lines, rest).spec, {})} == changed


def test_a_check_names_twins_unless_a_bound_or_a_fixed_value_picks_one():
    (text,) = model(ORAL, POSITIVE).check().symmetries
    assert "ka may swap with ke" in text and "V" in text and "min" in text
    assert not model(ORAL, POSITIVE).check(fixed={"V": 32}).symmetries
    apart = POSITIVE.replace("ka = { min = 0", "ka = { min = 0.4").replace(
        "ke = { min = 0", "ke = { min = 0, max = 0.4"
    )
    assert not model(ORAL, apart).check().symmetries


def test_symmetries_do_not_depend_on_the_clock(monkeypatch, tmp_path):
    monkeypatch.setenv("SYMSSM_CACHE_DIR", str(tmp_path))
    ticks = iter(range(0, 10**12, 1000))
    monkeypatch.setattr(time, "thread_time", lambda: next(ticks))
    spec = model("dz = -p*z*dt + q*dW1; dx = -u*x*dt + v*dW2; y ~ Normal(x + z, e)").spec
    assert structure.verdict(spec, {}).swaps and structure.verdict(spec, {}).identifiable


@pytest.mark.parametrize("hour", [1, 3600])
def test_a_fit_gives_its_twin_and_a_bound_between_them(hour):
    ours, t = model(ORAL, POSITIVE), np.arange(49) / 2
    y = 10 * 1.5 / 1.42 * (np.exp(-0.08 * t) - np.exp(-1.5 * t)) + np.random.default_rng(0).normal(0, 0.3, 49)
    fit = ours.fit({"t": t * hour, "y": y})
    (text,) = (each for each in fit.warnings if "twin" in each)
    ka, ke, volume = (float(re.search(rf"{name} = ([-\d.e]*\d)", text)[1]) for name in ("ka", "ke", "V"))
    assert [ke, ka, volume * ke / ka] == pytest.approx(fit.params[["ka", "ke", "V"]].tolist(), rel=2e-3)
    name, side, bound = re.search(r"Bound (\w+) with (min|max) = (\S+)", text).groups()
    other = {"ka": ka, "ke": ke, "V": volume}[name]
    assert (
        (fit.params[name] > float(bound) > other)
        if side == "min"
        else (fit.params[name] < float(bound) < other)
    )


@pytest.mark.parametrize("name", ["oscillator", "hidden_ou", "noisy_ou"])
def test_the_examples_have_no_twins(name):
    assert structure.twins(example(name).spec, {}) == ()
