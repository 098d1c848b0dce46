"""Starts, identifiability and symmetries, against the dense Fisher information."""

import subprocess
import sys

import numpy as np
import pytest
from common import EXAMPLES, model
from dense_information import DenseLaw, fractional_slopes, random_model

import symssm
from symssm import structure
from symssm.symbolic import arithmetic

FILES = sorted(EXAMPLES.glob("*.toml"))
Y, U, H = 'observed = ["Y"]', 'inputs = ["u"]', 'hurst = "H"'
PAPER = "dX = -a*X*dt + b*dW1; dY = c*X*dt + sigma*dW2"
TWO_RATES = "dF = -a1*F*dt + b1*dW1; dS = -a2*S*dt + b2*dW2; dY = (mu + F + S)*dt + sigma*dW3"
FULL = "dX = (-a*X + b*Z/4)*dt + p*dW1; dZ = (c*X/4 - d*Z)*dt + q*dW2"
HOUSE = "dw = ((u - w)/Ro + (r - w)/Ri)/Cw*dt + q*dW; dr = ((w - r)/Ri + v)/Ci*dt; y ~ Normal(r, s)"
PANEL = (
    "dX = (-a*X + b*Z + c1)*dt + g11*dW1; dZ = (c*X - d*Z + c2)*dt + g21*dW1 + g22*dW2; "
    "X(0) ~ Normal(m1, s1); Z(0) ~ Normal(m2 + k*(X(0) - m1), s2)"
)
RING = (
    "dA = (u - (e + k1 + r1)*A + k4*D + r2*B)*dt + q*dW1; dB = (k1*A - (k2 + r2)*B)*dt + q*dW2; "
    "dC = (k2*B - k3*C)*dt + q*dW3; dD = (k3*C + r1*A - k4*D)*dt + q*dW4"
)
OSCILLATORS = "; ".join(
    f"dx{i} = v{i}*dt; dv{i} = -(w{i}^2*x{i} + z{i}*w{i}*v{i})*dt + b{i}*dW{i}" for i in (1, 2)
)

# The equations, other keys, the number of directions without information, and the parameters in them.
TABLE = [
    (PAPER, Y, 1, "b c"),
    (PAPER.replace("c*X", "X"), Y, 0, ""),
    (PAPER + "; X(0) = 1", Y, 0, ""),
    (PAPER + "; X(0) = m", Y, 1, "b c m"),
    (TWO_RATES, Y, 0, ""),
    (TWO_RATES.replace("a2", "a1"), Y, 1, "b1 b2"),
    (FULL + "; y ~ Normal(X, s)", "", 2, "a b c d q"),
    (FULL + "; dY = X*dt + s*dW3", Y, 2, "a b c d q"),
    (FULL + "; y ~ Normal(X, s); z ~ Normal(Z, s)", "", 0, ""),
    ("dX = a*(mu - X)*dt + b*dW; y ~ Normal(X + g, s)", "", 1, "mu g"),
    ("dX = a*(mu - X)*dt + b*dW; y ~ Normal(X + g, s); X(0) = 0", "", 0, ""),
    ("dX = (mu - X)/tau*dt + sd*sqrt(2/tau)*dW; y ~ Normal(X, u)", U, 0, ""),
    ("dX = -exp(k)*X*dt + b*dW", "", 0, ""),
    ("dX = -k^p*X*dt + b*dW", "", 1, "k p"),
    ("dX = -exp(k)*exp(m)*X*dt + b*dW", "", 1, "k m"),
    ("dX = -X*dt + b*sin(k)*dW1 + b*cos(k)*dW2", "", 1, "k"),
    ("dX = -a*X*dt + b*dW1 + c*dW2", "", 1, "b c"),
    ("dX = -a*X*dt + b*dW1; dY = X*dt + c*dW1 + s*dW2", Y, 1, "b c s"),
    ("dX = f*dt + q*dW; y ~ Normal(X, r)", "", 0, ""),
    ("dX = q*dW; y ~ Normal(X + mu, r)", "", 1, "mu"),
    ("dX = f*dt + q*dW; y ~ Normal(X + g*t, r)", "", 1, "f g"),
    ("dX = V*dt + p*dW1; dV = q*dW2; y ~ Normal(X, r)", "", 0, ""),
    ("dX = -a*X*dt; y ~ Normal(X, s); X(0) ~ Stationary", "", 1, "a"),
    ("dL = 0*dt; dX = (g*L - a*X)*dt + dW; X(0) = m; y ~ Normal(L + X, r)", "", 0, ""),
    ("dX = -a*X*dt; y ~ Normal(X, s); X(0) ~ Diffuse", "", 0, ""),
    ("dX = (g*u^p - a*X)*dt + b*dW; y ~ Normal(X, s)", U, 0, ""),
    ("dX = (g*u - a*X)*dt + b*dW; y ~ Normal(c*X, s)", U, 1, "g b c"),
    ("dX = (u - a*X)*dt + b*dW; y ~ Normal(c*X, s)", U, 0, ""),
    ("dX = -a*X*dt + b*dW1; dZ = -k*Z*dt + q*dW2; y ~ Normal(X, s)", "", 2, "k q"),
    (HOUSE, 'inputs = ["u", "v"]', 0, ""),
    (HOUSE.replace(" + v", ""), U, 2, "Ro Ri Cw Ci q"),
    (HOUSE.replace("/Ci*dt", "/Ci*dt + c*dW + p*dW2"), 'inputs = ["u", "v"]', 1, "q c p"),
    (PANEL, "", 0, ""),
    (PANEL.replace("g11*dW1", "g11*dW1 + g12*dW2"), "", 1, "g11 g12 g21 g22"),
    (RING + "; y ~ Normal(A, s); z ~ Normal(C, s)", U, 0, ""),
    (OSCILLATORS + "; y ~ Normal(x1 + x2, 0.01)", "", 0, ""),
    ("dX = mu*dt + s*dB", H, 0, ""),
    ("dX = a*(mu - X)*dt + s*dB", H, 0, ""),
    ("dX = (m - k*X)*dt + eps*s*sqrt(1 + X^2)*dB", H, 1, "eps s"),
    ("dX = (m - k*X)*dt + eps*sqrt(1 + s*X^2)*dB", H, 0, ""),
    ("dX = (r*X*(1 - X/K) - h*X)*dt + s*X*dB", "hurst = 0.4", 1, "r K h"),
    ("dX = (a*sin(X)^2 + b*cos(X)^2 + c)*dt + dB", "hurst = 0.7", 1, "a b c"),
    ("dX = (a*u + b*sin(t) - k*X)*dt + s*dB", f"{H}\n{U}", 0, ""),
    ("dr = k*(m - r)*dt + s*r^g*dW", "", 0, ""),
    ("dX = -a*Z*dt + s*X*dB1; dZ = b*X*dt + s*Z*dB2", 'hurst = { dB1 = "H1", dB2 = "H2" }', 0, ""),
    ("dX = -X*dt + p*dB1 + q*dB2; dZ = -Z*dt + r*dB1 - s*dB2", H, 1, "p q r s"),
    ("dX = -X*dt + p*dB1 + q*dB2; dZ = -Z*dt + r*dB1 - s*dB2", "hurst = { dB1 = 0.3, dB2 = 0.7 }", 0, ""),
]


def dense_law(spec, rows=24, dt=0.6):
    rng = np.random.default_rng(1)
    inputs = rng.uniform(0.5, 2, (rows, len(spec.inputs)))
    inputs[:, np.array(spec.inputs, dtype=str) == "t"] = dt * np.arange(rows)[:, None]
    return DenseLaw(spec, structure.start_kinds(spec, {}), dt, inputs, rng.uniform(1, 2, len(spec.states)))


def flat_directions(spec):
    """An orthonormal basis, as columns, of the directions in which the dense information vanishes.

    None if floating point leaves that unclear.
    """
    rng = np.random.default_rng(0)
    theta = rng.uniform(0.3, 0.9, len(spec.names))
    if spec.family == "linear":
        slopes = dense_law(spec).whitened_slopes(theta)
    else:
        slopes = fractional_slopes(
            spec, theta, *(rng.uniform(0.5, 2, (12, len(v))) for v in (spec.states, spec.inputs))
        )
    axes, sizes, _ = np.linalg.svd(slopes, full_matrices=False)
    if ((sizes > 1e-11 * sizes[0]) & (sizes < 1e-8 * sizes[0])).any():
        return None
    return axes[:, sizes < 1e-11 * sizes[0]]


@pytest.mark.parametrize(("lines", "rest", "missing", "names"), TABLE)
def test_the_verdict_agrees_with_the_rank_of_the_information(lines, rest, missing, names):
    spec = model(lines, rest).spec
    verdict, flat = structure.verdict(spec, {}), flat_directions(spec)
    moved = {name for name, row in zip(spec.names, flat, strict=True) if np.linalg.norm(row) > 1e-6}
    assert verdict.identifiable is (missing == 0)
    assert len(verdict.to_fix) == flat.shape[1] == missing
    assert set(verdict.undetermined) == moved == set(names.split())
    assert structure.verdict(spec, dict.fromkeys(verdict.to_fix, 0.37)).identifiable


def test_random_models_get_the_rank_of_their_information():
    specs = [symssm.loads(random_model(np.random.default_rng(seed))).spec for seed in range(60)]
    pairs = [(structure.verdict(spec, {}), flat_directions(spec)) for spec in specs]
    counts = [(len(verdict.to_fix), flat.shape[1]) for verdict, flat in pairs if flat is not None]
    assert all(ours == theirs for ours, theirs in counts)
    assert len(counts) > 50
    assert 10 < sum(ours == 0 for ours, _ in counts) < 50


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_example_is_identifiable(path):
    assert structure.verdict(symssm.load(path).spec, {}).identifiable


@pytest.mark.parametrize(
    ("lines", "rest", "combinations"),
    [
        (PAPER, Y, {"b*c"}),
        ("dX = -k^p*X*dt + b*dW", "", {"k^p"}),
        ("dX = -a*X*dt + b*dW1 + c*dW2", "", {"b^2 + c^2"}),
        ("dX = -X/(R*C)*dt + b*dW", "", {"C*R"}),
        (FULL.replace("/4", "") + "; y ~ Normal(X, s)", "", {"a + d", "a*d - b*c"}),
        ("dX = (r*X*(1 - X/K) - h*X)*dt + s*X*dB", H, {"r/K", "h - r"}),
    ],
)
def test_determined_combinations_are_named(lines, rest, combinations):
    assert set(structure.verdict(model(lines, rest).spec, {}).combinations) == combinations


def test_a_fit_is_refused_with_what_to_fix():
    with pytest.raises(symssm.ModelError, match=r"only a, sigma and b\*c are determined.*Fix b or c"):
        model(PAPER, Y).fit(np.arange(10.0), dt=1)


def test_a_fixed_value_counts_by_its_value():
    spec = model(PAPER, Y).spec
    assert structure.verdict(spec, {"c": 2}).identifiable
    assert structure.verdict(spec, {"c": 0}).undetermined == ("a", "b")


def test_constants_of_any_size_do_not_lead_to_a_refusal():
    for lines in (
        "dX = -1e-12*a*X*dt + 1e-15*b*dW1; dZ = -1e9*k*Z*dt + 1e7*q*dW2; y ~ Normal(X + Z, s)",
        "dX = -1e-12*exp(a)*X*dt + 1e-15*b*dW1; dZ = -1e9*k*Z*dt + 1e7*q*dW2; y ~ Normal(X + Z, s)",
        "dX = -exp(-E/(1.38e-23*300))*X*dt + b*dW",
        "dX = -sqrt(k - 1e6)*X*dt + b*dW",
        "dX = -a*max(X - 5000, 0)*dt + b*dW",
        "dX = (a*X + b*abs(X))*dt + dW",
        "dX = a*exp(-(X - 5000)^2)*dt + b*dW",
    ):
        assert structure.verdict(model(lines).spec, {}).identifiable is not False, lines


def test_past_its_budget_the_verdict_is_undecided(monkeypatch, tmp_path):
    monkeypatch.setenv("SYMSSM_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(arithmetic, "PRODUCTS", 0)
    report = model("dX = -slow*X*dt + b*dW").check()
    assert (report.identifiable, report.ok) == (None, True)
    assert "undecided" in report.verdict.message


@pytest.mark.parametrize(
    ("lines", "rest", "fixed", "kinds"),
    [
        (PAPER, Y, {}, "stationary diffuse"),
        (PAPER, Y, {"a": 0}, "diffuse diffuse"),
        ("dX = a*X*dt + dW", "[parameters]\na = { min = 0 }", {}, "diffuse"),
        ("dX = a*X*dt + dW", "", {}, "stationary"),
        ("dX = (1e6 - a)*X*dt + dW", "", {}, "stationary"),
        ("dX = V*dt; dV = -w^2*X*dt + dW", "", {}, "diffuse diffuse"),
        ("dX = V*dt; dV = -(w^2*X + g*V)*dt + dW", "", {}, "stationary stationary"),
        ("dX = (k*Z - m*X)*dt + dW1; dZ = (m*X - k*Z)*dt + dW2", "", {}, "diffuse diffuse"),
        ("dL = dW1; dX = (L - X)*dt + dW2; dZ = -Z*dt + dW3; L(0) = 0", "", {}, "normal diffuse stationary"),
        ("dX = (g*u - X)*dt + dW1; dZ = (X - Z)*dt + dW2", U, {}, "diffuse diffuse"),
        ("dX = (g*u - X)*dt + dW1; dZ = (X - Z)*dt + dW2", U, {"g": 0}, "stationary stationary"),
        ("dX = (sin(t) - X)*dt + dW; X(0) ~ Stationary", "", {}, "stationary"),
        ("dX = -X*dt + dW1; dZ = (X - Z)*dt + dW2; X(0) ~ Diffuse", "", {}, "diffuse stationary"),
        ("dX = -X*dt + dW; y ~ Normal(X + u, u)", U, {}, "stationary"),
    ],
)
def test_starts_follow_from_the_equations(lines, rest, fixed, kinds):
    assert structure.start_kinds(model(lines, rest).spec, fixed) == tuple(kinds.split())


def test_a_random_walk_cannot_start_stationary():
    with pytest.raises(symssm.ModelError, match="L has no stationary law"):
        structure.start_kinds(model("dL = dW1; dX = (L - X)*dt + dW2; X(0) ~ Stationary").spec, {})


SYMMETRIC = [
    (TWO_RATES, Y),
    (PANEL, ""),
    (OSCILLATORS + "; y ~ Normal(x1 + x2, s)", ""),
    (FULL + "; y ~ Normal(X, s)", ""),
]


@pytest.mark.parametrize(("lines", "rest"), SYMMETRIC)
def test_the_canonical_form_has_the_same_law_and_is_unique(lines, rest):
    spec = model(lines, rest).spec
    verdict, law, rng = structure.verdict(spec, {}), dense_law(spec, rows=5), np.random.default_rng(2)
    changed = 0
    for theta in rng.uniform(-1, 1, (12, len(spec.names))):
        canonical = verdict.canonical(theta)
        changed += (canonical != theta).any()
        for ours, theirs in zip(law.whole(canonical), law.whole(theta), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-10)
        other = verdict.transform(rng.uniform(-1, 1, len(theta))) @ theta
        np.testing.assert_array_equal(verdict.canonical(other), canonical)
    assert changed > 6


def test_the_faster_of_interchangeable_states_comes_first():
    rates = structure.verdict(model(TWO_RATES, Y).spec, {})
    assert rates.canonical([1, -2, 3, 4, -5, -6]).tolist() == [3, 4, 1, 2, -5, 6]
    times = structure.verdict(model(TWO_RATES.replace("a1*F", "F/a1").replace("a2*S", "S/a2"), Y).spec, {})
    assert times.canonical([3, 4, 1, 2, 5, 6]).tolist() == [1, 2, 3, 4, 5, 6]


def test_fixed_values_and_bounds_break_a_symmetry():
    assert structure.verdict(model(TWO_RATES, Y).spec, {"b1": -2}).canonical([1, -2, 3, 4, 5, 6])[
        :2
    ].tolist() == [1, -2]
    table = (
        "[parameters]\na1 = { max = 2 }\nb1 = { max = 0 }\na2 = {}\nb2 = {}\nmu = {}\nsigma = { min = 0.1 }"
    )
    verdict = structure.verdict(model(TWO_RATES, f"{Y}\n{table}").spec, {})
    assert (verdict.even, verdict.swaps, verdict.flips) == (("b2",), (), (("b2",),))


def test_a_stored_verdict_needs_no_sympy():
    structure.verdict(symssm.load(FILES[0]).spec, {})
    code = (
        "import sys; from symssm import structure; from symssm.spec.loading import read_model; "
        "print(structure.verdict(read_model(sys.argv[1]), {}).identifiable, 'sympy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, FILES[0]], text=True).split() == [
        "True",
        "False",
    ]


@pytest.mark.parametrize(("lines", "rest"), [row[:2] for row in TABLE if row[2]])
def test_every_fix_that_is_offered_leaves_an_identifiable_model(lines, rest):
    spec = model(lines, rest).spec
    fixes = structure.verdict(spec, {}).fixes
    assert 1 <= len(fixes) <= 3
    for fix in fixes:
        fixed = {name: 0.37 if value is None else value for name, value in fix}
        assert structure.verdict(spec, fixed).identifiable, fixed


@pytest.mark.parametrize(
    ("lines", "rest", "words"),
    [
        (HOUSE.replace("+ v", "+ g*v"), 'inputs = ["u", "v"]', "Fix g in the model.* g = 1"),
        ("dX = -k*X*dt + b*dW; y{i} ~ Normal(c{i}*X, s) for i in 1..10", "", "11 of .* Fix b, c1 or c2 in"),
        ("dX = k*(m - X)*dt + b*dW; y{i} ~ Normal(m{i} + c{i}*X, s) for i in 1..4", "", "m1 = 0 and c1 = 1"),
        (PANEL.replace("g11*dW1", "g11*dW1 + g12*dW2"), "", "such as g12 = 0"),
        ("dX = -a*X*dt + b*dW1; dY = X*dt + c*dW1 + s*dW2", Y, "such as c = 0"),
    ],
)
def test_a_refusal_offers_what_a_modeller_would_fix(lines, rest, words):
    with pytest.raises(symssm.ModelError, match=words):
        structure.required_verdict(model(lines, rest).spec, {})
