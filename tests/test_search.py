"""Default fits reach the highest maximum: resonances, places and logarithms, and phases far from t = 0."""

import numpy as np
import pandas as pd
import pytest
from common import model
from scipy import linalg, signal, stats

from symssm.families.linear.exact import ExactLikelihood
from symssm.inference import periodogram, search
from symssm.inference.formulas import Arguments, divisors, evaluated, solved
from symssm.inference.objective import Evaluation, Objective
from symssm.inference.optimise import optimise
from symssm.inference.uncertainty import looseness
from symssm.spec.grammar import parse


def bounded(lines, signed="", rest=""):
    names = model(lines, rest).parameters
    bounds = [f"{name} = {{{'min = 0' * (name not in signed.split())}}}" for name in names]
    return model(lines, "\n".join([rest, "[parameters]", *bounds]))


SWING = bounded("dx = v*dt; dv = (-w^2*x - g*v)*dt + b*dW; y ~ Normal(x, s)")
CURVE = bounded("du = 0*dt; u(0) ~ Normal(0, w); y ~ Normal(u + K/(1 + exp(-(t - t0)/sc)), s)", "K t0 sc")
TIMES = {
    "even": lambda rng: np.arange(300.0),
    "jittered": lambda rng: np.arange(300) + rng.uniform(-0.2, 0.2, 300),
    "nightly": lambda rng: np.sort(rng.choice(900, 300, replace=False) + rng.uniform(-0.15, 0.15, 300)),
}


def swinging(t, w, g, rng, first=0.0):
    """An oscillator with a variance of 1, seen with an error of 0.3."""
    drift, rest = np.array([[0, 1], [-w * w, -g]]), np.diag([1, w * w])
    x, path = np.array([first + rng.normal(), w * rng.normal()]), []
    for step in np.diff(t, append=t[-1] + 1):
        path.append(x[0])
        move = linalg.expm(drift * step)
        x = move @ x + np.linalg.cholesky(rest - move @ rest @ move.T) @ rng.normal(size=2)
    return np.array(path) + rng.normal(0, 0.3, len(t))


def relaxing(t, rate, rng):
    keep, x = np.exp(-rate * np.diff(t)), rng.normal(size=len(t))
    for i, share in enumerate(keep):
        x[i + 1] = share * x[i] + np.sqrt(1 - share**2) * x[i + 1]
    return x


def test_the_periodogram_is_lomb_scargle():
    rng = np.random.default_rng(0)
    t, y = np.sort(rng.choice(400, 90, replace=False)) * 1.0, rng.normal(size=90)
    spacing, power = periodogram.lomb_scargle(t, y[None], 1.0)
    frequencies = spacing * np.arange(len(power))
    assert frequencies[-1] == pytest.approx(np.pi)
    expected = signal.lombscargle(t, y, frequencies[8:-8])
    assert power[8:-8] / len(t) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("times", TIMES)
@pytest.mark.parametrize(("w", "unit"), [(0.7, 1e-5), (2.5, 1.0), (3.0, 86400.0)])
def test_an_oscillator_below_the_nyquist_rate_is_found(times, w, unit):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        t = TIMES[times](rng)
        fit = SWING.fit({"t": unit * t, "y": swinging(t, w, w / 50, rng)})
        assert fit.converged and fit.params["w"] * unit == pytest.approx(w, rel=0.05)


def test_an_alias_must_be_clearly_better_to_be_reported():
    rng, t = np.random.default_rng(0), np.arange(300.0)
    y, above = swinging(t, 2.5, 0.05, rng), {"w": 2 * np.pi - 2.5, "g": 0.05, "b": 1.2, "s": 0.3}
    assert SWING.fit(y, dt=1, start=above, restarts=False).params["w"] > np.pi
    assert SWING.fit(y, dt=1, start=above).params["w"] == pytest.approx(2.5, rel=0.02)
    t = t + rng.uniform(-0.3, 0.3, 300)  # uneven times do tell
    assert SWING.fit({"t": t, "y": swinging(t, 3.5, 0.05, rng)}).params["w"] == pytest.approx(3.5, rel=0.02)


def test_a_pendulum_released_far_out():
    rng, t = np.random.default_rng(0), np.arange(300.0)
    fit = SWING.fit(swinging(t, 1.3, 0.04, rng, first=1000), dt=1)
    assert fit.params[["w", "g"]].to_numpy() == pytest.approx([1.3, 0.04], rel=0.02)


@pytest.mark.parametrize(("middle", "width"), [(30, 5), (2005, 3), (1.7e9, -4e4), (1e-6, 2e-7)])
def test_a_place_and_a_width_in_any_units(middle, width):
    rng, z = np.random.default_rng(0), np.tile(np.linspace(-4, 5, 20), 10)
    y = np.repeat(rng.normal(0, 10, 10), 20) + 200 / (1 + np.exp(-z)) + rng.normal(0, 5, 200)
    frame = pd.DataFrame({"t": middle + width * z, "y": y, "id": np.arange(200) // 20})
    fit = CURVE.fit(frame.sort_values(["id", "t"]), series="id")
    assert fit.converged and fit.params["sc"] == pytest.approx(width, rel=0.1)
    assert abs(fit.params["t0"] - middle) < 0.1 * abs(width)


@pytest.mark.parametrize(
    "text",
    [
        "E*u/(K + u)",
        "1/(1 + (K/u)^p)",
        "exp(-(u - c)^2/L^2)",
        "tanh(c + p*u)",
        "max(u - c, 0)",
        "where(u > c, 1, 0)",
        "logistic((u - c)/L)",
        "1/(1 + K*10^(-p*u))",
    ],
)
def test_drawn_functions_bend_amid_the_data_in_any_unit(text):
    class Bare:
        spec = model(f"dx = ({text} - x)*dt + dW", 'inputs = ["u"]').spec
        lower, upper = np.full(len(spec.names), -np.inf), np.full(len(spec.names), np.inf)

    def curves(unit):
        columns, rng = {"u": unit * np.linspace(1, 9, 50)}, np.random.default_rng(0)
        arguments = Arguments(Bare, Bare.spec, Bare.spec.names, columns)
        draws = [arguments.draw(np.ones(len(Bare.lower)), rng) for _ in range(10)]
        found = np.array([evaluated(parse(text), arguments.formulas.values(each, columns)) for each in draws])
        return found / (abs(found).max(axis=1, keepdims=True) + 1e-300)

    with np.errstate(all="ignore"):
        assert curves(1e7) == pytest.approx(curves(1e-5), abs=1e-6)
        assert np.median(np.ptp(curves(1e7), axis=1)) > 0.3


@pytest.mark.parametrize("text", ["2*exp(-3/p)", "1 - sqrt(4 + p^3)", "10^(u - p)", "log10(u*tanh(p))"])
def test_a_formula_is_solved_for_a_parameter(text):
    target = evaluated(parse(text), {"p": 0.7, "u": 2.0})
    assert solved(parse(text), "p", target, {"p": 5.0, "u": 2.0}) == pytest.approx(0.7)


@pytest.mark.parametrize(("step", "unit", "level"), [(1, 1, 0), (86400, 1e-3, 293), (1e-4, 50, 20)])
def test_a_covariate_on_a_rate(step, unit, level):
    rng = np.random.default_rng(0)
    z, x = np.repeat(rng.normal(size=30), 50), [0.0]
    for keep in np.exp(-0.15 * np.exp(0.6 * z[:-1])):
        x.append(keep * x[-1] + np.sqrt((1 - keep**2) / -np.log(keep)) * rng.normal())
    ours = bounded("dx = -exp(a0 + a1*z)*x*dt + s*dW", "a0 a1", 'inputs = ["z"]')
    fit = ours.fit({"x": x, "z": unit * (level + z)}, dt=step)
    assert fit.converged and abs(fit.params["a1"] - 0.6 / unit) < 3 * fit.stderr["a1"] < 0.6 / unit


@pytest.mark.parametrize(
    "lines",
    [
        "dy = (A*sin(w*t) + B*cos(w*t) - a*y)*dt + b*dW",
        "dy = (A*cos(w*t + B) - a*y*(1 + y^2/1000))*dt + b*dW",
    ],
)
@pytest.mark.parametrize(("origin", "step"), [(1.7e9, 600), (2459000.5, 0.1)])
def test_an_unknown_period_far_from_the_origin_of_time(lines, origin, step):
    rng, ticks, ours = np.random.default_rng(0), np.arange(600.0), bounded(lines, "A B")
    y = 3 * np.sin(0.2 * ticks + 1) + relaxing(ticks, 0.1, rng)
    near, far = (ours.fit({"t": first + step * ticks, "y": y}) for first in (0, origin))
    assert far.converged and far.loglik == pytest.approx(near.loglik, abs=1e-3)
    assert abs(far.params["w"] - near.params["w"]) < 0.02 * near.stderr["w"]
    assert far.stderr["w"] == pytest.approx(near.stderr["w"], rel=0.02)
    assert "+ B)" not in lines or (abs(far.params["B"]) <= np.pi and far.params["A"] > 0)


@pytest.mark.parametrize("volume", [1e-4, 30, 1e6])
def test_the_first_guess_gives_a_dose_its_whole_effect(volume):
    """The concentration changes little from row to row, so its changes say little of the volume."""
    oral = bounded("dg = -ka*g*dt; dc = (ka*g - CL/V*c)*dt; g(0) = 100; c(0) = 0; y ~ Normal(c/V, s)")
    times = np.arange(25.0)
    curve = 100 / volume * (np.exp(-0.004 * times) - np.exp(-2 * times))
    y = curve * (1 + 0.02 * np.random.default_rng(0).standard_normal(25))
    first = next(oral.likelihood(y, dt=1).guesses({}))
    assert 1 / 8 < first[oral.parameters.index("V")] / volume < 8


@pytest.mark.parametrize("unit", [1e-5, 1e4])
@pytest.mark.parametrize("gain", ["1/C", "exp(-k)", "g^2", "k*Ta"])
def test_the_gain_of_an_input_is_found_however_it_is_written(gain, unit):
    rng = np.random.default_rng(0)
    u, keep = np.repeat(rng.uniform(0, 3, 35), 20), np.exp(-0.1)
    x = signal.lfilter([0, 1], [1, -keep], (1 - keep) * 5 * u + 0.1 * rng.standard_normal(len(u)))
    data = pd.DataFrame({"u": u, "y": unit * (290 + x + 0.1 * rng.standard_normal(len(u)))})
    line = "dT = ((Ta - T)/tau + u*{})*dt + b*dW; y ~ Normal(T, s)"
    plain, other = (model(line.format(each), 'inputs = ["u"]').fit(data, dt=1) for each in ("g", gain))
    assert plain.params["g"] == pytest.approx(0.5 * unit, rel=0.1)
    assert other.loglik == pytest.approx(plain.loglik, abs=1e-4)
    first = [each.loglik(next(each.guesses({}))) for each in (plain.likelihood, other.likelihood)]
    assert first[1] == pytest.approx(first[0], abs=0.01)


def test_a_logarithm_and_a_divisor_are_as_loose_as_a_bounded_parameter():
    y = signal.lfilter([1], [1, -0.98], np.random.default_rng(0).standard_normal(100))
    line = "dx = -x*{}*dt + b*dW; x(0) ~ Stationary"
    models = [bounded(line.format("a")), model(line.format("exp(k)")), model(line.format("1/tau"))]
    fits = [each.fit(y, dt=1) for each in models]
    found = [looseness(fit.likelihood, fit.record.optimum) for fit in fits]
    assert found[0] > 0.3 and found[1:] == pytest.approx([found[0]] * 2, rel=1e-3)


def test_divisors_are_the_factors_of_denominators():
    lines = "dx = (-x/(R*C^2) + g*D^-1 + 1/(1/k) + V/(K + x))*dt + s*exp(-t/L)*dW"
    assert divisors(model(lines).spec) == {"R", "C", "D", "L"}


@pytest.mark.parametrize("seed", range(6))
def test_no_step_crosses_the_pole_of_a_parameter_without_bounds(seed):
    """Beyond C = 0 the likelihood rises all the way to that of a random walk, at infinity."""
    room = model("dx = (u - x/R)/C*dt + b*dW; y ~ Normal(x, s)", 'inputs = ["u"]')
    rng = np.random.default_rng(seed)
    u, keep = np.repeat(rng.uniform(0, 3, 40), 30), np.exp(-0.15)
    x = signal.lfilter([0, 1], [1, -keep], (1 - keep) * 1.5 * u + 0.15 * rng.standard_normal(len(u)))
    data = pd.DataFrame({"u": u, "y": x + 0.2 * rng.standard_normal(len(u))})
    fit = room.fit(data, dt=0.6, start={"R": 0.5, "C": 60}, restarts=False)
    assert fit.params[["R", "C"]].tolist() == pytest.approx([1.5, 8 / 3], rel=0.2)


class Landscape(Objective):
    """A function of one positive parameter's logarithm, with guesses at given places."""

    def __init__(self, function, places):
        super().__init__(("a",), np.zeros(1), np.full(1, np.inf), {})
        self.function, self.places = function, places

    def evaluate(self, theta, order):
        below, value, above = self.function(np.log(theta[0]) + np.array([-1e-4, 0, 1e-4]))
        slope, bend = (above - below) / 2e-4, (above - 2 * value + below) / 1e-8
        curvature = abs(bend) if order == 1 else slope - bend
        return Evaluation(value, slope / theta, np.array([[curvature / theta[0] ** 2]]))

    def guesses(self, known):
        return iter(np.exp(np.array(self.places, dtype=float))[:, None])


def test_starts_that_agree_on_a_plateau_do_not_end_the_search():
    landscape = Landscape(lambda x: 50 * np.exp(-(x**2)), [*range(30, 38), 0.3])
    assert search.maximise(landscape, {}).value == pytest.approx(50)


def test_a_last_step_that_leaves_the_domain_is_undone():
    def walled(x):
        return np.where(x > 0.01, 0.01 * np.log(abs(x - 0.01)) - 50 * x**2, -np.inf)

    found = search.maximise(Landscape(walled, [0.06] * 5), {})
    assert np.log(found.theta[0]) == pytest.approx(0.005 * (1 + np.sqrt(5)), rel=1e-3)


def test_a_maximum_that_few_starts_reach_is_doubted():
    def comb(x):
        return 20 * np.cos(2 * np.pi * x) + 3 * x

    assert "1 of 18 independent starts" in search.maximise(Landscape(comb, np.arange(30)), {}).doubt
    assert search.maximise(Landscape(comb, [5, 4, 5, 5, 5]), {}).doubt is None


class Wells(Objective):
    """Pairs of parameters that do not interact. Each pair has a maximum near 1, and a lower one near -1."""

    def __init__(self, pairs):
        ends = np.full(2 * pairs, np.inf)
        super().__init__(tuple(f"p{i}" for i in range(2 * pairs)), -ends, ends, {})

    def evaluate(self, theta, order):
        x, y = theta.reshape(-1, 2).T
        value = (x - 10 * (x**2 - 1) ** 2 - 20 * (x - y) ** 2).sum()
        score = np.column_stack([1 - 40 * x * (x**2 - 1) - 40 * (x - y), 40 * (x - y)]).ravel()
        bends = 80 * x**2 + 40 * (x**2 - 1) * (order == 2)
        return Evaluation(value, score, linalg.block_diag(*([[40 + each, -40], [-40, 40]] for each in bends)))

    def guesses(self, known):
        rng = np.random.default_rng(0)
        while True:
            yield rng.choice([-1.1, 1.1], len(self.names) // 2).repeat(2)


def test_parts_that_no_one_start_gets_right_are_put_together():
    assert (search.maximise(Wells(14), {}).theta > 0).all()  # one guess in 16,384 would do


class Fold(Landscape):
    """The information vanishes at the maximum, as it does where two rates meet. The Hessian does not."""

    starts = 0

    def evaluate(self, theta, order):
        found = super().evaluate(theta, order)
        return found._replace(curvature=found.curvature * (1e-12 if order == 1 else 1))

    def guesses(self, known):
        for guess in super().guesses(known):
            self.starts += 1
            yield guess


def test_a_sharp_maximum_without_information_is_not_taken_for_a_plateau():
    fold = Fold(lambda x: -50 * x**2, np.linspace(0.5, 2, 30))
    assert search.maximise(fold, {}).theta == pytest.approx(1, abs=1e-3)
    assert fold.starts <= 4


CHAIN = bounded(
    "du = -a*u*dt + b*dW1; dx = (u - c*x)*dt + d*dW2; dz = -e*z*dt + f*dW3; y ~ Normal(x + m, s); "
    "v ~ Normal(z + u, r)",
    "m",
)
INTEGRATED = bounded(
    "dx = -a*x*dt + b*dW1; dz = -c*z*dt + d*dW2; dw = -e*w*dt + q*dW3; dY = (x + z + w)*dt + s*dW4",
    rest='observed = ["Y"]',
)


def on_a_fine_grid(rows, rng):
    """Records for both models, by Euler's method with ten steps to a row."""

    def lag(push, rate):
        return signal.lfilter([1], [1, rate / 10 - 1], push)

    noises = rng.normal(0, 0.1**0.5, (4, 10 * rows))
    u, z = lag(noises[0], 0.05), lag(0.7 * noises[1], 0.4)
    x, errors = lag(u / 10 + 0.5 * noises[2], 0.8), rng.normal(0, 0.3, (2, rows))
    level = np.cumsum((u + 3 * z + 0.2 * lag(noises[2], 0.003)) / 10 + 0.5 * noises[3])
    return pd.DataFrame({"y": 1e6 + x[::10] + errors[0], "v": (z + u)[::10] + errors[1], "Y": level[::10]})


@pytest.mark.parametrize("chosen", [CHAIN, INTEGRATED])
def test_a_search_by_the_periodogram_ends_where_one_on_the_rows_does(chosen, monkeypatch):
    data = on_a_fine_grid(4000, np.random.default_rng(1))
    fit = chosen.fit(data, dt=1)
    exact, spectral = fit.likelihood, fit.likelihood.surrogate()
    assert fit.converged

    near = fit.theta * np.where(fit.theta < 1e5, 1.2, 1)
    steps = np.diag(1e-6 * near.clip(max=100))[near > 0]
    rises = [spectral.evaluate(near + x, 1).value - spectral.evaluate(near - x, 1).value for x in steps]
    assert 2 * steps @ spectral.evaluate(near, 1).score == pytest.approx(rises, rel=1e-4, abs=1e-9)
    falls = [each.evaluate(fit.theta, 1).value - each.evaluate(near, 1).value for each in (exact, spectral)]
    assert falls[1] == pytest.approx(falls[0], rel=0.1)

    monkeypatch.setattr(ExactLikelihood, "surrogate", lambda self: None)
    assert fit.loglik == pytest.approx(chosen.fit(data, dt=1).loglik, abs=1e-3)


def test_a_noise_that_a_subsample_puts_at_zero_starts_inside_on_more_data(noisy_ou):
    likelihood = noisy_ou.likelihood(signal.lfilter([1, 0.5], [1, -0.5], np.sin(np.arange(300.0) ** 2)), dt=1)
    found = optimise(likelihood, np.array([1.0, 1.0, 0.3]), rough=True)
    assert found.theta[2] == 0 < found.inside[2]
    assert 0.05 < found.value - likelihood.loglik(found.inside) < 5


def test_rounding_never_lifts_a_long_record_above_its_true_law():
    """Slow rates in a chain make the stationary law vast, which costs the steady-state filter its digits."""
    chain = bounded(
        "du = -a*u*dt + dW1; dx = (u - b*x)*dt + dW2; dz = (x - c*z)*dt + dW3; dw = (z - d*w)*dt + e*dW4; "
        "y ~ Normal(x, s); v ~ Normal(w, s)"
    )
    rng = np.random.default_rng(2)
    likelihood = chain.likelihood(noise := rng.normal(size=(6000, 2)), dt=1)
    truth = stats.norm.logpdf(noise).sum()
    assert max(map(likelihood.loglik, 10 ** rng.uniform(-14, 0, (300, 6)))) < truth + 10
