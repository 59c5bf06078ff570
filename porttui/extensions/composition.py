"""How a node's tensors and attributes reach a Python function of MAX ops."""

import ast
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from porttui import prims as px
from porttui.extensions.extension import Extension, Inputs
from porttui.extensions.naming import named_arguments

FUNCTION = "lower"


class Composition(Extension):
    kind = "max"

    @cached_property
    def function(self) -> ast.FunctionDef:
        """Read, not run: the user's code runs only in a child process."""
        try:
            module = ast.parse(self.sources[self.file.name].removeprefix("\ufeff"))
        except (SyntaxError, ValueError) as error:
            raise px.Declined(f"{self.file.name} does not parse: {getattr(error, 'msg', error)}") from error
        for statement in reversed(module.body):
            if isinstance(statement, ast.FunctionDef) and statement.name == FUNCTION:
                return statement
        raise px.Declined(f"{self.file.name} defines no function `{FUNCTION}`")

    def _call(self, node: ir.Node, inputs: Inputs, opset: int, outputs: Sequence[px.Type]) -> list[px.Tensor]:
        if any(None in shape for _, shape in outputs):
            raise px.Declined("the output's size depends on the data, which needs a Mojo kernel")
        tensors: list[px.Tensor] = []
        keywords: dict[str, Any] = {}
        for name, argument in named_arguments(node, opset).items():
            if argument.kind == "attribute":
                keywords[name] = _hashable(argument.value)
                continue
            keywords[f"has_{name}"] = bool(argument.inputs)
            tensors += [x for i in argument.inputs if (x := inputs[i]) is not None]
            if not argument.inputs and argument.kind == "optional":
                tensors.append(px.constant([0], np.float32))
        formal = self.function.args
        wanted = {argument.arg for argument in (*formal.args, *formal.kwonlyargs)}
        keywords = {name: value for name, value in keywords.items() if name in wanted or formal.kwarg}
        return px.max_ops(self.file, FUNCTION, tensors, outputs, **keywords)


def _hashable(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
