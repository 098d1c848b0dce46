"""Model files: what they mean, what is refused, and that any text ends in a model or a ModelError."""

import contextlib
import json
import math
import random

import common
import pytest
import sympy
from common import EXAMPLES
from hypothesis import given, settings
from hypothesis import strategies as st

from symssm.families.linear.algebra import linear_system
from symssm.spec import limits
from symssm.spec.description import Output, Parameter, Start
from symssm.spec.grammar import parse
from symssm.spec.loading import parse_model, read_model
from symssm.spec.storage import from_json, to_json
from symssm.spec.text import equations
from symssm.spec.validation import conditional
from symssm.support.errors import ModelError
from symssm.symbolic.expressions import Scope, symbol

FILES = sorted(EXAMPLES.glob("*.toml"))
OU = "dX = -a*X*dt + b*dW"
seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def model(lines, rest=""):
    return common.model(lines, rest).spec


def test_a_series_own_model_has_the_effects_for_parameters():
    spec = model(
        f"{OU}; y ~ Normal(X, s); a ~ LogNormal(typical, w); typical = m + g*weight",
        'random = ["a"]\ninputs = ["weight"]\n[units]\nt = "h"\n'
        '[parameters]\nb = { by = "site" }\ns = {}\nm = {}\ng = {}\nw = {}',
    )
    own = conditional(spec)
    assert (spec.family, own.family, own.inputs, own.definitions) == ("population", "linear", (), ())
    assert own.parameters == (Parameter("b"), Parameter("s"), Parameter("a", 0))
    assert from_json(json.loads(json.dumps(to_json(spec)))) == spec


@pytest.mark.parametrize(
    ("lines", "rest", "family"),
    [
        ("dX = -a*X*dt + dB", "hurst = 0.3", "fractional"),
        ("dX = -a*X*dt + dB; y ~ Normal(X, s)", "hurst = 0.3", "linear"),
        ("dX = a*dB + b*dW", "hurst = 0.3", "linear"),
        ("dX = a*dB", 'flicker = ["dB"]', "linear"),
        ("dX = dB; y = average(X, w)", 'hurst = 0.3\nobserved = ["y"]\ninputs = ["w"]', "linear"),
        (f"{OU}; y ~ Normal(average(X^2, 1), s)", "", "nonlinear"),
    ],
)
def test_noises_and_windows_choose_the_family(lines, rest, family):
    assert model(lines, rest).family == family


def test_a_model_is_sorted_into_its_parts():
    spec = model(
        "dX = (u - X)/tau*dt + b*dW  # a comment; y ~ Normal(X + sin(t), s); X(0) ~ Normal(m, 1); tau = R*C",
        'inputs = ["u"]\nhold = "linear"\n'
        "[parameters]\ns = 0.1\nC = 2\nR = { min = 0, start = 3 }\nb = {}\nm = {}",
    )
    assert (spec.family, spec.hold, spec.inputs, spec.names) == (
        "linear",
        "linear",
        ("u", "t"),
        ("R", "b", "m"),
    )
    assert spec.outputs == (Output("y", "X + sin(t)", (("e1", "s"),)),)
    assert spec.starts == (Start("X", "normal", "m", "1"),)
    assert spec.free[0] == Parameter("R", min=0, start=3)
    assert Scope(spec).derived == {"tau": 2 * symbol("R")}


@pytest.mark.parametrize(
    "line",
    [
        "dX = X*(m*dt + s*dW)",
        "dX = dt*m*X + dW*X*s",
        "dX = -(-m*X*dt - s*X*dW/2) + 0.5*s*X*dW",
        "dX = m*X*dt +\n s*X*dW",
        "dX = 2·m·X·dt + s×X×dW\n − m*X*dt",
        "dX = m*X*dt\n + s*X**1*dW",
    ],
)
def test_differentials_may_stand_anywhere_in_a_product(line):
    spec = model(line)
    scope, (state,) = Scope(spec), spec.states
    assert scope.expression(state.drift) == symbol("m") * symbol("X")
    assert scope.expression(dict(state.noise)["dW"]) == symbol("s") * symbol("X")


@pytest.mark.parametrize(
    "name", ["E", "I", "S", "N", "gamma", "beta", "lambda", "x0", "np", "θ", "µ", "exp", "x̄"]
)
def test_any_identifier_is_a_name(name):
    spec = model(f"dX = -{name}*X*dt + exp(b)*dW")
    assert spec.names == (name, "b")
    assert linear_system(spec).drift[0] == -symbol(name)


def test_two_spellings_of_one_letter_are_one_name():
    assert model("dX = (µ - μ*X)*dt + dW", '[parameters]\n"μ" = {}').names == ("µ",)


def test_names_that_begin_like_differentials():
    spec = model("dB = -damping*B*dt + s*dW_B; damping = 2*z")
    assert [state.name for state in spec.states] == ["B"]
    assert spec.definitions == (("damping", "2*z"),)


@pytest.mark.parametrize(
    ("lines", "rest", "family"),
    [
        (OU, "", "linear"),
        ("dX = -a*X^p*dt + b*dW", "[parameters]\na = {}\nb = {}\np = 1", "linear"),
        ("dX = -a*X^p*dt + b*dW", "", "fractional"),
        ("dX = -a*X*dt + b*X^g*dW", "[parameters]\na = {}\nb = {}\ng = 0", "linear"),
        ("dX = (u^p - flow)*dt + dW; flow = k*X", 'inputs = ["u"]', "linear"),
        ("dX = -u*X*dt + b*dW", 'inputs = ["u"]', "fractional"),
        ("dr = k*(m - r)*dt + s*sqrt(r)*dW", "", "fractional"),
        ("dX = -a*X*dt + b*dB", "hurst = 0.5", "fractional"),
    ],
)
def test_the_equations_choose_the_family(lines, rest, family):
    assert model(lines, rest).family == family


def test_each_noise_has_a_hurst_index():
    spec = model("dX = dB1; dY = dB2; dZ = s*dW", 'hurst = { dB1 = "H", B2 = 0.3 }')
    assert spec.hurst == (("dB1", "H"), ("dB2", "0.3"), ("dW", "0.5"))
    assert spec.free == (Parameter("s"), Parameter("H", min=0, max=1))


def test_a_start_may_use_the_starts_above_it():
    system = linear_system(model("dX = dW1; dZ = dW2; X(0) ~ Normal(m, p); Z(0) ~ Normal(1 + k*X(0), q)"))
    m, p, k, q = map(symbol, "mpkq")
    assert list(system.start_mean) == [m, 1 + k * m]
    assert system.start_loading.tolist() == [[p, 0], [k * p, q]]


@pytest.mark.parametrize(
    ("lines", "rest", "words"),
    [
        ("dX = -a*X + b*dW", "", r"Line 1 .*'-a\*X' has neither dt nor a noise"),
        ("dX = -a*X", "", "no state"),
        ("dX/dt = -a*X", "", "left side"),
        ("dX = a*dt*dW", "", "plain factor"),
        ("dX = exp(dW)", "", "plain factor"),
        ("dX = 2a*dt", "", "operator is missing before 'a'"),
        ("dX = a(1 - X)*dt", "", r"write a\*\("),
        ("dX = sqr(a)*dt", "", "Did you mean 'sqrt'"),
        ("dX = (a*dt", "", r"'\)' is missing"),
        ("dX = a.b*dt", "", "not a name"),
        ("dX = dt/0", "", "plain factor|not a finite"),
        ("dX = log(-2)*dt", "", r"'log\(-2\)' is not a finite real"),
        ("dX = -X/tau*dt + dW", "[parameters]\ntau = 0", "1/tau"),
        (f"{OU}; {OU}", "", "Line 2 .* given twice"),
        (f"{OU}; y ~ N(X, s)", "", r"Normal\(mean, sd\)"),
        (f"{OU}; X ~ Normal(X, s)", "", "given twice"),
        (f"{OU}; Z(0) = 1", "", "'Z' is not a state"),
        (f"{OU}; X(0) = X", "", "but not the state X"),
        (f"{OU}; dZ = dW2; X(0) = Z(0); Z(0) = 1", "", "given above it"),
        (f"{OU}; a = 2*c; c = a", "", "in terms of itself"),
        (f"{OU}; dZ = r*dX*dt", "", "dX cannot stand on a right side"),
        (f"{OU}; dW = dt", "", "reserved|both a noise"),
        (f"{OU}; t = 2", "", "reserved"),
        (
            "dX = -X^3*dt + dB; y ~ Normal(X, s)",
            "hurst = 0.3",
            "dB is a fractional.*measurement noise.*X\\^3",
        ),
        ("dX = dB; dY = X^2*dt + dW", 'observed = ["Y"]\nhurst = 0.7', "dB is a fractional.*X is hidden"),
        ("dX = dB", 'flicker = ["dB2"]', "flicker lists dB2"),
        ("dX = dB", 'flicker = ["dB"]\nhurst = 0.3', "flicker noise has no Hurst index"),
        ("dX = -average(X, 1)*dt + dW", "", "cannot stand in a state's equation"),
        (f"{OU}; y ~ Normal(average(X, X), s)", "", "width.*not X"),
        (f"{OU}; y ~ Normal(average(X, -1), s)", "", "is negative"),
        (f"{OU}; y ~ Normal(average(average(X, 1), 2), s)", "", "average of an average"),
        (f"{OU}; y ~ Normal(X, s); z ~ Normal(average(y, 1), s)", "", "y cannot stand here"),
        (OU, 'random = ["a"]', "a needs a law"),
        (f"{OU}; a ~ Poisson(m)", 'random = ["a"]', "Normal or LogNormal"),
        (f"{OU}; a ~ Normal(X, w)", 'random = ["a"]', "not X"),
        (f"{OU}; a ~ Normal(b, w); b ~ Normal(m, w)", 'random = ["a", "b"]', "effects above it, but not b"),
        (f"{OU}; a ~ Normal(m*t, w)", 'random = ["a"]', "but not t"),
        (f"{OU}; c ~ Normal(m, w)", 'random = ["c"]', "random effect c is in no equation"),
        (OU, "[parameters]\na = { by = 1 }\nb = {}", "must name one column"),
        (OU, '[units]\nx = "m"', "Did you mean 'X'"),
        (OU, "[units]\nX = 1", "needs text in quotes"),
        (OU, '[units]\nX = "m"\nobserved = ["X"]', "Move it above"),
        ("dX = -X*dt + dW", 'impulses = ["u"]', "impulse u must be a factor"),
        ("dX = u*dB", 'inputs = ["u"]\nhurst = 0.7', "hold the input u"),
        ("dX = X*dB; X(0) ~ Stationary", "hurst = 0.7", "conditioned on its first level"),
        ("dX = dB", "", "needs a Hurst index"),
        ("dX = dB", "hurst = 1", r"inside \(0, 1\)"),
        ("dX = dB", 'hurst = "H"\n[parameters]\nH = 1.2', r"inside \(0, 1\)"),
        (OU, "hurst = 0.3", "Write dB in place of dW"),
        (OU, 'observed = ["x"]', "Did you mean 'X'"),
        (OU, "observed = []", "Nothing is observed"),
        (OU, 'input = ["u"]', "Did you mean 'inputs'"),
        (OU, 'inputs = ["u"]', "input u is in no equation"),
        (OU, 'hold = "cubic"', '"step" or "linear"'),
        (OU, "[parameters]\na = {}\nB = {}", "b is not declared.*Did you mean 'B'"),
        (OU, "[parameters]\na = {}\nb = {}\nX = {}", "both a state and a parameter"),
        (OU, '[parameters]\na = {}\nb = {}\nobserved = ["X"]', "Move it above"),
        (OU, "[parameters]\na = { mn = 0 }\nb = {}", "Did you mean 'min'"),
        (OU, "[parameters]\na = { min = 2, max = 1 }\nb = {}", "no range"),
        (OU, "[parameters]\na = { min = 0, start = -1 }\nb = {}", "start of a"),
        (OU, "[parameters]\na = nan\nb = true", "must be a number"),
        (OU, "[parameters", "not valid TOML"),
    ],
)
def test_a_refusal_names_its_cause(lines, rest, words):
    with pytest.raises(ModelError, match=words):
        model(lines, rest)


DOUBLING = "; ".join(f"c{i + 1} = sin(c{i}) + cos(c{i})" for i in range(100))
CHAIN = "; ".join(f"c{i + 1} = sin(c{i})" for i in range(900))


@pytest.mark.parametrize(
    "lines",
    [
        "dX = 9**9**9*dt",
        "dX = ((2*a)^100)^100*dt",
        "dX = 1e999999999*dt",
        "dX = 1e-999999999*dt",
        "dX = 1e-300^99*dt",
        f"dX = {'1' * 5000}*dt",
        f"dX = {'(' * 5000}a{')' * 5000}*dt",
        f"dX = {'-' * 5000}a*dt",
        f"dX = {'a^' * 5000}a*dt",
        f"dX = {'a' * 5000}*dt",
        f"dX = c100*dt; {DOUBLING}",
        f"dX = c900*dt; {CHAIN}",
        "; ".join(f"dX{i} = dW" for i in range(limits.STATES + 1)),
        "dX = (" + "+".join(f"a{i}" for i in range(limits.PARAMETERS + 1)) + ")*dt",
        "dX = dW #" + " " * limits.CHARACTERS,
        "dX = 2^(1e12 + a - a)*dt",
        "dX = exp(1e12*log(2*a))*dt",
    ],
    ids=lambda lines: lines[:24],
)
def test_a_model_beyond_the_limits_is_refused(lines):
    with pytest.raises(ModelError, match="limit|more than|at most|range of floating|not a finite"):
        linear_system(model(lines))


@pytest.mark.parametrize(
    "rest",
    ["a." * 90_000 + "a = 1", '"a" . ' * 30_000 + "a = 1", "a = " + "[" * 9000, "hold = 0x" + "f" * 9000],
    ids=lambda rest: rest[:12],
)
def test_toml_beyond_reason_is_refused(rest):
    with pytest.raises(ModelError, match="nested more than|not valid TOML|hold must be"):
        model(OU, rest)


def test_a_long_decimal_exponent_is_not_worked_out_in_integers():
    (forcing,) = linear_system(model("dX = 12^0.123456789012*dt")).forcing
    assert float(forcing) == pytest.approx(12**0.123456789012, rel=1e-15)


def test_a_file_may_come_from_windows(tmp_path):
    text = 'equations = """\ndX = -θ*X*dt + b*dW\ny ~ Normal(X, s)\n"""\n'
    (tmp_path / "model.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_model(tmp_path / "model.toml") == parse_model(text)
    (tmp_path / "model.toml").write_text(text, encoding="utf-16")
    with pytest.raises(ModelError, match="UTF-8"):
        read_model(tmp_path / "model.toml")
    with pytest.raises(ModelError, match="absent.toml cannot be read"):
        read_model(tmp_path / "absent.toml")


def test_start_values_and_comments_keep_the_key_and_coefficients_change_it():
    key = model(OU).key
    assert model(f"{OU} # again", "[parameters]\na = { start = 2 }\nb = {}").key == key
    assert model(OU.replace("-a", "-2*a")).key != key


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_model_survives_json_and_its_own_equations(path):
    spec = read_model(path)
    stored = json.loads(json.dumps(to_json(spec), allow_nan=False))
    assert from_json(stored) == spec
    assert from_json(stored).key == spec.key
    lists = {"impulses": spec.impulses, "flicker": spec.flicker, "random": [e.name for e in spec.effects]}
    keys = [f"{key} = {json.dumps(names)}" for key, names in lists.items()]
    rough = any(name.startswith("dB") for name, _ in spec.hurst)
    again = model("; ".join(equations(spec)), "\n".join(keys + ["hurst = 0.4"] * rough))
    assert again.effects == spec.effects
    assert (again.states, again.starts, again.definitions) == (spec.states, spec.starts, spec.definitions)


@pytest.mark.parametrize(
    "change",
    [
        {"states": [{"name": "X", "drift": "print('a')", "noise": []}]},
        {"states": [{"name": "X\nimport os", "drift": "a + b", "noise": []}]},
        {"states": [{"name": "X", "drift": "a*X^2", "noise": [["dW", "b"]]}]},
        {"states": [{"name": "X", "drift": "a", "noise": [["noise", "b"]]}]},
        {"parameters": [{"name": "a", "min": "0"}, {"name": "b"}]},
        {"outputs": None},
        {"hold": '"""'},
    ],
)
def test_a_saved_model_is_checked_like_a_file(change):
    with pytest.raises(ModelError):
        from_json(to_json(model(OU)) | change)


arithmetic = st.recursive(
    st.sampled_from(["a", "b", "2", "0.5", "1", "3e-1"]),
    lambda inner: st.one_of(
        st.builds("{}{}{}".format, inner, st.sampled_from(["+", "-", "*", "/", "**"]), inner),
        st.builds(str.format, st.sampled_from(["({})", "-{}", "exp({})", "abs({})"]), inner),
    ),
    max_leaves=8,
)


@seeded
@given(arithmetic)
def test_expressions_mean_what_python_means_by_them(text):
    try:
        expected = eval(text, {"a": 0.7, "b": 1.3, "exp": math.exp})  # the test's own text
        spec = model(f"dX = c*dt + a*b*dW; c = {text}")
        found = Scope(spec).expression("c").subs({symbol("a"): 0.7, symbol("b"): 1.3})
    except (ArithmeticError, TypeError, ModelError):
        return
    assert complex(found) == pytest.approx(expected, rel=1e-9, abs=1e-12)
    assert parse(str(parse(text))) == parse(text)


@seeded
@given(st.text(max_size=60), st.booleans())
def test_any_text_gives_a_model_or_a_model_error(text, as_equation):
    with contextlib.suppress(ModelError):
        assert (model(f"dX = {text}") if as_equation else parse_model(text)).states


def test_damaged_example_files_give_a_sound_model_or_a_model_error():
    pieces = [*"()^*/-+,=~#\"'[]{}\n\\.0tXµ\0", "dt", "dW", "dB", "(0)", "1e308", "inf", "exp("]
    rng, texts, loaded = random.Random(0), [path.read_text() for path in FILES], 0
    for _ in range(3000):
        text = rng.choice(texts)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(pieces) * rng.randint(0, 1) + text[at + rng.randint(0, 2) :]
        try:
            spec = parse_model(text)
        except ModelError:
            continue
        loaded += 1
        assert from_json(to_json(spec)) == spec
        assert all(name.isidentifier() for name in (*spec.names, *spec.inputs, *spec.noises))
        with contextlib.suppress(ModelError):
            assert isinstance(Scope(spec).expression(spec.states[0].drift), sympy.Expr)
    assert 300 < loaded < 2700
