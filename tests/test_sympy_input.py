"""Ordinary sympy goes in, and the model's algebra comes out."""

import html
import itertools
import math

import numpy as np
import pytest
import sympy
from common import OU, example, model
from scipy import linalg, special, stats
from sympy import Matrix, Piecewise, Rational

import symssm
from symssm.spec.grammar import parse, ufunc
from symssm.spec.storage import from_json, to_json
from symssm.symbolic.expressions import Scope, symbol
from symssm.symbolic.objects import typeset

a, b, c, s = sympy.symbols("a b c s", positive=True)
x, y, u, t = sympy.symbols("x y u t")
A, THETA = sympy.MatrixSymbol("A", 2, 2), sympy.Symbol(r"\theta_1", positive=True)


def seen(drift, sigma=s, **options):
    return symssm.FractionalModel([x], [drift], sigma, hurst=0.5, **options)


@pytest.mark.parametrize(
    "term",
    [
        Piecewise((a * x, x > 0), (2 * x, True)),
        Piecewise((a, u > 0), (2 * x, u < 0), (3, True)),
        Piecewise((a, (u >= 0) & (x < 0.7) | sympy.Eq(u, -1)), (x, True)),
        Piecewise((a, ~((u > 0) & (x > 0.2))), (x, True)),
        Piecewise((sympy.sqrt(x) + sympy.log(x), x > 0), (sympy.asin(x / 3), True)),
        Piecewise((a, sympy.Interval(0, 1).contains(u)), (x, True)),
        sympy.Heaviside(u) + sympy.Heaviside(u, 1) * x,
        sympy.sinc(x) + sympy.sech(x) + sympy.sec(x),
        sympy.Max(x, u, a) - sympy.Min(x, u, 0),
        sympy.erf(x) + sympy.erfc(a * x) + sympy.gamma(a) + sympy.loggamma(a) + sympy.beta(a, 2),
        sympy.Sum(x**y, (y, 1, 3)),
    ],
    ids=str,
)
def test_a_term_keeps_its_values_through_the_text_of_a_model(term):
    declared = seen(term + a + u, inputs=[u])
    spec = from_json(to_json(declared.spec))
    forms = [Scope(spec, literal=literal).expression(spec.states[0].drift) for literal in (False, True)]
    for point in itertools.product([-1.5, 0, 0.5, 2], [-1, 0, 1], [1.3]):
        expected = float((term + a + u).doit().subs(dict(zip((x, u, a), point, strict=True))))
        at = dict(zip(map(symbol, "xua"), point, strict=True))
        assert [float(form.subs(at)) for form in forms] == pytest.approx([expected] * 2)


def test_a_kink_is_not_taken_for_a_jump():
    kinked, jumping = (seen(Piecewise((-a * x, x > 0), (other, True))) for other in (-b * x, b))
    assert kinked.check().conditions["lipschitz"].holds and kinked.check().ok
    assert jumping.check().conditions["lipschitz"].holds is False and jumping.check().ok


def test_special_functions_and_marked_names_in_a_linear_fit(tmp_path):
    rate = THETA * sympy.erf(A[0, 1]) + Rational(1, 10)
    ours = symssm.LinearModel(
        rate, sympy.gamma(A[0, 1]), 1, s, "point", output_offset=Piecewise((c, u > 0), (0, True)), inputs=[u]
    )
    assert set(ours.parameters) == {r"\theta_1", "A[0, 1]", "s", "c"} and ours.check().ok
    rng = np.random.default_rng(0)
    data = {"u": rng.integers(-1, 2, 60), "Y": rng.standard_normal(60)}

    def dense(theta):
        p = dict(zip(ours.parameters, theta, strict=True))
        k, lags = p[r"\theta_1"] * math.erf(p["A[0, 1]"]) + 0.1, np.subtract.outer(*[np.arange(60)] * 2)
        cov = special.gamma(p["A[0, 1]"]) ** 2 / (2 * k) * np.exp(-k * abs(lags)) + p["s"] ** 2 * np.eye(60)
        return stats.multivariate_normal(p["c"] * (data["u"] > 0), cov).logpdf(data["Y"])

    likelihood, theta, steps = ours.likelihood(data, dt=1), np.array([0.8, 0.6, 0.7, 0.9]), 1e-5 * np.eye(4)
    assert likelihood.loglik(theta) == pytest.approx(dense(theta))
    assert likelihood.score(theta) == pytest.approx(
        [(dense(theta + h) - dense(theta - h)) / 2e-5 for h in steps]
    )
    bends = [(likelihood.score(theta + h) - likelihood.score(theta - h)) / 2e-5 for h in steps]
    assert likelihood.hessian(theta) == pytest.approx(np.array(bends), rel=1e-5)
    fit = ours.fit(data, dt=1, fixed={THETA: 0.5})
    fit.save(tmp_path / "fit.json")
    assert symssm.load_fit(tmp_path / "fit.json", data, dt=1).params.equals(fit.params)


def test_a_piecewise_drift_is_fitted():
    xi, rng, path = sympy.Symbol(r"\xi"), np.random.default_rng(1), [0.0]
    for noise in 0.1 * rng.standard_normal(20_000):
        path.append(path[-1] - 0.01 * (3 * math.erf(path[-1]) if path[-1] > 0 else path[-1]) + noise)
    drift = Piecewise((-THETA * sympy.erf(xi), xi > 0), (-b * xi, True))
    fit = symssm.FractionalModel([xi], [drift], s, hurst=0.5).fit({r"\xi": path[::4]}, dt=0.04)
    for name, value in {r"\theta_1": 3, "b": 1, "s": 1}.items():
        assert abs(fit.params[name] - value) < 3 * fit.stderr[name] < value / 2


@pytest.mark.parametrize(
    ("term", "words"),
    [
        (Piecewise((a, x > 0)), "no value in some cases"),
        (Piecewise((a, y), (b, True)), "not a comparison"),
        (sympy.besselj(0, x), "does not offer besselj"),
        (sympy.floor(t), "does not offer floor.*input"),
        (sympy.Integral(sympy.exp(-(y**4)), (y, 0, x)), "does not offer Integral"),
        (sympy.Function("f")(x), "undefined function"),
        (sympy.IndexedBase("k")[sympy.Idx("i")], "whole number"),
        (sympy.Symbol("sigma^2"), r"sigma\^\{2\}"),
        (sympy.Symbol("a{\n}"), "not a name"),
        (sympy.I * x, "not a finite real number"),
        ("where(x, 1, 2)", "begins with a comparison"),
        ("(x > 0)*a", "only in a condition"),
    ],
    ids=str,
)
def test_what_cannot_work_gets_a_true_message(term, words):
    with pytest.raises(symssm.ModelError, match=words):
        seen(term)


def test_the_functions_on_arrays_agree_with_those_on_numbers():
    for name, function in symssm.spec.grammar.FUNCTIONS.items():
        pairs = dict.fromkeys(("min", "max", "average"), (0.3, 2))
        arguments = {**pairs, "where": (0, 1, 2), "acosh": (2,)}.get(name, (0.3,))
        assert ufunc(name)(*arguments) == pytest.approx(function(*arguments))
    assert parse("gamma(0)").kind == "start"


def test_the_algebra_is_in_the_users_own_symbols():
    force = sympy.Function("f")(t)
    found = symssm.LinearModel(A, [[0], [b]], [1, 0], s, drift_offset=[0, force], inputs=[force]).symbolic
    assert found.a == A.as_explicit() and found.b == Matrix([0, b]) and found.c == Matrix([[1, 0]])
    assert found.sigma == Matrix([s]) and found.inputs == (force,) and set(found.parameters) == {*A, b, s}
    assert found.controllability == Matrix([[0, A[0, 1] * b], [b, A[1, 1] * b]])
    assert found.observability == Matrix([[1, 0], [A[0, 0], A[0, 1]]])
    assert found.jacobian == found.drift.jacobian(found.states) and found.diffusion.shape == (3, 2)
    assert not hasattr(found, "lamperti")


def test_the_spectrum_and_the_riccati_equation():
    found = symssm.LinearModel(a, b, c, s).symbolic
    assert sympy.simplify(found.spectrum[0] - (c * b) ** 2 / (a**2 + found.omega**2) - s**2) == 0
    equation = symssm.LinearModel([[a, -1], [2, 1]], [[0], [b]], [1, 0], s).symbolic.riccati
    gamma = linalg.solve_continuous_are(-np.array([[0.5, -1], [2, 1]]).T, [[1], [0]], np.diag([0, 4]), 0.09)
    values = {"a": 0.5, "b": 2, "s": 0.3} | {
        f"gamma_{i + 1}_{j + 1}": gamma[i, j] for i, j in np.ndindex(2, 2)
    }
    residual = (equation.lhs - equation.rhs).subs({each: values[each.name] for each in equation.free_symbols})
    assert max(abs(Matrix(residual))) < 1e-10


@pytest.mark.parametrize(
    "lines",
    [
        "dX = -a*X*dt + b*dW",
        "dX = (m - X)*dt + s*sqrt(X)*dW",
        "dX = -X*dt + s*(2 + sin(X))*dB",
        "dX = -X*dt + s*X*dB1; dY = X*dt + r*X*dB1 + q*dB2",
    ],
)
def test_the_lamperti_map_makes_the_noise_standard(lines):
    found = model(lines, "hurst = 0.4" * ("dB" in lines)).symbolic
    product = (found.lamperti.jacobian(found.states) * found.diffusion).doit(integrals=False)
    point = dict.fromkeys(product.free_symbols, 0.7)
    assert np.array(product.subs(point), dtype=float) == pytest.approx(np.eye(product.rows))
    assert not found.brackets


def test_noises_that_do_not_commute():
    found = symssm.FractionalModel([x, y], [-a * x, -y], [[1, 0], [0, x]], hurst=0.4).symbolic
    assert found.brackets == {("dB1", "dB2"): Matrix([0, 1])} and found.gradient == Matrix([-x, 0])
    with pytest.raises(symssm.ModelError, match="commute"):
        _ = found.lamperti


def test_equations_are_typeset():
    ours = model("dX = (mu - X)/tau*dt + 2*sqrt(q)*3*dW1; obs ~ Normal(-(X + 1e-3), s^2); X(0) ~ Diffuse")
    assert typeset(ours.spec).splitlines()[1:-1] == [
        r"\mathrm{d}X &= \frac{\mu - X}{\tau} \, \mathrm{d}t + 2 \, \sqrt{q} \cdot 3 \, \mathrm{d}W_{1} \\",
        r"\mathit{obs} &\sim \operatorname{Normal}\left(-\left(X + 1 \cdot 10^{-3}\right), {s}^{2}\right) \\",
        r"X(0) &\sim \mathrm{Diffuse}",
    ]
    assert ours._repr_latex_() == typeset(ours.spec)


def test_a_check_and_a_study_show_the_equations_in_a_notebook():
    ou = example("noisy_ou")
    study = symssm.study(ou, OU, n=100, dt=0.5, replications=2, seed=0, executor=1)
    for page in ou.check()._repr_html_(), study._repr_html_():
        assert html.escape(ou._repr_latex_()) in page and "<table" in page
