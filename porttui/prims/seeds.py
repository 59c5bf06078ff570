"""The seed that random ops draw from. A compiled graph is given it on each call."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from .tensor import Array, Tensor

# Every check runs with this one, and so does the reference.
CHECKING_SEED = 0
SEED = Tensor("seed", (), np.int64, [1])
SEED.is_constant = False

_current: ContextVar[int] = ContextVar("seed", default=CHECKING_SEED)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    token = _current.set(seed)
    try:
        yield
    finally:
        _current.reset(token)


def current_seed() -> Array:
    """The value of `SEED`. It is hashed, so that neighbouring seeds share no draws."""
    return np.random.SeedSequence(_current.get()).generate_state(1, np.uint64).view(np.int64)
