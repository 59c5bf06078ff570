"""The tensors inside a model's results: in containers, dataclasses and plain objects such as caches."""

import copy
import dataclasses
import enum
import operator
from collections import deque
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

Keys = tuple[str | int, ...]
_OPAQUE = (torch.Tensor, torch.nn.Module, type, ModuleType, FunctionType, MethodType, enum.Enum)
_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Attribute(str):
    """A key that leads into a plain object."""


def children(value: Any) -> list[tuple[Any, Any]] | None:
    """Each with its key; None for a leaf."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, _OPAQUE + _NUMBERS):
        return None
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, tuple | list | deque):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    held = {name: getattr(value, name) for name in slots if name[:2] != "__" and hasattr(value, name)}
    return [(Attribute(name), x) for name, x in (getattr(value, "__dict__", {}) | held).items()] or None


def leaves(value: Any, path: Keys = (), seen: set[int] | None = None) -> Iterator[tuple[Keys, Any]]:
    """A plain object is entered once, as objects refer to each other; a container each time it is met."""
    seen = set() if seen is None else seen
    if (items := children(value)) is None:
        yield path, value
    elif id(value) not in seen:
        seen.add(id(value))
        for key, item in items:
            yield from leaves(item, (*path, key), seen)
        if not _is_object(items):
            seen.remove(id(value))


def _is_object(items: list[tuple[Any, Any]]) -> bool:
    return bool(items) and isinstance(items[0][0], Attribute)


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def tensors_in(result: Any) -> list[tuple[Keys, torch.Tensor]]:
    """Each with the keys that lead to it. Complex ones become pairs."""
    return [(path, as_real(leaf)) for path, leaf in leaves(result) if isinstance(leaf, torch.Tensor)]


def refilled(like: Any, tensors: Iterator[torch.Tensor], seen: dict[int, Any] | None = None) -> Any:
    """`like` with new tensors, taken in the order of `tensors_in`. An object with none is not copied."""
    seen = {} if seen is None else seen
    if isinstance(like, torch.Tensor):
        return torch.view_as_complex(next(tensors)) if like.is_complex() else next(tensors)
    if (items := children(like)) is None or (_is_object(items) and not tensors_in(like)):
        return like
    if id(like) in seen:
        return seen[id(like)]
    filled = seen[id(like)] = like if isinstance(like, tuple) else copy.copy(like)
    new = [(key, refilled(item, tensors, seen)) for key, item in items]
    if not _is_object(items):
        del seen[id(like)]
    if isinstance(like, tuple):
        return getattr(type(like), "_make", type(like))([item for _, item in new])
    assign: Any = operator.setitem if isinstance(like, Mapping | list | deque) else object.__setattr__
    for key, item in new:
        assign(filled, key, item)
    return filled
