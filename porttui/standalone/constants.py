"""Weights as the kernels want them: folded, transposed and packed once, then mapped from a file."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from max.driver import Buffer

from ..files import digest
from ..prims.buffers import to_buffer
from ..prims.in_numpy import evaluate
from ..prims.tensor import Tensor, dtype_named, in_order
from .weights import Keyed, mapped

_ALIGNMENT = 64


def key_of(constant: Tensor) -> str:
    """Equal for constants that are made in the same way, whichever trace they come from."""
    keys: dict[Tensor, str] = {}
    for t in in_order([constant]):
        if isinstance(t.data, Keyed):
            keys[t] = t.data.key
        elif t.op == "constant":
            keys[t] = digest(t.dtype.str, t.dtype.type, t.shape, hashlib.sha256(t.data().tobytes()).digest())
        else:
            keys[t] = digest(t.op, t.dtype.type, t.shape, t.params, [keys[x] for x in t.inputs])
    return keys[constant]


def write_constants(path: Path, constants: Iterable[Tensor]) -> dict[str, Any]:
    """Returns each one's offset, dtype and shape by its key."""
    index = {}
    with path.open("wb") as file:
        for key, t in {key_of(t): t for t in constants}.items():
            file.write(bytes(-file.tell() % _ALIGNMENT))
            index[key] = file.tell(), t.dtype.name, t.shape
            file.write(evaluate([t])[0].tobytes())
    return index


class Constants:
    """All shapes of input share one copy of those in the file."""

    def __init__(self, path: Path, index: dict[str, Any]) -> None:
        self._data, self._index = mapped(path), index
        self._buffers: dict[tuple[str, str], Buffer] = {}

    def stored(self, key: str) -> Keyed:
        offset, dtype, shape = self._index[key]
        return Keyed(key, np.ndarray(shape, dtype_named(dtype), self._data, offset))

    def buffer_of(self, constant: Tensor, device: str) -> Buffer | None:
        if (key := key_of(constant)) not in self._index:
            return None
        if (key, device) not in self._buffers:
            self._buffers[key, device] = to_buffer(self.stored(key).array, device)
        return self._buffers[key, device]
