"""Put a PyTorch function in the place of one that cannot run on this machine, such as a CUDA kernel."""

import inspect
import operator
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from porttui.errors import PorttuiError
from porttui.project import Project
from porttui.project.reading import split_factory
from porttui.reference.custom_ops import import_file

# For each stand-in, the name of what it stands in for.
STANDING_IN: dict[CodeType, str] = {}


def _function(project: Project, name: str) -> FunctionType:
    file, function = split_factory(project.stand_ins[name])
    found = getattr(import_file(project.folder / file), function or "", None)
    if not isinstance(found, FunctionType):
        message = f"{project.folder / file} has no function {function!r} to stand in for {name}."
        raise PorttuiError(message, "Mend [model.stand_ins] in port.toml.")
    STANDING_IN[found.__code__] = name
    return found


def supply_missing_packages(project: Project) -> None:
    """A package that is not installed is made up, with only its stand-ins in it."""
    tops = {name.partition(".")[0] for name in project.stand_ins}
    missing = {top for top in tops if top not in sys.modules and find_spec(top) is None}
    finder = _Missing(project, missing)
    sys.meta_path[:] = [f for f in sys.meta_path if not isinstance(f, _Missing)] + [finder] * bool(missing)


class _Missing:
    """Last among the finders, as the model's file may yet put the real package on the path."""

    def __init__(self, project: Project, tops: set[str]) -> None:
        self._project = project
        self._names = [name for name in project.stand_ins if name.partition(".")[0] in tops]

    def find_spec(self, module: str, *_: object) -> Any:
        is_wanted = any(name.startswith(f"{module}.") for name in self._names)
        return ModuleSpec(module, self, is_package=True) if is_wanted else None  # type: ignore[arg-type]

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for name in self._names:
            if name.rpartition(".")[0] == module.__name__:
                setattr(module, name.rpartition(".")[2], _function(self._project, name))


def _owner(name: str) -> Any:
    parts = name.split(".")[:-1]
    for length in range(len(parts), 0, -1):
        if (found := sys.modules.get(".".join(parts[:length]))) is not None:
            with suppress(AttributeError):
                for part in parts[length:]:
                    found = getattr(found, part)
                return found
    return None


def swap_in(project: Project, net: torch.nn.Module) -> None:
    for name in project.stand_ins:
        if not _swapped(project, name, net):
            hint = "Under [model.stand_ins], give the function's full name: package.module.function."
            raise PorttuiError(f"{project.file}: the model has imported nothing called {name}.", hint)


@contextmanager
def swapping_in(project: Project) -> Iterator[None]:
    """For a script, which imports and builds its models as it goes."""
    supply_missing_packages(project)
    waiting = list(project.stand_ins)

    def swap(module: torch.nn.Module, _: object) -> None:
        waiting[:] = [name for name in waiting if not _swapped(project, name, module)]

    with register_module_forward_pre_hook(swap) if waiting else nullcontext():
        yield


def _swapped(project: Project, name: str, net: torch.nn.Module) -> bool:
    """Also where it was imported by name, or is kept in an attribute."""
    owner, key, function = _owner(name), name.rpartition(".")[2], _function(project, name)
    if not hasattr(owner, key):
        return False
    if isinstance(old := getattr(owner, key), type):
        owner, key = old, "apply" if issubclass(old, torch.autograd.Function) else "forward"
        old = getattr(owner, key)
    setattr(owner, key, staticmethod(function) if key == "apply" else function)
    # `Scan.apply` is a new object each time.
    is_same = operator.eq if inspect.ismethod(old) else operator.is_
    for holder in (*list(sys.modules.values()), *net.modules()):
        held = getattr(holder, "__dict__", {})
        for alias in [k for k, x in held.items() if type(x) is type(old) and is_same(x, old)]:
            held[alias] = function
    return True
