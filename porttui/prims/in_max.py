"""Build the MAX graph of a program."""

import contextlib
import importlib.util
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from max.dtype import DType
from max.graph import DeviceRef, Graph, Module, TensorType, ops

from .elementwise import FUNCTIONS
from .program import Program, Step
from .tensor import Type

HOST = DeviceRef.CPU()


def add_graph(
    module: Module, name: str, program: Program, device: DeviceRef, packages: Mapping[Path, Path]
) -> None:
    """`packages` maps each Mojo package's folder to its precompiled file."""
    places = [HOST if i in program.on_host else device for i in range(len(program.inputs))]
    types = [_type(t, place) for t, place in zip(program.inputs, places, strict=True)]
    # Every graph gets the same list, since MAX analyses each distinct list afresh.
    extensions = list(packages.values()) if any(step.op == "custom" for step in program.steps) else []
    with Graph(name, input_types=types, module=module, custom_extensions=extensions) as graph:
        values: list[Any] = [value.tensor for value in graph.inputs]
        for step in program.steps:
            with contextlib.ExitStack() as scopes:
                for label in step.labels:
                    scopes.enter_context(graph.profile_scope(f"n{label}"))
                inputs = [values[i] for i in step.inputs]
                values.append(_EMITTERS[step.op](step, device, *inputs, **dict(step.params)))
        graph.output(*(values[i] for i in program.outputs))


def _dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(DType, dtype.name)


def _type(t: Type, device: DeviceRef) -> TensorType:
    # A size that depends on the data needs a name of its own.
    return TensorType(
        _dtype(t.dtype), [f"found{id(t)}_{i}" if n is None else n for i, n in enumerate(t.shape)], device
    )


def _on(value: Any, device: DeviceRef) -> Any:
    return value if value.device == device else ops.transfer_to(value, device)


def _constant(step: Step, device: DeviceRef, data: bytes, on_host: bool) -> Any:
    array = np.frombuffer(data, step.type.dtype).copy()
    return ops.reshape(ops.constant(array, device=HOST if on_host else device), step.type.shape)


def _slice(step: Step, device: DeviceRef, x: Any, starts: tuple[int, ...], steps: tuple[int, ...]) -> Any:
    axes = zip(starts, steps, step.type.shape, strict=True)
    return ops.slice_tensor(x, [slice(start, start + by * (size - 1) + 1, by) for start, by, size in axes])


def _reduce(step: Step, device: DeviceRef, x: Any, kind: str, axes: tuple[int]) -> Any:
    return getattr(ops, kind)(x, axis=axes[0])


def _conv(
    step: Step, device: DeviceRef, x: Any, filters: Any, strides: Any, pads: Any, dilations: Any, groups: int
) -> Any:
    filters = ops.permute(filters, [*range(1, filters.rank), 0])
    if x.rank == 3:
        x, filters = ops.unsqueeze(x, 1), ops.unsqueeze(filters, 0)
        strides, pads, dilations = (1, *strides), ((0, 0), *pads), (1, *dilations)
    convolve: Any = ops.conv2d if x.rank == 4 else ops.conv3d
    padding = tuple(amount for pair in pads for amount in pair)
    return ops.reshape(convolve(x, filters, strides, dilations, padding, groups), step.type.shape)


def _custom(
    step: Step, device: DeviceRef, *inputs: Any, kernel: Any, outputs: Any, parameters: Any, on_host: Any
) -> Any:
    # A kernel that wants all its inputs on the host runs there.
    place = HOST if inputs and len(on_host) == len(inputs) else device
    values = [_on(x, HOST if i in on_host else place) for i, x in enumerate(inputs)]
    results = ops.custom(
        kernel.name, place, values, [_type(t, place) for t in outputs], dict(parameters) or None
    )
    return [_on(result.tensor, device) for result in results]


def _max_ops(
    step: Step, device: DeviceRef, *inputs: Any, file: Path, function: str, outputs: Any, keywords: Any
) -> Any:
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(file.stem, None))
    # From source, as cached bytecode can miss an edit made within the same second.
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    result = getattr(module, function)(*inputs, **dict(keywords))
    results = list(result) if isinstance(result, tuple | list) else [result]
    given, wanted = [getattr(x, "type", x) for x in results], [_type(t, device) for t in outputs]
    if given != wanted:
        raise ValueError(f"{function}() returns {given}, and should return {wanted}")
    return results


_EMITTERS: dict[str, Callable[..., Any]] = {
    "constant": _constant,
    "cast": lambda step, _, x: ops.cast(x, _dtype(step.type.dtype)),
    "elementwise": lambda step, _, *operands, function: FUNCTIONS[function].in_max(ops, *operands),  # type: ignore[misc]
    "reshape": lambda step, _, x: ops.reshape(x, step.type.shape),
    "transpose": lambda step, _, x, order: ops.permute(x, list(order)),
    "broadcast": lambda step, _, x: ops.broadcast_to(x, step.type.shape),
    "slice": _slice,
    "concat": lambda step, _, *parts, axis: ops.concat(parts, axis),
    "gather": lambda step, _, x, indices, axis: ops.gather(x, indices, axis),
    "reduce": _reduce,
    "cumsum": lambda step, _, x: ops.cumsum(x),
    "softmax": lambda step, _, x: ops.softmax(x),
    "layer_norm": lambda step, _, x, scale, bias, epsilon: ops.layer_norm(x, scale, bias, epsilon),
    "matmul": lambda step, _, a, b: ops.matmul(a, b),
    "conv": _conv,
    "custom": _custom,
    "max_ops": _max_ops,
    "result": lambda step, _, results, index: results[index],
}
