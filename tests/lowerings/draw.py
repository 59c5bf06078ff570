"""Seeded random choices."""

import numpy as np


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def maybe(rng, choice):
    return pick(rng, None, choice)


def some(rng, low, high, count):
    """`count` integers from `low` to `high`, both included."""
    return rng.integers(low, high + 1, count).tolist()


def one(rng, low, high):
    return some(rng, low, high, 1)[0]


def flag(rng):
    return one(rng, 0, 1)


def normal(rng, *shape, dtype=np.float32):
    return np.asarray(rng.standard_normal(shape), dtype)


def tensor(rng, least_rank=1, dtype=np.float32):
    return normal(rng, *some(rng, 1, 5, one(rng, least_rank, 4)), dtype=dtype)


def axis_of(rng, x):
    return one(rng, -x.ndim, x.ndim - 1)


def axes_of(rng, x):
    """Some distinct axes in any order, each counted from either end."""
    return [axis - x.ndim * flag(rng) for axis in rng.permutation(x.ndim)[: one(rng, 1, x.ndim)].tolist()]
