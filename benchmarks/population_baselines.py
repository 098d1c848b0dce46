"""Workload E as a skilled user would write it in JAX. It returns (estimates, errors, log-likelihood)."""

import numpy as np
from jax_baselines import jax, jnp  # with the settings of every benchmark
from nonlinear_baselines import LOG_2PI, _descend, _fitter, _off
from population_trials import E_DOSE, E_TRUTH

lax = jax.lax

# One compartment with oral absorption, log-normal random effects on ka, CL and V.


def _e_curve(logs, t):
    ka, clearance, volume = jnp.exp(logs)
    ke = clearance / volume
    return E_DOSE * ka / (volume * (ka - ke)) * (jnp.exp(-ke * t) - jnp.exp(-ka * t))


def _e_joint(logs, u, t, y):
    z = jnp.r_[(logs - u[:3]) * jnp.exp(-u[3:6]), (y - _e_curve(logs, t)) * jnp.exp(-u[6])]
    return z @ z / 2 + u[3:6].sum() + len(y) * (u[6] + LOG_2PI / 2)


def _e_objective(u, modes, t, y):
    gradient, hessian = jax.jacfwd(_e_joint), jax.jacfwd(jax.jacfwd(_e_joint))

    def invert(m):  # 3 by 3 and symmetric: the inverse and the determinant
        cofactors = jnp.cross(jnp.roll(m, -1, 0), jnp.roll(m, -2, 0))
        return cofactors / (m[0] @ cofactors[0]), m[0] @ cofactors[0]

    def newton(logs, u, t, y):  # Gauss-Newton where the Hessian is not positive definite
        exact, jacobian = hessian(logs, u, t, y), jax.jacfwd(_e_curve)(logs, t) * jnp.exp(-u[6])
        positive = (exact[0, 0] > 0) & (exact[0, 0] * exact[1, 1] > exact[0, 1] ** 2) & (invert(exact)[1] > 0)
        matrix = jnp.where(positive, exact, jacobian.T @ jacobian + jnp.diag(jnp.exp(-2 * u[3:6])))
        return invert(matrix)[0] @ gradient(logs, u, t, y)

    def each(function, modes, u):
        return jax.vmap(function, (0, None, 0, 0))(modes, u, t, y)

    modes = lax.custom_root(
        lambda x: each(gradient, x, u),
        modes,
        lambda _, x: _descend(lambda x: each(newton, x, u), x),
        lambda times, b: jax.vmap(lambda m, b: invert(m)[0] @ b)(
            jax.vmap(times, out_axes=1)(jnp.eye(3)[:, None] + jnp.zeros_like(b)), b
        ),
    )
    logdet = jnp.log(jax.vmap(invert)(each(hessian, modes, u))[1])
    return (each(_e_joint, modes, u) + logdet / 2).sum(), modes


_e_fit = _fitter(_e_objective)


def e_fit(t, y):
    """The Laplace approximation with the exact inner Hessian, on the closed-form curve."""
    start = _off(E_TRUTH)
    return _e_fit(start, np.tile(np.log(start[:3]), (len(t), 1)), t, y)
