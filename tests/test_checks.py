"""model.check(): the conditions, and what a design would measure."""

import contextlib
import json
import random

import numpy as np
import pytest
from common import PAPER, example, model

import symssm

H = "hurst = 0.4"
COUPLED = "dX = (k*Z - X)*dt + dW1; dZ = -2*Z*dt + dW2; y ~ Normal(X, 1)"
CYCLE = "dX = Z*dt; dZ = V*dt; dV = -(a*X + b*Z + c*V)*dt + dW; y ~ Normal(X, 1)"
RING = "; ".join(f"dX{i} = (k{(i - 1) % 4}*X{(i - 1) % 4} - (k{i} + e)*X{i})*dt + dW{i}" for i in range(4))


def positive(names):
    return "[parameters]\n" + "".join(f"{name} = {{ min = 0 }}\n" for name in names.split())


def test_the_papers_model_meets_every_condition():
    report = example("hidden_ou").check()
    assert list(report.conditions) == ["stable", "noise", "controllable", "hamiltonian", "smooth"]
    assert {(each.holds, each.evidence) for each in report.conditions.values()} == {(True, "proved")}
    assert (report.ok, report.identifiable, report.stderr) == (True, True, None)


@pytest.mark.parametrize(
    ("lines", "rest", "name", "holds", "evidence", "words"),
    [
        ("dX = -a*X*dt + dW", "", "stable", False, "refuted", "where a <= 0, as at a = -"),
        ("dX = -a*X*dt + dW", positive("a"), "stable", True, "proved", "On a bound it fails, where a = 0"),
        ("dX = -exp(k)*X*dt + dW", "", "stable", True, "proved", ""),
        ("dX = q*dW", "", "stable", False, "refuted", "X has no stationary law"),
        (CYCLE, positive("a b c"), "stable", False, "refuted", "where b*c <= a"),
        (RING, positive("e k0 k1 k2 k3"), "stable", True, "proved", ""),
        ("dX = -(k^2 - k + 1)*X*dt + dW", "", "stable", True, "sampled", ""),
        (CYCLE, "", "noise", False, "refuted", "X has no noise of its own"),
        (
            "dX = -X*dt + dW1; dZ = -Z*dt + r*dW1 + sqrt(1 - r^2)*dW2; y ~ Normal(X, 1)",
            "[parameters]\nr = { min = -1, max = 1 }",
            "smooth",
            True,
            "proved",
            "",
        ),
        ("dX = -abs(k - 1)*X*dt + dW", "", "smooth", False, "refuted", "where k = 1"),
        (COUPLED, "", "controllable", False, "refuted", "fails where k = 0: Z cannot be seen"),
        (COUPLED, positive("k"), "controllable", True, "proved", "k = 0"),
        (COUPLED.replace("k*Z", "k"), "", "controllable", False, "refuted", "Z cannot be seen"),
        (
            "dX = -a*X*dt + dW1; dZ = -k*Z*dt + dW2; y ~ Normal(X + Z, 1)",
            positive("a k"),
            "controllable",
            False,
            "refuted",
            "where a = k: X and Z cannot be seen separately",
        ),
        ("dX = q*dW; y ~ Normal(X, r)", positive("q r"), "hamiltonian", True, "proved", ""),
        ("dX = V*dt; dV = -X*dt; y ~ Normal(X, r)", "", "hamiltonian", False, "sampled", "never decays"),
        ("dX = (m - k*X)*dt + dB", H, "lipschitz", True, "proved", ""),
        ("dX = a*X/(1 + X^2)*dt + dB", H, "lipschitz", True, "proved", ""),
        ("dX = (a*X - X^3)*dt + dB", H, "lipschitz", False, "refuted", "like the power 2"),
        ("dX = a*X*Z*dt + dB1; dZ = dB2", H, "lipschitz", False, "refuted", "infinity"),
        ("dX = a*sin(X^2)*dt + dB", H, "lipschitz", False, "sampled", "no bound"),
        ("dX = a*sign(X)*dt + dB", H, "lipschitz", False, "sampled", "X = 0"),
        ("dX = a*dt + (2 + sin(X))*dB", H, "bounded_sigma", True, "proved", ""),
        ("dX = a*dt + sqrt(1 + X^2)*dB", H, "bounded_sigma", False, "refuted", "like the power 1"),
        ("dX = a*dt + sqrt(X)*dB", H, "bounded_sigma", False, "refuted", "X = -1"),
        ("dX = a*dt + (2 + sin(X))*dB", H, "invertible", True, "proved", ""),
        ("dX = a*dt + X*dB", H, "invertible", False, "refuted", "X = 0"),
        ("dX = a*dt + (X - 3.3)*dB", H, "invertible", False, "refuted", "X = 3.3"),
        ("dX = a*dt + cos(X)*dB", H, "invertible", False, "refuted", "X = 1.571"),
        ("dX = a*dt + dB/(1 + X^2)", H, "invertible", False, "refuted", "infinity"),
        ("dX = a*dt + X*dB1; dZ = Z*dB2", H, "commutative", True, "proved", ""),
        ("dX = a*tanh(X)*dt + dB", H, "growth", True, "proved", ""),
        ("dX = (m - k*X)*dt + sqrt(1 + X^2)*dB", H, "growth", True, "proved", ""),
        ("dX = -k*X*dt + dB", H, "growth", False, "refuted", "does not need this"),
        ("dX = a*dt + dB", H, "hurst_range", True, "proved", ""),
        ("dX = a*dt + dB", "hurst = 0.7", "hurst_range", False, "refuted", "0.7"),
    ],
)
def test_a_condition_of_a_theorem_never_stops_a_fit(lines, rest, name, holds, evidence, words):
    report = model(lines, rest).check()
    condition = report.conditions[name]
    assert (condition.holds, condition.evidence) == (holds, evidence)
    assert words in condition.detail
    assert not any(each.fatal for each in report.conditions.values())
    assert report.ok == (report.identifiable is not False)


@pytest.mark.parametrize(
    ("lines", "rest", "name", "words"),
    [
        ("dX = a*dt + dB1; dZ = X*dB2", H, "commutative", "[0, 1]"),
        ("dX = a*dt + dB1; dZ = X*dB1", H, "invertible", "2 by 1"),
        ("dX = a*dt + dB1 + dB2; dZ = X*(dB1 + dB2)", H, "invertible", "singular everywhere"),
        ("dX = -a*X*dt; X(0) = 1", "", "noise", "No noise reaches X"),
        ("dX = -a*X*dt + dW; dZ = -Z*dt + dW", "", "noise", "some combination of X and Z"),
    ],
)
def test_what_makes_a_fit_meaningless_fails_the_check(lines, rest, name, words):
    report = model(lines, rest).check()
    assert (report.ok, report.conditions[name].holds, report.conditions[name].fatal) == (False, False, True)
    assert words in report.conditions[name].detail


def random_expression(rng, names, depth):
    if depth == 0:
        return rng.choice([*names, *names, "2", "1e-9", "pi"])
    forms = ["({}+{})", "({}-{})", "({}*{})", "({}/{})", "max({},{})", "({})^{}", "({})^0.37", "({})^3"]
    forms += [name + "({})" for name in ("exp", "log", "sqrt", "abs", "tan", "asin", "sign")]
    return rng.choice(forms).format(*(random_expression(rng, names, depth - 1) for _ in range(2)))


def test_any_model_gets_a_report_or_a_model_error():
    rng, reports = random.Random(0), []
    for linear in (True, False) * 20:
        f, g = (random_expression(rng, "ab" if linear else "abX", 2) for _ in range(2))
        lines = f"dX = {f}*X*dt + dW; y ~ Normal(X, {g})" if linear else f"dX = {f}*dt + {g}*dB"
        with contextlib.suppress(symssm.ModelError):
            reports.append(str(model(lines, "" if linear else H).check()))
    assert len(reports) > 25


def test_given_values_decide_a_condition_at_that_point():
    there, elsewhere = (model(COUPLED).check(at={"k": k}).conditions["controllable"] for k in (0, 1))
    assert (there.holds, elsewhere.holds) == (False, True)
    assert "k = 0" in elsewhere.detail


def test_a_report_names_what_to_fix_in_every_form():
    loose = model("dX = -a*X*dt + b*dW1; dY = c*X*dt + sigma*dW2", 'observed = ["Y"]')
    report = loose.check()
    assert (report.ok, report.undetermined, report.combinations) == (False, ("b", "c"), ("b*c",))
    assert "Fix b or c" in " ".join(str(report).split())
    assert "Fix b or c" in report._repr_html_()
    assert "a &lt;= 0" in report._repr_html_()
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["to_fix"] == ["c"]
    assert loose.check(fixed={"c": 1}).ok


def test_a_report_names_signs_and_swaps():
    lines = (
        "; ".join(f"dX{i} = -a{i}*X{i}*dt + b{i}*dW{i}" for i in (1, 2, 3)) + "; y ~ Normal(X1 + X2 + X3, 1)"
    )
    signs, swaps = model(lines).check().symmetries
    assert "b1, b2 and b3" in signs
    assert swaps.startswith("(a1, b1), (a2, b2) and (a3, b3) may swap")


def test_predicted_errors_match_the_spread_of_linear_fits():
    ou, truth, n, dt = example("noisy_ou"), {"a": 0.5, "b": 1.0, "s": 0.3}, 2000, 0.2
    fits = [
        ou.fit(ou.simulate(truth, n=n, dt=dt, seed=seed), start=truth, restarts=False).params
        for seed in range(800)
    ]
    report = ou.check(truth, n=n, dt=dt)
    np.testing.assert_allclose(report.stderr, np.std(fits, axis=0), rtol=0.1)
    np.testing.assert_allclose(report.correlation, np.corrcoef(fits, rowvar=False), atol=0.1)


def test_predicted_errors_match_the_spread_of_fractional_fits():
    rough, truth, design = (
        example("fractional_ou"),
        {"a": 1.0, "H": 0.4, "eps": 0.1},
        {"n": 500, "dt": 0.01, "x0": 2},
    )
    paths = (rough.simulate(truth, **design, seed=seed) for seed in range(500))
    fits = [rough.fit(path, start=truth, restarts=False).params for path in paths]
    report = rough.check(truth, **design)
    np.testing.assert_allclose(report.stderr, np.std(fits, axis=0), rtol=0.1)
    assert report.conditions["information"].holds
    assert (report.conditions["separation"].holds, report.conditions["separation"].evidence) == (
        True,
        "sampled",
    )


def test_a_path_at_rest_leaves_the_small_noise_theory():
    report = example("fractional_ou").check({"a": 1, "H": 0.4, "eps": 0.1}, n=500, dt=0.1, x0=0)
    assert (report.ok, report.conditions["information"].holds) == (True, False)


def test_the_n_needed_gives_the_precision_wanted():
    paper = example("hidden_ou")
    report = paper.check(PAPER, n=10**5, dt=1e-3, precision=0.01)
    for name, n in report.needed(0.01)["n"].items():
        assert paper.check(PAPER, n=n, dt=1e-3).stderr[name] == pytest.approx(0.01 * PAPER[name], rel=0.01)
    assert "n for 1%" in str(report)
    assert report.weakest.abs().idxmax() == "a"


@pytest.mark.parametrize("dt", [0.005, 0.05])
def test_the_predicted_bias_of_quasi_is_that_of_a_long_record(dt):
    paper = example("hidden_ou")
    fit = paper.fit(paper.simulate(PAPER, n=3 * 10**6, dt=dt, seed=3), method="quasi", dt=dt)
    report = paper.check(PAPER, n=3 * 10**6, dt=dt)
    misses = fit.params - list(PAPER.values())
    assert (abs(misses - report.quasi_bias) < 4 * report.stderr + 0.02 * abs(misses)).all()
    assert (abs(misses) > 6 * report.stderr).all()


def test_a_step_that_is_too_coarse_is_named():
    report = example("noisy_ou").check({"a": 50, "b": 1}, n=1000, dt=1, fixed={"s": 0})
    assert (report.ok, report.stderr.tolist()) == (False, [np.inf, np.inf])
    assert "bounded only from below" in report.conditions["resolution"].detail
    ringing = example("oscillator")
    at = dict.fromkeys(ringing.parameters, 0.01) | {"w": 5}
    assert "looks like one of 1.283" in ringing.check(at, n=1000, dt=1).conditions["aliasing"].detail
    assert ringing.check(at, n=1000, dt=0.5).conditions["aliasing"].holds


def test_an_input_that_is_always_zero_tells_nothing_of_its_gain():
    building = example("building")
    at, inputs = dict.fromkeys(building.parameters, 0.8), {"outdoor": np.sin, "heating": np.cos}
    assert building.check(at, n=200, dt=0.2, inputs=inputs).ok
    report = building.check(at, n=200, dt=0.2, inputs=inputs | {"heating": 0})
    assert not report.ok
    assert "Ci" in report.conditions["information"].detail


def test_a_parameter_on_its_bound_is_held_there():
    stderr = example("noisy_ou").check({"a": 0.5, "b": 1, "s": 0}, n=1000, dt=1).stderr
    assert stderr.isna().tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"n": 100, "dt": 1}, "all of at=, n= and dt="),
        ({"at": PAPER, "n": 100}, "all of at=, n= and dt="),
        ({"at": {"a": 1}, "n": 100, "dt": 1}, "no value for b, sigma"),
        ({"at": {"sigm": 1}}, "Did you mean 'sigma'"),
        ({"at": PAPER, "n": 100, "dt": 1, "method": "qasi"}, "Did you mean 'quasi'"),
        ({"at": PAPER, "n": 100, "dt": 1, "precision": -1}, "positive share"),
    ],
)
def test_a_bad_option_is_an_error(options, words):
    with pytest.raises(symssm.ModelError, match=words):
        example("hidden_ou").check(**options)


@pytest.mark.parametrize("name", ["hidden_ou", "fractional_ou"])
def test_a_report_asks_each_condition_as_a_question(name):
    chosen = example(name)
    report = chosen.check(
        dict.fromkeys(chosen.parameters, 0.4), n=100, dt=0.1, x0=1 if "frac" in name else None
    )
    assert " ".join(str(report).split()).count("? ") == 1 + len(report.conditions)
