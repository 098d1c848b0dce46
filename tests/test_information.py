"""The information of a linear model's design, against dense and closed-form answers."""

import numpy as np
import pytest
from common import PAPER, example
from dense_information import DenseLaw

import symssm
from symssm import structure

MIXED = """
equations = '''
dX = (g*u^p - a*X + Z)*dt + b*dW1
dZ = (m - k*Z)*dt + 0.3*b*dW1 + q*dW2
dV = -V*dt + dW3
dY = (X + f)*dt + 0.2*dW1 + s*dW4
z ~ Normal(Z + c*V + f*u, s*u)
V(0) ~ Normal(v, q)
'''
observed = ["Y"]
inputs = ["u"]
hold = "linear"
"""


def assert_close(found, expected, tolerance=1e-8):
    scale = np.sqrt(np.diag(expected))
    np.testing.assert_allclose(
        found / np.outer(scale, scale), expected / np.outer(scale, scale), atol=tolerance
    )


@pytest.mark.parametrize("n", [3, 4, 37])
@pytest.mark.parametrize(
    "name", ["hidden_ou", "noisy_ou", "inertial_sensor", "oscillator", "building", "mixed"]
)
def test_the_information_equals_the_dense_formula(name, n):
    model, rng = symssm.loads(MIXED) if name == "mixed" else example(name), np.random.default_rng(n)
    theta, rows = (
        rng.uniform(0.4, 1.2, len(model.parameters)),
        rng.uniform(0.5, 2, (n + 1, len(model.spec.inputs))),
    )
    inputs = dict(zip(model.spec.inputs, rows.T, strict=True))
    found = model.information(dict(zip(model.parameters, theta, strict=True)), n=n, dt=0.4, inputs=inputs)
    assert tuple(found.index) == tuple(found.columns) == model.parameters
    assert_close(
        found, DenseLaw(model.spec, structure.start_kinds(model.spec, {}), 0.4, rows).information(theta)
    )


def test_x0_makes_a_start_known():
    model = example("hidden_ou")
    expected = DenseLaw(model.spec, ["known", "diffuse"], 0.1, np.empty((31, 0)), [2, 0]).information(
        [*PAPER.values()]
    )
    assert_close(model.information(PAPER, n=30, dt=0.1, x0=2), expected)


def test_constant_inputs_are_doubled_to_the_same_answer():
    model = symssm.loads(MIXED)
    at = dict.fromkeys(model.parameters, 0.8)
    by_row = model.information(at, n=500, dt=0.1, inputs={"u": np.full(501, 1.7)})
    assert_close(model.information(at, n=500, dt=0.1, inputs={"u": 1.7}), by_row.to_numpy())


def whittle(theta, dt):
    """The information for each row of a long record of the noisy OU process, from its spectrum."""
    w = np.exp(np.linspace(np.log(1e-16), np.log(np.pi), 400_001))

    def log_spectrum(a, b, s):
        gap = -np.expm1(-a * dt)
        return np.log(b**2 * gap * (2 - gap) / (2 * a) / (gap**2 + 4 * (1 - gap) * np.sin(w / 2) ** 2) + s**2)

    slopes = np.array([log_spectrum(*(theta + 1e-50j * unit)).imag / 1e-50 for unit in np.eye(3)])
    return np.trapezoid(slopes[:, None] * slopes * w, np.log(w)) / (2 * np.pi)


@pytest.mark.parametrize(
    ("dt", "n", "unit"), [(1, 10**8, 1), (1e-7, 10**14, 1), (0.01, 10**10, 1e-15), (5, 10**8, 1e7)]
)
def test_a_long_record_has_the_information_of_its_spectrum(dt, n, unit):
    theta = np.array([0.5, unit, 0.3 * unit])
    found = example("noisy_ou").information(dict(zip("abs", theta, strict=True)), n=n, dt=dt)
    assert_close(found / n, whittle(theta, dt), 1e-5)


def test_a_large_offset_costs_no_digits():
    model, at = example("light_curve"), {"tau": 3, "sd": 1}
    near, far = (
        model.information({"mean": m, **at}, n=10**6, dt=0.1, inputs={"error": 0.2}) for m in (0, 1e7)
    )
    assert_close(far, near.to_numpy(), 1e-6)


def test_quasi_has_the_papers_information_and_exact_tends_to_it():
    model, (a, b, sigma), n, dt = example("hidden_ou"), PAPER.values(), 10**6, 1e-4
    alpha = np.hypot(a, b / sigma)
    da, dalpha = np.array([1, 0]), np.array([a, b / sigma**2]) / alpha
    both = np.outer(da, dalpha) + np.outer(dalpha, da)
    gamma2 = np.outer(da, da) / (2 * a) + np.outer(dalpha, dalpha) / (2 * alpha) - both / (a + alpha)
    expected = np.zeros((3, 3))
    expected[:2, :2], expected[2, 2] = n * dt * gamma2, 2 * n / sigma**2
    assert_close(model.information(PAPER, n=n, dt=dt, method="quasi"), expected)
    assert_close(model.information(PAPER, n=10**13, dt=1e-8).iloc[:2, :2], 1e5 * gamma2, 1e-4)


def test_the_limit_contrasts_bend_by_the_informations():
    model, at = example("inertial_sensor"), {"offset": 0.3, "tau": 2.0, "q": 0.7, "arw": 0.4}
    theta, step = np.array([*at.values()]), 1e-5 * np.array([1, -2, 0.5, 1.5])
    information = model.information(at, n=1, dt=1, method="quasi").to_numpy()
    first, second = model.limit_contrast(dict(zip(at, theta + step, strict=True)), at)
    assert first == pytest.approx(-information[3, 3] * step[3] ** 2 / 2, rel=1e-3)
    assert second == pytest.approx(-step[:3] @ information[:3, :3] @ step[:3] / 2, rel=1e-3)


def test_the_limit_contrasts_are_those_of_a_long_record():
    model, n, dt, rival = example("hidden_ou"), 4 * 10**6, 1e-3, {"a": 4.0, "b": 0.2, "sigma": 0.02}
    likelihood = model.likelihood(model.simulate(PAPER, n=n, dt=dt, seed=1), method="quasi", dt=dt)
    ratio = (likelihood.loglik(rival) - likelihood.loglik(PAPER)) / (n * dt)
    assert model.limit_contrast(rival, PAPER) == pytest.approx((0, ratio), rel=0.06, abs=1e-12)


@pytest.mark.parametrize(
    ("name", "at", "options", "words"),
    [
        ("noisy_ou", {"a": 0, "b": 1, "s": 1}, {}, "no stationary law"),
        ("noisy_ou", {"a": 1, "b": 0, "s": 0}, {}, "no density"),
        ("noisy_ou", {"a": 1, "b": 1, "s": 1}, {"method": "quasi"}, "integrated"),
        ("hidden_ou", {"a": 1, "b": 1, "sigma": 0}, {"method": "quasi"}, "does not settle"),
        ("light_curve", {"mean": 0, "tau": 1, "sd": 1}, {}, "needs the input 'error'"),
    ],
)
def test_a_design_without_information_is_refused(name, at, options, words):
    with pytest.raises((symssm.ModelError, symssm.DataError), match=words):
        example(name).information(at, n=10, dt=1, **options)
