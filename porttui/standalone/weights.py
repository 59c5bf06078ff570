"""Weights by name, mapped from a safetensors file."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..prims.tensor import Array, Tensor, dtype_named, stored
from .errors import PackageError

# Starts the key of a weight.
WEIGHT = "weight "


@dataclass(frozen=True, eq=False)
class Keyed:
    """A constant's loader, with a key that stands for its contents."""

    key: str
    array: Array
    # Another checkpoint may change it, so no graph may hold its value.
    is_replaceable: bool = False

    def __call__(self) -> Array:
        return self.array

    def tensor(self) -> Tensor:
        return stored(self, self.array.dtype, self.array.shape)


def mapped(path: Path) -> Array:
    """Copy-on-write, as DLPack refuses read-only memory."""
    return np.asarray(np.memmap(path, np.uint8, "c")) if path.stat().st_size else np.empty(0, np.uint8)


def read_tensors(path: Path) -> dict[str, Array]:
    """From a file whose seal has been checked. Its metadata names the dtypes, as the format lacks some."""
    data = mapped(path)
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    dtypes = json.loads(header.pop("__metadata__")["dtypes"])
    return {
        name: data[start:][slice(*entry["data_offsets"])]
        .view(dtype_named(dtypes[name]))
        .reshape(entry["shape"])
        for name, entry in header.items()
    }


class Weights:
    """One module's weights: `w["conv.weight"]` is a tensor, and `w.at("layer.0")` a submodule's weights."""

    def __init__(self, tensors: dict[str, Tensor], prefix: str = "") -> None:
        self._tensors, self._prefix = tensors, prefix

    @classmethod
    def of(cls, arrays: Mapping[str, Array], replaceable: Collection[str] = ()) -> "Weights":
        return cls(
            {name: Keyed(WEIGHT + name, x, name in replaceable).tensor() for name, x in arrays.items()}
        )

    def __getitem__(self, name: str) -> Tensor:
        if self._prefix + name not in self._tensors:
            raise PackageError(f"model.py asks for the weight {self._prefix + name!r}, and there is none.")
        return self._tensors[self._prefix + name]

    def at(self, module: str) -> "Weights":
        return Weights(self._tensors, f"{self._prefix}{module}.")
