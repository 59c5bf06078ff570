"""The public Python API: a port, finished or not, in place of the original module."""

import copy
import inspect
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from porttui import progress
from porttui.errors import PorttuiError
from porttui.graph.nodes import spec
from porttui.project.reading import from_home
from porttui.reference.programs import load_subject
from porttui.reference.state import random_state_kept
from porttui.reference.subject import Arguments, Subject
from porttui.reference.tensors import torch_dtype
from porttui.running import Hybrid, Port
from porttui.running.checked import open_tested_port
from porttui.running.dynamic import compile_for_all_sizes, port_for
from porttui.running.on_tensors import run_on_tensors
from porttui.running.paths import SHAPES_KEPT, Paths
from porttui.running.steps import as_array
from porttui.runtime.session import MODES

_log = logging.getLogger("porttui")


def _log_event(event: progress.Event) -> None:
    if event["event"] in ("notice", "step"):
        _log.log(logging.WARNING if event["event"] == "notice" else logging.INFO, "%s", event["text"])


progress.listen(_log_event)


def load(
    folder: str | os.PathLike[str] = ".", *, build: str = "quick", original: torch.nn.Module | None = None
) -> "PortedModule":
    """The project in `folder` as a module. This runs the project's code, and compiles what is missing.

    `original` is the project's module, with the same weights, if the caller has built it already.
    """
    if build not in MODES:
        raise PorttuiError(f"There is no build {build!r}.", f"Pass one of {', '.join(map(repr, MODES))}.")
    with random_state_kept():
        return PortedModule(open_tested_port(from_home(Path(folder)).resolve()), build, original)


def _seed() -> int:
    """From PyTorch's generator, so that torch.manual_seed governs the port as it does the original."""
    return int(torch.randint(2**62, ()))


class PortedModule(torch.nn.Module):
    """Has the original's arguments, results and attributes, and no gradient."""

    def __init__(self, port: Port, build: str, original: torch.nn.Module | None = None) -> None:
        super().__init__()
        self._port, self._build, self._lock = port, build, threading.Lock()
        self._example = Hybrid(port, build)
        compile_for_all_sizes(self._example)
        self._example.prepare()
        self._others: dict[object, Hybrid] = {}
        project, model, self._paths = port.project, port.model, None
        if model.kind == "python" and original is not None:
            self._paths = Paths(self._example, Subject(original, model.path.method, []))
        elif model.kind != "onnx":
            self._paths = Paths(self._example, load_subject(project, model.kind, model.inputs))

    @property
    def nodes(self) -> dict[str, int]:
        """How many run where: `total`, `max`, `mojo` and `fallback`."""
        return self._port.counts()

    def extra_repr(self) -> str:
        counts = ", ".join(f"{place}={count}" for place, count in self.nodes.items())
        return f"{self._port.project.name!r}, {counts}, build={self._example.build!r}"

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            if self._paths is None:
                return self._answer_as_onnx((args, kwargs))
            # One of the original's other methods may be the caller, with the port in this one's place.
            with self._in_its_place(None):
                return self._paths.answer((args, kwargs), _seed).result

    @contextmanager
    def _in_its_place(self, method: Any) -> Iterator[None]:
        """Of the ported method, on the original; with None, what was there at first."""
        own, name = vars(self._original), self._port.model.path.method
        if method is None and own.get(name) != self.forward:
            yield
            return
        before = own.pop(name, None)
        own.update({name: method} if method else {})
        try:
            yield
        finally:
            own.pop(name, None)
            own.update({name: before} if before else {})

    def reset(self) -> None:
        """Forget all earlier calls, as between two clips."""
        with self._lock:
            if self._paths is not None:
                self._paths.calling.state.reset()

    @property
    def _original(self) -> Any:
        paths = vars(self).get("_paths")
        return paths and paths.calling.subject.net

    def __getattr__(self, name: str) -> Any:
        if self._original is None or name.startswith("__"):
            return super().__getattr__(name)
        if name == self._port.model.path.method:
            return self.forward
        found = getattr(self._original, name)
        # Such as `generate`, whose calls of the module are the port's to answer.
        return self._in_its_place(self.forward)(found) if inspect.ismethod(found) else found

    def __setattr__(self, name: str, value: Any) -> None:
        if self._original is None or name in vars(self) or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            setattr(self._original, name, value)

    def parameters(self, recurse: bool = True) -> Iterator[torch.nn.Parameter]:
        """The original's, from which pipelines learn a model's type and device."""
        return iter(()) if self._original is None else self._original.parameters(recurse)

    def __deepcopy__(self, memo: dict[int, Any]) -> "PortedModule":
        """The copy has a state of its own, and shares what is compiled."""
        shared = ("_port", "_lock", "_example", "_others")
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update({k: x if k in shared else copy.deepcopy(x, memo) for k, x in vars(self).items()})
        return twin

    def _answer_as_onnx(self, call: Arguments) -> Any:
        examples = self._port.model.inputs
        tensors = _onnx_inputs(examples, *call)
        shapes = tuple(tuple(x.shape) for x in tensors)
        if shapes == tuple(array.shape for array in examples.values()):
            hybrid = self._example
        else:
            if (other := self._others.pop(shapes, None)) is None:
                port = port_for(self._port, dict(zip(examples, map(as_array, tensors), strict=True)))
                other = Hybrid(port, self._build)
            self._others = dict([*self._others.items(), (shapes, hybrid := other)][-SHAPES_KEPT:])
        results = run_on_tensors(hybrid, tensors, _seed)
        return results[0] if len(results) == 1 else tuple(results)


def _onnx_inputs(
    examples: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[torch.Tensor]:
    names = [*examples, *(f"input_{i}" for i in range(len(examples), len(args)))]
    given = dict(zip(names, args, strict=False))
    if twice := given.keys() & kwargs.keys():
        raise PorttuiError(f"The argument {min(twice)} was given twice.", "Pass it once.")
    given |= kwargs
    takes = "It takes " + ", ".join(f"{name}: {spec(x.dtype, x.shape)}" for name, x in examples.items()) + "."
    for name in given.keys() - examples.keys():
        if given[name] is not None:
            raise PorttuiError(f"The model has no input {name}.", takes)
    for name, example in examples.items():
        if not isinstance(tensor := given.get(name), torch.Tensor):
            raise PorttuiError(f"No tensor was given for the input {name}.", takes)
        if tensor.dtype != torch_dtype(example.dtype):
            raise PorttuiError(f"The input {name} is {tensor.dtype}.", takes)
    return [given[name] for name in examples]
