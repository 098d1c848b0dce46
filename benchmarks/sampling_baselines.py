"""Workload G in NumPyro: the posterior of a noisy Ornstein-Uhlenbeck process, with standard normal logs."""

import jax_baselines  # noqa: F401, I001 (it sets up JAX, so it comes first)
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from nonlinear_baselines import _off, _ou_path, _ou_steps
from numpyro.infer import NUTS

G_TRUTH = {"a": 0.5, "b": 0.7, "r": 0.3}


def g_data(seed, n=1000):
    """Uneven times and measurements."""
    rng = np.random.default_rng(seed)
    t, x = _ou_path(rng, n, G_TRUTH["a"], G_TRUTH["b"])
    return t, x + G_TRUTH["r"] * rng.standard_normal(n)


def _potential(u, steps, y):
    a, b, r = jnp.exp(u)

    def row(state, inputs):
        (mean, variance), (phi, q, y) = state, inputs
        mean, variance = phi * mean, phi * phi * variance + q
        v, f = y - mean, variance + r * r
        return (mean + variance / f * v, variance / f * r * r), (v, f)

    v, f = lax.scan(row, (0.0, 0.0), (*_ou_steps(a, b, steps), y))[1]
    return ((v * v / f + jnp.log(f)).sum() + u @ u) / 2


@jax.jit
def _chain(key, start, steps, y):
    potential = jax.tree_util.Partial(_potential, steps=steps, y=y)
    nuts = NUTS(potential_fn=potential, dense_mass=True, forward_mode_differentiation=True)

    def draw(state, _):
        state = nuts.sample(state, (), {})
        return state, state.z

    return lax.scan(draw, nuts.init(key, 500, start, (), {}), length=1500)[1][500:]


def g_sample(t, y, seed):
    """NUTS with a dense metric, each chain in one compiled loop: 4 of 1,000 draws, after 500 of warm-up."""
    keys = jax.random.split(jax.random.PRNGKey(seed), 4)
    return np.exp([_chain(key, np.log(_off(G_TRUTH)), np.diff(t), y) for key in keys])
