"""Models declared in Python."""

import numpy as np
import pytest
import sympy

import symssm
from symssm.families.linear.algebra import linear_system
from symssm.spec.description import Parameter
from symssm.spec.text import equations
from symssm.symbolic.expressions import Scope, symbol

a, b, s = sympy.symbols("a b s", positive=True)
x, y, k = sympy.symbols("x y k")


def test_the_constructor_and_a_file_declare_the_same_model():
    text = """
    equations = ["dX = -a*X*dt + b*dW1", "dY = X*dt + s*dW2"]
    observed = ["Y"]
    parameters = { a = { min = 0 }, b = { min = 0 }, s = { min = 0 } }
    """
    assert symssm.LinearModel(a=a, b=b, c=1, sigma=s).spec == symssm.loads(text).spec


def test_matrices_come_as_lists_arrays_or_sympy_matrices():
    model = symssm.LinearModel(
        sympy.Matrix([[a, -1], [0, k**2 / 3]]),
        b,
        np.array([[1, 0], [0.1, 2]]),
        [[s, 0], ["lambda", "E"]],
        observation="point",
        output_offset=[0, sympy.E],
    )
    system = linear_system(model.spec)
    assert (model.states, model.outputs) == (("X1", "X2"), ("Y1", "Y2"))
    assert model.parameters == ("a", "k", "b", "s", "lambda", "E")
    assert system.drift.tolist() == [[-symbol("a"), 1], [0, -(symbol("k") ** 2) / 3]]
    assert system.loading == symbol("b") * sympy.eye(2)
    assert system.design.tolist() == [[1, 0], [sympy.Rational(1, 10), 2]]
    assert system.errors.tolist() == [[symbol("s"), 0], [symbol("lambda"), symbol("E")]]
    assert list(system.offset) == [0, sympy.E]


def test_assumptions_and_the_table_combine():
    model = symssm.LinearModel(a, b, k, s, parameters={"a": {"max": 50, "start": 1}, s: 0.02})
    assert model.spec.free == (Parameter("a", 0, 50, 1), Parameter("b", 0), Parameter("k"))


def test_a_fractional_model_keeps_its_indices_and_its_reading():
    model = symssm.FractionalModel(
        [x, y], [-k * x, "x - y"], [[x, 0], [0, 1]], [sympy.Rational(2, 5), "H"], s
    )
    assert model.parameters == ("k", "H", "s")
    assert (model.spec.hurst, model.spec.ito) == ((("dB1", "0.4"), ("dB2", "H")), False)
    assert equations(model.spec) == ["dx = -k*x*dt + s*x*dB1", "dy = (x - y)*dt + s*dB2"]
    assert symssm.FractionalModel(x, -k * x, s * x, 0.5, ito=True).spec.ito


@pytest.mark.parametrize(
    "drift",
    [sympy.Abs(k) ** -1.5, 0.1 + 0.2 - k, 1e-20 * sympy.pi / k, sympy.Max(k, 1) * sympy.atan(k), -(2**-k)],
)
def test_an_expression_keeps_its_value(drift):
    spec = symssm.FractionalModel(x, drift, 1, 0.4).spec
    found = Scope(spec).expression(spec.states[0].drift).subs(symbol("k"), -0.7)
    assert float(found) == pytest.approx(float(drift.subs(k, -0.7)), rel=1e-15, abs=0)


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: symssm.LinearModel(a, sympy.Symbol("a"), 1, s), "Two symbols called a"),
        (lambda: symssm.LinearModel(sympy.Symbol("a + b"), b, 1, s), "not a name"),
        (lambda: symssm.LinearModel(sympy.Symbol("pi"), b, 1, s), "reserved"),
        (lambda: symssm.LinearModel(sympy.I * a, b, 1, s), "In a: .* not a finite real"),
        (lambda: symssm.LinearModel(a, float("nan"), 1, s), "In b"),
        (lambda: symssm.LinearModel(a, b, None, s), "In c"),
        (lambda: symssm.LinearModel(sympy.besselj(0, a), b, 1, s), "does not offer besselj"),
        (lambda: symssm.LinearModel("X", b, 1, s), "X, which is a state"),
        (lambda: symssm.LinearModel([[a, 0]], b, 1, s), "square"),
        (lambda: symssm.LinearModel([[a, 0], [k]], b, 1, s), "rows of one length"),
        (lambda: symssm.LinearModel([[a, 0], [0, k]], [b, s], 1, s), "In b: .*list of rows"),
        (lambda: symssm.LinearModel([[a, 0], [0, k]], b, [[1, 1, 1]], s), "columns must be 2"),
        (lambda: symssm.LinearModel(a, b, 1, s, "sampled"), '"integrated" or "point"'),
        (lambda: symssm.LinearModel(a, b, 1, s, parameters={"aa": 1}), "Did you mean 'a'"),
        (lambda: symssm.LinearModel(a, b, 1, s, parameters={"a": -1}), "value of a"),
        (lambda: symssm.FractionalModel([x, y], [-x], 1, 0.4), "In drift"),
        (lambda: symssm.FractionalModel([x, x], [-x, x], 1, 0.4), "both a state and a state"),
        (lambda: symssm.FractionalModel(x, -x, 1, 0.4, ito=True), "hurst=0.5"),
        (lambda: symssm.FractionalModel(x, -x, 1, -0.4), r"inside \(0, 1\)"),
        (lambda: symssm.FractionalModel(x, -x, 1, 2 * k), "parameter's name"),
        (lambda: symssm.FractionalModel(x, -x, 1, 0.4, epsilon=x), "parameters only"),
    ],
)
def test_a_refusal_names_its_cause(declare, words):
    with pytest.raises(symssm.ModelError, match=words):
        declare()


def test_a_linear_model_takes_fractional_and_flicker_noise():
    spec = symssm.LinearModel("a", [["p", "q", "r"]], 1, "s", "point", hurst=["H", 0.5, "flicker"]).spec
    assert (spec.noises, spec.hurst, spec.flicker) == (("dB1", "dW2", "dB3"), (("dB1", "H"),), ("dB3",))
    assert spec.names == ("a", "p", "q", "r", "s", "H") and spec.free[-1].max == 1
