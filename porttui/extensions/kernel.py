"""How a node's tensors and attributes reach a Mojo kernel."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from porttui import prims as px
from porttui.extensions.declarations import Declaration, Operand, declarations
from porttui.extensions.extension import Extension, Inputs
from porttui.extensions.naming import named_arguments
from porttui.graph.signature import Argument
from porttui.prims.tensor import in_order
from porttui.runtime.launches import devices
from porttui.text import plural

# Scaffolds are registered under this prefix, as one name cannot be in two packages.
NAME_PREFIX = "my_"


class MojoKernel(Extension):
    kind = "mojo"

    @cached_property
    def declarations(self) -> dict[str, Declaration]:
        return {declaration.name: declaration for declaration in declarations(self.sources)}

    @property
    def declaration(self) -> Declaration:
        if not self.declarations:
            raise px.Declined(f"{self.file.name} has no registered struct with an `execute` method")
        return self.declarations.get(self.manifest.name) or next(iter(self.declarations.values()))

    @property
    def devices(self) -> set[str]:
        return devices(self.sources)

    def calls(self, outputs: Sequence[px.Tensor]) -> list[px.Tensor]:
        """Where a trace calls this package."""
        return [
            t for t in in_order(outputs) if t.op == "custom" and t.params["kernel"].package == self.folder
        ]

    def _call(self, node: ir.Node, inputs: Inputs, opset: int, outputs: Sequence[px.Type]) -> list[px.Tensor]:
        if self.manifest.copy_of:
            return self._in_place_of_the_original(node, inputs, opset)
        declaration, arguments = self.declaration, named_arguments(node, opset)
        shapes = [shape for _, shape in outputs]
        if self.manifest.flat:
            shapes = [np.broadcast_shapes(*(x.shape for x in inputs if x is not None))] * len(outputs)
        given = list(self._tensors(arguments, inputs, shapes[0]))
        # A tensor of rank 0 cannot be indexed, so it travels as one element.
        passed = [(math.prod(shape),) if self.manifest.flat else shape or (1,) for shape in shapes]
        types = [px.Type(dtype, shape) for (dtype, _), shape in zip(outputs, passed, strict=True)]
        if len(declared := declaration.with_role("output")) != len(types):
            raise px.Declined(f"`execute` has {plural(len(declared), 'output')}, and the node {len(types)}")
        for operand, found in zip(declared, types, strict=True):
            _check(operand, found)
        if any(None in shape for shape in passed) and not declaration.has_shape_function:
            raise px.Declined("the output's size depends on the data, and the kernel has no shape function")
        kernel = px.Kernel(self.folder, declaration.name)
        scalars = [position for position, x in enumerate(given) if x.rank == 0]
        computed = px.custom(kernel, given, types, _parameters(declaration, arguments), on_host=scalars)
        return [
            y if None in shape else px.reshape(y, shape) for y, shape in zip(computed, shapes, strict=True)
        ]

    def _tensors(self, arguments: dict[str, Argument], inputs: Inputs, shape: Any) -> Iterator[px.Tensor]:
        """The op's tensors go by position; an attribute goes to the argument that has its name."""
        declared = self.declaration.with_role("input", "variadic", "scalar")
        lists = {name for name, argument in arguments.items() if argument.kind == "attribute"}
        pending = [name for name in arguments if name not in lists and name not in self.manifest.fixed]
        if (count := sum(operand.name not in lists for operand in declared)) != len(pending):
            raise px.Declined(f"`execute` has {plural(count, 'input')}, and the op has {', '.join(pending)}")
        for operand in declared:
            name = operand.name if operand.name in lists else pending.pop(0)
            tensors = [x for i in arguments[name].inputs if (x := inputs[i]) is not None]
            if name in lists:
                tensors = [_attribute_tensor(operand, arguments[name].value)]
            elif not tensors and operand.role != "variadic":
                if f"has_{name}" not in self.declaration.parameters:
                    raise px.Declined(f"this node leaves `{name}` out, and `execute` has no `has_{name}`")
                like = next((x.dtype for x in inputs if x is not None), np.dtype(np.float32))
                tensors = [px.constant(np.zeros((1,) * (operand.rank or 1)), operand.dtype or like)]
            elif name in self.manifest.scalars:
                tensors = [px.reshape(x, [1]) for x in tensors]
            elif self.manifest.flat:
                tensors = [px.reshape(px.broadcast(x, shape), [math.prod(shape)]) for x in tensors]
            if operand.role != "variadic" and len(tensors) != 1:
                raise px.Declined(f"`{operand.name}` is one tensor, and this node has {len(tensors)}")
            if len({(x.dtype, x.rank) for x in tensors}) != 1:
                raise px.Declined(f"the tensors of `{operand.name}` must share one dtype and rank")
            for x in tensors:
                x = px.reshape(x, () if operand.role == "scalar" else x.shape or (1,))
                _check(operand, x.type)
                yield x

    def _in_place_of_the_original(self, node: ir.Node, inputs: Inputs, opset: int) -> list[px.Tensor]:
        from porttui.tracing import lower_node

        outputs = [y for y in lower_node(node, list(inputs), opset, "mojo") if y is not None]
        original = px.library_kernel(self.manifest.copy_of).package
        for call in in_order(outputs, lambda t: t not in inputs):
            if call.op == "custom" and call.params["kernel"].package == original:
                name = NAME_PREFIX + call.params["kernel"].name
                if name not in self.declarations:
                    raise px.Declined(f"{self.file.name} no longer registers {name!r}")
                call.params["kernel"] = px.Kernel(self.folder, name)
        if not self.calls(outputs):
            raise px.Declined("this use of the op needs no kernel")
        return outputs


def _check(operand: Operand, found: px.Type) -> None:
    """MAX does not check these, and would run the kernel on the wrong bytes."""
    if operand.dtype not in (None, found.dtype.name):
        raise px.Declined(f"`{operand.name}` is declared {operand.dtype}, and here it is {found.dtype.name}")
    if operand.rank not in (None, len(found.shape)):
        raise px.Declined(
            f"`{operand.name}` is declared with rank {operand.rank}, and here has {len(found.shape)}"
        )


def _attribute_tensor(operand: Operand, value: Any) -> px.Tensor:
    """An attribute that is not set is an empty list."""
    try:
        return px.constant([] if value is None else value, operand.dtype)
    except (TypeError, ValueError):
        raise px.Declined(f"`{operand.name}` = {value!r} is not a list of numbers") from None


def _parameters(declaration: Declaration, arguments: dict[str, Argument]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, argument in arguments.items():
        if f"has_{name}" in declaration.parameters:
            values[f"has_{name}"] = bool(argument.inputs) or argument.value is not None
        if argument.kind == "attribute" and name in declaration.parameters:
            values[name] = _converted(name, argument.value, declaration.parameters[name])
    return values


def _converted(name: str, value: Any, declared: str) -> Any:
    if "String" in declared:
        return ",".join(map(str, value)) if isinstance(value, list) else str("" if value is None else value)
    kind = float if declared.startswith("Float") else bool if declared.startswith("Bool") else int
    if value is not None and (
        not isinstance(value, int | float) or (kind is not float and kind(value) != value)
    ):
        raise px.Declined(f"`{name}` is declared {declared}, and here it is {value!r}")
    return kind(value or 0)
