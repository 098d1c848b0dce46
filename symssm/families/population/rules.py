"""Nodes and weights for a mean over a standard normal law in several dimensions."""

import functools
import itertools
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from symssm.support.arrays import Floats

# Nodes along each axis. Three are the fewest that give a normal integrand's Hessian exactly.
ORDERS = 3, 4, 6, 9, 13, 19, 28, 42, 64, 96, 144
MOST_IN_PRODUCT = 8_000  # nodes: beyond, evenly spread points do as well
SPREAD = 1_024, 4_096, 16_384  # their numbers


class Rule(NamedTuple):
    nodes: Floats  # by dimension and node
    weights: Floats


@functools.cache
def ladder(size: int, fewest: int) -> list[Rule]:
    """Ever finer rules. The first is the finest with at most `fewest` nodes, if there is one."""
    orders = [k for k in ORDERS if k**size <= MOST_IN_PRODUCT]
    orders = orders[max(sum(k**size <= fewest for k in orders) - 1, 0) :]
    rules = [gauss_hermite(size, k) for k in orders]
    finest = len(rules[-1].weights) if rules else 0
    return rules + [spread(size, count) for count in SPREAD if len(rules) < 4 and count > finest]


@functools.cache
def gauss_hermite(size: int, order: int) -> Rule:
    places, weights = np.polynomial.hermite_e.hermegauss(order)
    indices = np.array([*itertools.product(range(order), repeat=size)], dtype=int).T
    return Rule(places[indices], (weights / weights.sum())[indices].prod(axis=0))


@functools.cache
def spread(size: int, count: int) -> Rule:
    """Quasi-random points of a Kronecker sequence and their mirror images, with an exact covariance."""
    ratio = abs(np.roots([1, *[0] * (size - 1), -1, -1])).max()  # the golden ratio, for one dimension
    shares = (0.5 + np.arange(1, count // 2 + 1) / ratio ** np.arange(1, size + 1)[:, None]) % 1
    half = np.vectorize(NormalDist().inv_cdf)(shares)
    sizes, axes = np.linalg.eigh(half @ half.T / half.shape[1])
    half = axes / np.sqrt(np.maximum(sizes, 1e-9)) @ axes.T @ half
    return Rule(np.hstack([half, -half]), np.full(count, 1 / count))


def few(size: int) -> Rule:
    """For means of smooth functions, where each node costs a pass of a smoother."""
    if size < 3:
        return gauss_hermite(size, 5 if size == 1 else 3)
    return Rule(np.sqrt(size) * np.hstack([np.eye(size), -np.eye(size)]), np.full(2 * size, 0.5 / size))
