"""Name a module as the running script does: by the variables and attributes that lead to it."""

import inspect
import itertools
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch

from porttui.reference.watching import is_users

_DEEPEST, _MOST_ITEMS, _MOST_OBJECTS = 4, 64, 20_000
_HOLD_NO_MODULE = (torch.Tensor, type, ModuleType, FunctionType, str, int, float)


def names_of(module: torch.nn.Module) -> list[str]:
    """Paths such as "pipe.unet", the shortest first, from the outermost scope that has any."""
    return next(filter(None, (_paths_to(module, scope) for scope in _scopes())), [])


def _scopes() -> Iterator[Mapping[str, Any]]:
    yield vars(sys.modules["__main__"])
    frames, frame = [], inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") != "porttui.reference.scripts.running":
        frames += [frame] * is_users(Path(frame.f_code.co_filename))
        frame = frame.f_back
    for frame in reversed(frames):
        yield from (frame.f_locals, frame.f_globals)


def _paths_to(module: torch.nn.Module, scope: Mapping[str, Any]) -> list[str]:
    waiting = deque((name, value, 0) for name, value in list(scope.items()) if not name.startswith("__"))
    found, seen = [], set[int]()
    while waiting and len(seen) < _MOST_OBJECTS:
        path, value, depth = waiting.popleft()
        # By its type, as `isinstance` would ask a lazy object for its class.
        if value is module:
            found.append(path)
        elif id(value) not in seen and not issubclass(type(value), _HOLD_NO_MODULE):
            seen.add(id(value))
            if issubclass(type(value), torch.nn.Module) and hasattr(value, "training"):
                found += [f"{path}.{name}" for name, inner in value.named_modules() if inner is module]
            if depth < _DEEPEST:
                waiting += ((f"{path}.{key}", item, depth + 1) for key, item in _contents(value))
    return sorted(found, key=lambda path: path.count("."))


def _contents(value: Any) -> list[tuple[object, Any]]:
    if issubclass(type(value), list | tuple):
        return list(enumerate(value[:_MOST_ITEMS]))
    if issubclass(type(value), dict):
        items = itertools.islice(dict.items(value), _MOST_ITEMS)
        return [(key, item) for key, item in items if isinstance(key, str | int)]
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return []
    own = vars(torch.nn.Module()) if issubclass(type(value), torch.nn.Module) else {}
    return [(name, item) for name, item in list(attributes.items()) if name not in own]
