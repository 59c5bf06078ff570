"""The tensors inside a model's results: in containers, dataclasses and plain objects such as caches."""

import copy
import dataclasses
import enum
from collections import deque
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

Keys = tuple[str | int, ...]
_OPAQUE = (torch.Tensor, torch.nn.Module, type, ModuleType, FunctionType, MethodType, enum.Enum)


class Attribute(str):
    """A key that leads into a plain object."""


def children(value: Any) -> list[tuple[Any, Any]] | None:
    """Each with its key; None for a leaf."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, _OPAQUE):
        return None
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, tuple | list | deque):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    held = {name: getattr(value, name) for name in slots if name[:2] != "__" and hasattr(value, name)}
    return [(Attribute(name), x) for name, x in (getattr(value, "__dict__", {}) | held).items()] or None


def leaves(value: Any, path: Keys = (), parents: tuple[int, ...] = ()) -> Iterator[tuple[Keys, Any]]:
    if (items := children(value)) is None:
        yield path, value
    elif id(value) not in parents:
        for key, item in items:
            yield from leaves(item, (*path, key), (*parents, id(value)))


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def tensors_in(result: Any) -> list[tuple[Keys, torch.Tensor]]:
    """Each with the keys that lead to it. Complex ones become pairs."""
    return [(path, as_real(leaf)) for path, leaf in leaves(result) if isinstance(leaf, torch.Tensor)]


def refilled(like: Any, tensors: Iterator[torch.Tensor], parents: Mapping[int, Any] | None = None) -> Any:
    """A copy of `like` with new tensors, taken in the order of `tensors_in`."""
    if isinstance(like, torch.Tensor):
        return torch.view_as_complex(next(tensors)) if like.is_complex() else next(tensors)
    if (items := children(like)) is None:
        return like
    if id(like) in (parents := parents or {}):
        return parents[id(like)]
    filled: Any = like if isinstance(like, tuple) else copy.copy(like)
    new = [(key, refilled(item, tensors, {**parents, id(like): filled})) for key, item in items]
    if isinstance(like, tuple):
        return getattr(type(like), "_make", type(like))([item for _, item in new])
    for key, item in new:
        if isinstance(like, Mapping | list | deque):
            filled[key] = item
        else:
            object.__setattr__(filled, key, item)
    return filled
