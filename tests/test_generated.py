"""The generated module, as a user imports and calls it."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from common import EXAMPLES
from fractional_models import FOU, FOU_TRUTH
from numpy.testing import assert_allclose, assert_array_equal

import symssm
from symssm.support.sources import stamp

OU = symssm.load(EXAMPLES / "noisy_ou.toml")
DATA = np.random.default_rng(0).normal(size=60).cumsum()


@pytest.mark.parametrize(("model", "truth"), [(OU, {"a": 0.5, "b": 1, "s": 0.3}), (FOU, FOU_TRUTH)])
def test_it_gives_the_likelihood_of_the_model(model, truth, tmp_path):
    module = runpy.run_path(model.generate(tmp_path))
    theta, held = [truth[name] for name in module["PARAMETERS"]], {"a": truth["a"]}
    for name in "loglik", "score", "hessian":
        assert_array_equal(
            module[name](theta, DATA, dt=0.5), getattr(model.likelihood(DATA, dt=0.5), name)(truth)
        )
        assert module[name].__doc__
    assert module["score"](truth, DATA, dt=0.5, fixed=held).shape == (len(theta) - 1,)


def test_it_runs_its_own_code_and_leaves_the_model_alone(tmp_path):
    path = FOU.generate(tmp_path)
    text, expected = path.read_text("utf-8"), FOU.likelihood(DATA, dt=1).loglik
    before = expected(FOU_TRUTH)
    edited = text.replace("eps = theta[2]", "eps = 2 * theta[2]")
    path.write_text(edited, "utf-8")
    found = runpy.run_path(path)["loglik"](FOU_TRUTH, DATA, dt=1)
    assert found == pytest.approx(expected({**FOU_TRUTH, "eps": 2 * FOU_TRUTH["eps"]}), rel=1e-12)
    assert FOU.likelihood(DATA, dt=1).loglik(FOU_TRUTH) == before


def test_importing_it_needs_no_sympy_and_calling_it_compiles_nothing_new(tmp_path, monkeypatch):
    expected = OU.likelihood(DATA, dt=1).loglik([0.5, 1, 0.3])
    script = f"""
import sys, {OU.generate(tmp_path).stem} as module
assert "sympy" not in sys.modules
print(module.loglik([0.5, 1, 0.3], {DATA.tolist()}, dt=1))
"""
    monkeypatch.setenv("SYMSSM_QUIET", "0")
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (ended.stderr, float(ended.stdout)) == ("", expected)


def test_one_model_never_overwrites_another(tmp_path):
    models = [symssm.loads((EXAMPLES / f"{name}.toml").read_text()) for name in ("noisy_ou", "hidden_ou")]
    paths = [model.generate(tmp_path) for model in models]
    assert [model.generate(tmp_path) for model in models] == paths and len({*tmp_path.iterdir()}) == 2
    assert [runpy.run_path(path)["PARAMETERS"] for path in paths] == [model.parameters for model in models]


def test_the_example_hands_it_to_scipy(monkeypatch):
    monkeypatch.delitem(sys.modules, "model", raising=False)
    found = runpy.run_path(str(EXAMPLES / "generated_module.py"))
    fit = found["model"].fit(found["data"])
    assert_allclose([found["found"].x, found["errors"]], [fit.params, fit.stderr], rtol=1e-3)


def test_a_file_that_is_written_again_gets_a_new_key_in_the_same_process(tmp_path):
    before = stamp(path := OU.generate(tmp_path))
    path.write_bytes(path.read_bytes() + b"# edited\n")
    assert stamp(path) != before
