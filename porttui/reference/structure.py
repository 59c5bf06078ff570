"""The tensors inside arguments, state and results: in containers, dataclasses and objects such as caches."""

import copy
import dataclasses
import enum
import hashlib
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

Keys = tuple[str | int, ...]
PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, enum.Enum, torch.dtype, torch.device)


class Leaf:
    """What is never looked into."""


class Attribute(str):
    """A key that leads into a plain object."""


_WHOLE = (Leaf, torch.Tensor, torch.nn.Module, type, ModuleType, FunctionType, MethodType, torch.Size, *PLAIN)
# A logger or an op leads to the whole process.
_NOT_DATA = (sys.stdlib_module_names - {"argparse", "types"}) | {"numpy", "torch"}


def children(value: Any) -> list[tuple[Any, Any]] | None:
    """Each with its key; None for a leaf."""
    if isinstance(value, _WHOLE):
        return None
    if isinstance(value, Mapping):
        return list(value.items())
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, tuple | list | deque):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if (home := type(value).__module__).partition(".")[0] in _NOT_DATA and "distributions" not in home:
        return None
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    held = {name: getattr(value, name) for name in slots if name[:2] != "__" and hasattr(value, name)}
    return [(Attribute(name), x) for name, x in (getattr(value, "__dict__", {}) | held).items()] or None


def parts(value: Any, path: Keys = (), seen: set[int] | None = None) -> Iterator[tuple[Keys, Any, bool]]:
    """Each container and leaf, and whether it is a leaf. Objects refer to each other, so each comes once."""
    seen = set() if seen is None else seen
    if (items := children(value)) is None:
        yield path, value, True
    elif id(value) not in seen:
        seen.add(id(value))
        yield path, value, False
        for key, item in items:
            yield from parts(item, (*path, key), seen)
        if not _is_object(items):
            seen.remove(id(value))


def leaves(value: Any) -> Iterator[tuple[Keys, Any]]:
    return ((path, part) for path, part, is_leaf in parts(value) if is_leaf)


def dotted(path: Keys) -> str:
    return ".".join(map(str, path))


def _is_object(items: list[tuple[Any, Any]]) -> bool:
    return bool(items) and isinstance(items[0][0], Attribute)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool | enum.Enum)


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def as_tensor(leaf: Any) -> torch.Tensor:
    """As a graph holds it: a number whole, and a complex tensor as pairs."""
    if isinstance(leaf, torch.Tensor):
        return as_real(leaf)
    return torch.tensor(leaf, dtype=torch.float64 if isinstance(leaf, float) else torch.int64)


def tensors_in(result: Any) -> list[tuple[Keys, torch.Tensor]]:
    """Each with the keys that lead to it. Complex ones become pairs."""
    return [(path, as_real(leaf)) for path, leaf in leaves(result) if isinstance(leaf, torch.Tensor)]


def rebuilt(like: Any, convert: Callable[[Keys, Any], Any], into: Mapping[int, Any] | None = None) -> Any:
    """A copy with each leaf converted. A container whose id is in `into` is written over that one."""
    seen: dict[int, Any] = {}

    def build(value: Any, path: Keys) -> Any:
        if (items := children(value)) is None:
            return convert(path, value)
        if id(value) in seen:
            return seen[id(value)]
        is_setting = isinstance(value, Mapping) and type(value) not in (dict, OrderedDict, defaultdict)
        if is_setting and not any(isinstance(x, torch.Tensor | Leaf) for _, x in leaves(value)):
            return value  # A frozen configuration can be neither copied nor filled.
        made = seen[id(value)] = into[id(value)] if into and id(value) in into else copy.copy(value)
        new = [(key, build(item, (*path, key))) for key, item in items]
        if not _is_object(items):
            del seen[id(value)]
        if isinstance(value, tuple):
            return getattr(type(value), "_make", type(value))([item for _, item in new])
        _fill(made, new)
        return made

    return build(like, ())


def _fill(container: Any, items: list[tuple[Any, Any]]) -> None:
    old = dict(children(container) or ())
    if isinstance(container, list | deque):
        container.clear()
        container.extend(item for _, item in items)
        return
    is_mapping = isinstance(container, Mapping)
    for key in old.keys() - {key for key, _ in items}:
        container.pop(key) if is_mapping else delattr(container, key)
    for key, item in items:
        if key not in old or old[key] is not item:
            container.__setitem__(key, item) if is_mapping else object.__setattr__(container, str(key), item)


def cloned(value: Any) -> Any:
    return rebuilt(value, lambda _, leaf: leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf)


def summary(value: Any, depth: int = 5) -> Any:
    """Differs when the value does, is the same in every process, and is quick to take of large tensors."""
    if isinstance(value, torch.Tensor):
        is_plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
        is_tiny = value.is_quantized or (value.itemsize == 1 and value.is_floating_point())
        if not is_plain or value.is_meta or is_tiny:
            return None
        flat = value.detach().reshape(-1)
        return value.shape, repr(flat.sum().item()), repr(flat[1::3].sum().item())
    if isinstance(value, np.ndarray):
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, (*PLAIN, torch.Size, slice, range)):
        return repr(value)
    if isinstance(value, set | frozenset):
        return sorted(repr(summary(item, 0)) for item in value)
    if isinstance(value, FunctionType):
        return value.__qualname__, value.__code__.co_firstlineno
    if (items := children(value)) is None or not depth:
        return getattr(value, "__qualname__", type(value).__qualname__)
    return [(str(key), summary(item, depth - 1)) for key, item in items]


def form_of(value: Any, is_input: Callable[[Keys], bool] = lambda _: False) -> list[tuple[str, Any]]:
    """All about it but the values of its tensors, and of the numbers that are inputs."""

    def described(path: Keys, part: Any, is_leaf: bool) -> Any:
        if isinstance(part, torch.Tensor):
            return part.dtype, tuple(part.shape)
        if not is_leaf or (is_number(part) and is_input(path)):
            return part.__class__.__name__
        if isinstance(part, FunctionType) and part.__closure__:
            return summary(part), summary([cell.cell_contents for cell in part.__closure__], 2)
        return summary(dict(part.state_dict()) if isinstance(part, torch.nn.Module) else part)

    return [(dotted(path), described(path, part, is_leaf)) for path, part, is_leaf in parts(value)]
