"""The public Python API: a port, finished or not, in place of the original module."""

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

from porttui import progress
from porttui.compat.pytorch import pytree
from porttui.errors import PorttuiError
from porttui.graph.nodes import spec, used_values
from porttui.prims.seeds import seeded
from porttui.project.reading import from_home
from porttui.reference.namespaces import users_code
from porttui.reference.programs import FlatModule, load_program
from porttui.reference.structure import leaves, refilled, tensors_in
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
            like = self._signature.result_like(tensors)
            results = _NoGradient.apply(hybrid, *tensors)  # type: ignore[no-untyped-call]
        model = self._port.model
        given, count = dict(zip(model.inputs, tensors, strict=True)), len(results) - len(model.written)
        with torch.no_grad():
            for name, value in zip(model.written, results[count:], strict=True):
                given[name].copy_(value)
        if like is None:
            return results[0] if count == 1 else results
        return refilled(like, iter(results))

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
        # From PyTorch's generator, so that torch.manual_seed governs the port as it does the original.
        with seeded(int(torch.randint(2**62, ())) if hybrid.port.model.has_streams else 0):
            results = hybrid.run([x.detach().to(device) for x in tensors])
        outputs, taken = [], list(map(_span, tensors))
        for value, result in zip(hybrid.port.model.graph.outputs, map(as_torch, results), strict=True):
            producer = value.producer()
            # The caller may write to a result. It may not be a weight, an input or another result too.
            is_shared = producer is None or all(v.const_value is not None for v in used_values(producer))
            is_shared |= any(start < _span(result)[1] and _span(result)[0] < end for start, end in taken)
            outputs.append(result.to(tensors[0].device if tensors else device, copy=is_shared))
            taken.append(_span(outputs[-1]))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise PorttuiError(
            "A ported model has no gradient.", "Train with the original, or detach the result."
        )


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


class _Signature:
    """How the original is called, and how it structures its results. An ONNX file has no structure."""

    def __init__(self, port: Port) -> None:
        model = self._model = port.model
        self._project, self._positional = port.project, list(model.inputs)
        # By the inputs' shapes, a result of the original's.
        self._results: dict[object, Any] = {}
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
        given = self._leaves(args, kwargs)
        self._fixed = {
            name: leaf
            for name, leaf in (self._defaults | given).items()
            if not isinstance(leaf, torch.Tensor)
        }
        self._note_result(program, examples)

    def _note_result(self, program: FlatModule, tensors: list[torch.Tensor]) -> None:
        with torch.no_grad(), users_code(self._project):
            result = program.call(*(x.detach().to("cpu", copy=True) for x in tensors))
        blanks = (x.new_empty((0, 2)) for _, x in tensors_in(result))
        self._results[tuple(x.shape for x in tensors)] = refilled(result, blanks)

    def result_like(self, tensors: list[torch.Tensor]) -> Any:
        """None for an ONNX file. A number among the results may be a size, so it is asked for each shape."""
        shapes, first = tuple(x.shape for x in tensors), next(iter(self._results.values()), None)
        if shapes not in self._results and any(isinstance(x, int | float | str) for _, x in leaves(first)):
            with _random_state_kept():
                self._note_result(load_program(self._project, self._model.kind), tensors)
        return self._results.get(shapes, first)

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
        given, inputs = self._defaults | self._leaves(args, kwargs), self._model.inputs
        takes = (
            "It takes " + ", ".join(f"{name}: {spec(x.dtype, x.shape)}" for name, x in inputs.items()) + "."
        )
        for name, leaf in given.items():
            is_array = isinstance(leaf, torch.Tensor | np.ndarray)
            if name not in inputs and (is_array or leaf != self._fixed.get(name)):
                known = (
                    f"was ported with {name}={self._fixed[name]!r}"
                    if name in self._fixed
                    else f"has no input {name}"
                )
                raise PorttuiError(f"The model {known}.", takes)
        for name, example in inputs.items():
            if not isinstance(leaf := given.get(name), torch.Tensor):
                raise PorttuiError(f"No tensor was given for the input {name}.", takes)
            if leaf.dtype != torch_dtype(example.dtype):
                raise PorttuiError(f"The input {name} is {leaf.dtype}.", takes)
        return [given[name] for name in inputs]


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
