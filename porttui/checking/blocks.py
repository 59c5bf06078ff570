"""Go through a large array in pieces, so that no float64 copy of it is held whole."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Block = tuple[slice, ...]
_ELEMENTS = 2**17


def squeezed(array: Array) -> Array:
    """Without its axes of size 1, but with at least one."""
    return np.atleast_1d(np.squeeze(array))


def widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def magnitudes(array: Array) -> Array:
    """NaN and Inf count as 0."""
    sizes: Array = np.abs(widened(array))
    sizes[~np.isfinite(sizes)] = 0
    return sizes


def blocks(shape: Sequence[int]) -> Iterator[Block]:
    steps = [max(_ELEMENTS // math.prod(shape[axis + 1 :]), 1) for axis in range(len(shape))]
    ranges = ([slice(i, i + step) for i in range(0, n, step)] for n, step in zip(shape, steps, strict=True))
    return itertools.product(*ranges)


def gather(profiles: Sequence[Array], block: Block, values: Array, how: np.ufunc) -> None:
    """A profile has a number for each index of its axis: this reduces the block's values into them."""
    for axis, (profile, part) in enumerate(zip(profiles, block, strict=True)):
        others = tuple(other for other in range(values.ndim) if other != axis)
        profile[part] = how(profile[part], how.reduce(values, others))


def least(profiles: Sequence[Array], block: Block) -> Array:
    """For each element of the block, the least that any axis's profile says of it."""
    return reduce(np.minimum, np.ix_(*(profile[part] for profile, part in zip(profiles, block, strict=True))))
