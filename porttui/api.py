"""The public Python API: a port, finished or not, in place of the original module."""

import copy
import dataclasses
import inspect
import logging
import os
import random
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from porttui import progress
from porttui.errors import PorttuiError
from porttui.graph.nodes import spec, used_values
from porttui.project.reading import from_home
from porttui.reference.programs import load_program
from porttui.reference.tensors import to_torch, torch_device, torch_dtype
from porttui.running import Hybrid, Port
from porttui.running.checked import open_tested_port
from porttui.running.dynamic import compile_for_all_sizes, port_for
from porttui.running.steps import as_array, as_torch
from porttui.runtime.session import MODES

# Each shape of input holds its own laid-out weights.
_SHAPES_KEPT = 4
_log = logging.getLogger("porttui")


def _log_event(event: progress.Event) -> None:
    if event["event"] in ("notice", "step"):
        _log.log(logging.WARNING if event["event"] == "notice" else logging.INFO, "%s", event["text"])


progress.listen(_log_event)


def load(folder: str | os.PathLike[str] = ".", *, build: str = "quick") -> "PortedModule":
    """The project in `folder` as a module. This runs the project's code, and compiles what is missing."""
    if build not in MODES:
        raise PorttuiError(f"There is no build {build!r}.", f"Pass one of {', '.join(map(repr, MODES))}.")
    with _random_state_kept():
        return PortedModule(open_tested_port(from_home(Path(folder)).resolve()), build)


class PortedModule(torch.nn.Module):
    """Takes the original's arguments, and gives its results in the same structure. It has no gradient."""

    def __init__(self, port: Port, build: str) -> None:
        super().__init__()
        self._port, self._build, self._lock = port, build, threading.Lock()
        self._signature = _Signature(port)
        self._example = Hybrid(port, build)
        compile_for_all_sizes(self._example)
        self._example.prepare()
        self._others: dict[object, Hybrid] = {}

    @property
    def nodes(self) -> dict[str, int]:
        """How many run where: `total`, `max`, `mojo` and `fallback`."""
        return self._port.counts()

    def extra_repr(self) -> str:
        counts = ", ".join(f"{place}={count}" for place, count in self.nodes.items())
        return f"{self._port.project.name!r}, {counts}, build={self._example.build!r}"

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        tensors = self._signature.tensors(args, kwargs)
        with self._lock:
            hybrid = self._hybrid_for(tensors)
            results = _NoGradient.apply(hybrid, *tensors)  # type: ignore[no-untyped-call]
        return self._signature.structured(results)

    def _hybrid_for(self, tensors: list[torch.Tensor]) -> Hybrid:
        examples, shapes = self._port.model.inputs, tuple(tuple(x.shape) for x in tensors)
        if shapes == tuple(array.shape for array in examples.values()):
            return self._example
        if (hybrid := self._others.pop(shapes, None)) is None:
            with _random_state_kept():
                port = port_for(self._port, dict(zip(examples, map(as_array, tensors), strict=True)))
            hybrid = Hybrid(port, self._build)
        self._others = dict([*self._others.items(), (shapes, hybrid)][-_SHAPES_KEPT:])
        return hybrid


class _NoGradient(torch.autograd.Function):
    """Makes `backward` an error, where a detached result would train the wrong thing in silence."""

    @staticmethod
    def forward(ctx: Any, hybrid: Hybrid, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        device = torch_device(hybrid.port.project.device)
        results = hybrid.run([x.detach().to(device) for x in tensors])
        outputs = []
        for value, result in zip(hybrid.port.model.graph.outputs, map(as_torch, results), strict=True):
            producer = value.producer()
            # A weight is shared with later calls, and the caller may write to what it is given.
            is_weight = producer is None or all(v.const_value is not None for v in used_values(producer))
            outputs.append(result.to(tensors[0].device if tensors else device, copy=is_weight))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise PorttuiError(
            "A ported model has no gradient.", "Train with the original, or detach the result."
        )


class _Signature:
    """How the original is called, and how it structures its results. An ONNX file has no structure."""

    def __init__(self, port: Port) -> None:
        model = self._model = port.model
        self._positional, self._result = list(model.inputs), None
        # The arguments that are not tensors: their defaults, and the values that the port holds.
        self._defaults: dict[str, Any] = {}
        self._fixed: dict[str, Any] = {}
        if model.kind == "onnx":
            return
        program = load_program(port.project, model.kind)
        examples = [to_torch(array).clone() for array in model.inputs.values()]
        args, kwargs = program.arguments(*examples)
        self._positional = list(dict.fromkeys(name.partition(".")[0] for name in model.inputs))
        if program.exported is not None and (call := program.exported.module_call_graph[0].signature):
            self._positional = list(call.forward_arg_names or self._positional)
        elif model.kind == "python" and not hasattr(program.net.forward, "schema"):
            formals = inspect.signature(program.net.forward).parameters.values()
            self._positional = [
                p.name for p in formals if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
            ]
            self._defaults = self._leaves(
                (), {p.name: p.default for p in formals if p.default is not p.empty}
            )
        leaves = self._leaves(args, kwargs)
        self._fixed = {
            name: leaf
            for name, leaf in (self._defaults | leaves).items()
            if not isinstance(leaf, torch.Tensor)
        }
        with torch.no_grad():
            self._result = program.call(*examples)

    def _leaves(self, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Named as the importer names inputs, such as "frames.0"."""
        names = [*self._positional, *(f"input_{i}" for i in range(len(self._positional), len(args)))]
        if twice := set(names[: len(args)]) & set(kwargs):
            raise PorttuiError(f"The argument {min(twice)} was given twice.", "Pass it once.")
        found, _ = pytree.tree_flatten_with_path(dict(zip(names, args, strict=False)) | dict(kwargs))
        keys = (
            [getattr(k, "key", getattr(k, "idx", getattr(k, "name", ""))) for k in path] for path, _ in found
        )
        return {".".join(map(str, key)): leaf for key, (_, leaf) in zip(keys, found, strict=True)}

    def tensors(self, args: Any, kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        leaves, inputs = self._defaults | self._leaves(args, kwargs), self._model.inputs
        takes = (
            "It takes " + ", ".join(f"{name}: {spec(x.dtype, x.shape)}" for name, x in inputs.items()) + "."
        )
        for name, leaf in leaves.items():
            is_array = isinstance(leaf, torch.Tensor | np.ndarray)
            if name not in inputs and (is_array or leaf != self._fixed.get(name)):
                known = (
                    f"was ported with {name}={self._fixed[name]!r}"
                    if name in self._fixed
                    else f"has no input {name}"
                )
                raise PorttuiError(f"The model {known}.", takes)
        for name, example in inputs.items():
            if not isinstance(leaf := leaves.get(name), torch.Tensor):
                raise PorttuiError(f"No tensor was given for the input {name}.", takes)
            if leaf.dtype != torch_dtype(example.dtype):
                raise PorttuiError(f"The input {name} is {leaf.dtype}.", takes)
        return [leaves[name] for name in inputs]

    def structured(self, tensors: tuple[torch.Tensor, ...]) -> Any:
        if self._result is not None:
            return _refilled(self._result, iter(tensors))
        return tensors[0] if len(tensors) == 1 else tensors


def _refilled(like: Any, tensors: Iterator[torch.Tensor]) -> Any:
    """`like` with new tensors, taken in the order in which the importer lists them."""
    if isinstance(like, torch.Tensor):
        return torch.view_as_complex(next(tensors)) if like.is_complex() else next(tensors)
    if isinstance(like, Mapping):
        mapping: Any = copy.copy(like)
        for key, item in like.items():
            mapping[key] = _refilled(item, tensors)
        return mapping
    if dataclasses.is_dataclass(like):
        record = copy.copy(like)
        for field in dataclasses.fields(like):
            object.__setattr__(record, field.name, _refilled(getattr(like, field.name), tensors))
        return record
    if isinstance(like, tuple | list):
        items = [_refilled(item, tensors) for item in like]
        return getattr(type(like), "_make", type(like))(items)
    return like


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """Building the original seeds the generators, which belong to the caller's pipeline."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
