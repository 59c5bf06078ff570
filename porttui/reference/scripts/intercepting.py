"""Stand between a script and its modules: each call of one, or of a method of one, goes to a handler."""

import functools
import itertools
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any
from unittest import mock

import torch
from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

from porttui.reference.scripts.naming import names_of
from porttui.reference.structure import leaves

# After this many searches of the script's variables, as where each call has a new module, a class names it.
_MOST_SEARCHES = 200
_MOST_LEAVES = 2000


@dataclass(frozen=True, eq=False)
class Site:
    """One method of one module."""

    # No other has it, and it is the same in each run: "pipe.unet", "pipe.vae.decode", "model#2".
    name: str
    # Every path to the module.
    paths: list[str]
    class_name: str
    method: str


@dataclass
class Call:
    site: Site
    module: Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Makes the call that the script meant.
    proceed: Callable[[], Any]
    # The calls that it is made from, the outermost first.
    outer: list["Call"]


def has_tensor(value: Any) -> bool:
    return any(isinstance(leaf, torch.Tensor) for _, leaf in itertools.islice(leaves(value), _MOST_LEAVES))


def clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class _Thread(threading.local):
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.is_paused = False


class Interceptor:
    def __init__(self, handler: Callable[[Call], Any]) -> None:
        self._handler, self._thread, self._undo = handler, _Thread(), ExitStack()
        self._names: Any = WeakIdKeyDictionary()
        self._sites: Any = WeakIdKeyDictionary()
        self._taken: Counter[str] = Counter()
        self._classes: set[type] = set()
        # Once set, the ids of the only modules of interest. The others then run at full speed.
        self.only: set[int] | None = None

    @contextmanager
    def installed(self) -> Iterator[None]:
        with self._undo as undo:
            undo.enter_context(
                mock.patch.object(Module, "__call__", self.wrapped(Module.__call__, "forward"))
            )
            for name in ("__init__", "__setstate__"):
                undo.enter_context(mock.patch.object(Module, name, self._noting(getattr(Module, name))))
            undo.callback(setattr, self, "only", set())  # The script may have kept a bound method.
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For porttui's own use of modules, in this thread."""
        with mock.patch.object(self._thread, "is_paused", True):
            yield

    def ignores(self, module: object) -> bool:
        return (self.only is not None and id(module) not in self.only) or self._thread.is_paused

    def _noting(self, constructor: Any) -> Any:
        @functools.wraps(constructor)
        def construct(module: Module, /, *args: Any, **kwargs: Any) -> None:
            constructor(module, *args, **kwargs)
            for kind in () if self.ignores(module) else set(type(module).__mro__) - self._classes:
                self._classes.add(kind)
                self._wrap_methods(kind)

        return construct

    def _wrap_methods(self, kind: type) -> None:
        for name, function in () if kind.__module__.startswith("torch.") else list(vars(kind).items()):
            is_own = name == "forward" or not (name.startswith("_") or hasattr(Module, name))
            if is_own and isinstance(function, FunctionType):
                setattr(kind, name, _Method(self, function, name))
                self._undo.callback(_unwrap, kind, name)

    def wrapped(self, function: Any, method: str) -> Any:
        @functools.wraps(function)
        def intercepted(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if self.ignores(module) or not (site := self._site(module, method, (args, kwargs))):
                return function(module, *args, **kwargs)
            calls, proceed = self._thread.calls, functools.partial(function, module, *args, **kwargs)
            calls.append(Call(site, module, args, kwargs, proceed, list(calls)))
            try:
                return self._handler(calls[-1])
            finally:
                calls.pop()

        return intercepted

    def _site(self, module: Module, method: str, arguments: object) -> Site | None:
        """None for a module's use of its own helpers, and for a method that is given no tensor."""
        entered = [call.site.method for call in self._thread.calls if call.module is module]
        if "forward" in entered or (method != "forward" and (entered or not has_tensor(arguments))):
            return None
        if module not in self._names:
            if self._thread.calls and type(module).__module__.startswith("torch."):
                return None  # Made on the spot, as in `nn.ReLU()(x)`.
            self._name(module)
        sites = self._sites.setdefault(module, {})
        if method not in sites:
            paths = self._names[module]
            name = paths[0] if method == "forward" else f"{paths[0]}.{method}"
            sites[method] = Site(name, paths, type(module).__name__, method)
        site: Site = sites[method]
        return site

    def _name(self, module: Module) -> None:
        with self.paused():
            found = names_of(module) if self._taken.total() < _MOST_SEARCHES else []
        first, *others = found or [type(module).__name__]
        self._taken[first] += 1
        paths = [first if self._taken[first] == 1 else f"{first}#{self._taken[first]}", *others]
        for name, inner in module.named_modules():
            self._names.setdefault(inner, [f"{path}.{name}" if name else path for path in paths])


class _Method:
    """In a class, in place of a function. PyTorch itself is given the function, as it may read its source."""

    def __init__(self, interceptor: Interceptor, function: FunctionType, name: str) -> None:
        self.function, self._interceptor = function, interceptor
        self._wrapper = interceptor.wrapped(function, name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_torchs = sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")
        if is_torchs or not isinstance(instance, Module) or self._interceptor.ignores(instance):
            return self.function.__get__(instance, owner)
        return MethodType(self._wrapper, instance)


def _unwrap(kind: type, name: str) -> None:
    if isinstance(method := vars(kind).get(name), _Method):  # Unless the script has replaced it.
        setattr(kind, name, method.function)
