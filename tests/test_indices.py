"""Repeated lines and sums give the very model that is written out by hand, and so does `carma`."""

import numpy as np
import pytest
from click.testing import CliRunner

import symssm
from symssm.cli import main

CHAIN = '''
equations = """
dX1 = (u1 - k1*X1)*dt + dW
dX{i} = (k{i - 1}*X{i-1} - k{i}*X{i} + u{i})*dt
    for i in 2..n
total = sum(X{i} for i in 1..n)/n
"""
observed = ["total"]
inputs = ["u{i} for i in 1..n"]
[indices]
n = 3
[parameters]
"k{i} for i in 1..n" = { min = 0 }
k2 = 0.5
'''


def lines(text, rest=""):
    return symssm.loads(f'equations = """{text.replace(";", chr(10))}"""\n{rest}')


def test_lines_lists_and_keys_are_repeated():
    by_hand = lines(
        "dX1 = (u1 - k1*X1)*dt + dW; dX2 = (k1*X1 - k2*X2 + u2)*dt; dX3 = (k2*X2 - k3*X3 + u3)*dt;"
        "total = (X1 + X2 + X3)/3",
        'observed = ["total"]\ninputs = ["u1", "u2", "u3"]\n'
        "[parameters]\nk1 = { min = 0 }\nk2 = 0.5\nk3 = { min = 0 }",
    )
    assert symssm.loads(CHAIN).spec == by_hand.spec
    assert symssm.loads(CHAIN, {"n": np.int64(5)}).parameters == ("k1", "k3", "k4", "k5")


@pytest.mark.parametrize(
    ("short", "rest", "long"),
    [
        ("d{a} = s_{a}*dW_{a} for a in [x, 'y']", "", "dx = s_x*dW_x; dy = s_y*dW_y"),
        (
            "dX{i} = sum(s{i}{j}*dW{j} for j in 1..i) for i in 1..2",
            "",
            "dX1 = s11*dW1; dX2 = s21*dW1 + s22*dW2",
        ),
        (
            "dX{i} = sum(X{j} - X{i} for j in 1..2 if j != i)*dt + dW{i} for i in 1..2",
            "",
            "dX1 = (X2 - X1)*dt + dW1; dX2 = (X1 - X2)*dt + dW2",
        ),
        (
            "dX = dW; y_{name} ~ Normal(m^2*X, s) for name, m in bonds",
            '[indices]\nbonds = [["3m", 0.25], ["back", -2]]',
            "dX = dW; y_3m ~ Normal(0.25^2*X, s); y_back ~ Normal((-2)^2*X, s)",
        ),
        (
            "dX = dW; y ~ Normal(X - sum(sum(c{i}_{j} for j in i..2) for i in 1..2), 1)",
            "",
            "dX = dW; y ~ Normal(X - (c1_1 + c1_2 + c2_2), 1)",
        ),
        ("dX = dW + sum(dW{i} for i in 1..0); dZ{i} = dW for i in 1..0", "", "dX = dW"),
        (
            "dX = dW; y{i} ~ Censored(Normal(X, 1), lower=i) for i in -1+2..1",
            "",
            "dX = dW; y1 ~ Censored(Normal(X, 1), lower=1)",
        ),
    ],
)
def test_each_form_is_its_lines_written_out(short, rest, long):
    assert lines(short, rest).spec == lines(long).spec


def test_the_values_of_a_table_take_the_index_but_units_stay_text():
    spec = lines(
        "dX{m} = dB{m} for m in 1..2",
        '[hurst]\n"dB{m} for m in 1..2" = "H{m}"\n[units]\n"X{m} for m in 1..2" = "m"',
    ).spec
    assert (spec.hurst, spec.units) == ((("dB1", "H1"), ("dB2", "H2")), (("X1", "m"), ("X2", "m")))


def test_the_words_of_a_repeat_are_still_names():
    assert lines("dsum = (for * in - if * sum)*dt + dW; sum(0) = 1").parameters == ("for", "in", "if")


@pytest.mark.parametrize(
    ("text", "rest", "words"),
    [
        ("dX = dW; dX{i} = dW{i}", "", "Line 2 .* 'i' is not an index"),
        ("for i in 1..2: dX{i} = dW{i}", "", "ends with its range"),
        ("dX = dW; for i in 1..2:; dX{i} = dW{i}", "", "ends with its range"),
        ("dX{i} = dW{i} for i in range(3)", "", "not a range such as 1..n"),
        ("dX{i} = dW{i} for i in month", "[indices]\nmonths = [1]", "Did you mean 'months'"),
        ("dX{i} = dW{i} for i in 1..n", "[indices]\nn = 2.5", "whole number"),
        ("dX{i} = dW{i} for i in [0.25]", "", "'dX0.25', which is not a name"),
        ("dX{i} = 2{i}*dW{i} for i in 1..2", "", "'21', which is not a name"),
        ("dX = sum(a{i}{j} for i in 1..11 for j in 1..11)*dW", "", "a111 in two ways"),
        ("dX{i} = sum(dW{i} for i in 1..2) for i in 1..2", "", "already in use"),
        ("dX{t} = dW for t in 1..2", "", "reserved"),
        ("dX = dW for i in 1..2", "", "given twice"),
        ("dX = sum(a, b)*dW", "", "holds its own range"),
        ("dX{a} = dW for a, b in [x, y]", "", "takes 2 values"),
        ("dX{a} = dW for a in [x] if a < 1", "", "a label with a number"),
        ("dX{a} = dW for a in names", "[indices]\nnames = ['x + __import__(1)']", "a label of letters"),
        ("dX = n*dW", "[indices]\nn = [1, 2]", "is a list"),
        ("dX = dW", "indices = 3", "must be a table"),
        ("dX = k1*dW", '[parameters]\n"k{i} for i in [1, 1]" = {}', "given twice"),
        ("dX = sum(a for i in 1..999999999999)*dW", "", "too large"),
        ("dX = dW for i in 1..99999 for j in 1..99999 if i < 0", "", "too large"),
    ],
)
def test_a_slip_is_named(text, rest, words):
    with pytest.raises(symssm.ModelError, match=words):
        lines(text, rest)


def test_the_command_replaces_indices(tmp_path):
    (path := tmp_path / "m.toml").write_text(
        'equations = "d{a}{i} = dW_{a}{i} for a in axes for i in 1..n"\n[indices]\nn = 1\naxes = ["z"]'
    )
    plan = ["simulate", str(path), "--n", "1", "--dt", "1", "--index"]
    assert CliRunner().invoke(main, [*plan, "axes=x,y,n=2"]).stdout.startswith("t,x1,x2,y1,y2\n")
    assert CliRunner().invoke(main, [*plan, "m=2"]).exit_code == 2


@pytest.mark.parametrize(
    ("noise", "extra"), [("fitted", ("s",)), ("given", ()), ("both", ("s",)), ("none", ())]
)
def test_carma_names_its_coefficients(noise, extra):
    model = symssm.carma(3, 1, noise)
    assert model.parameters == ("mean", "a1", "a2", "a3", "b0", "b1", *extra)
    assert model.outputs == ("y",)


def test_carma_has_the_likelihood_that_its_roots_give():
    """The autocovariance as a sum over the autoregressive roots, with no state space."""
    rng, a, b = np.random.default_rng(0), np.poly1d([1, 0.7, 2.0]), np.poly1d([0.4, 1.3])
    t, y, error = np.sort(rng.uniform(0, 20, 40)), rng.normal(size=40), rng.uniform(0.1, 0.3, 40)
    lags = abs(t[:, None] - t)
    cov = sum(b(r) * b(-r) / (a.deriv()(r) * a(-r)) * np.exp(r * lags) for r in a.roots).real
    cov += np.diag(error**2)
    dense = -0.5 * (np.linalg.slogdet(2 * np.pi * cov)[1] + (y - 0.2) @ np.linalg.solve(cov, y - 0.2))
    likelihood = symssm.carma(2, 1, "given").likelihood({"t": t, "y": y, "error": error})
    assert likelihood.loglik({"mean": 0.2, "a1": 0.7, "a2": 2, "b0": 1.3, "b1": 0.4}) == pytest.approx(dense)


@pytest.mark.parametrize("arguments", [(2, 2), (0, 0), (2.0, 1), (2, -1), (100, 0), (2, 1, "yes")])
def test_carma_refuses_orders_that_make_no_model(arguments):
    with pytest.raises(symssm.ModelError):
        symssm.carma(*arguments)
