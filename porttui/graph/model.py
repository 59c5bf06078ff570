"""A model after import."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray

from porttui.graph.nodes import stream_of

Arrays = dict[str, NDArray[Any]]


@dataclass
class Model:
    """An ONNX graph, sorted, specialised to the example inputs and with its constants folded.

    Nodes and values have unique names. Every value has a dtype and, unless it depends on the data,
    a static shape. Constants are initializers, which are read from disk only when asked for.
    """

    onnx: ir.Model
    # "onnx", "torchscript", "pt2" or "python".
    kind: str
    # Changes with the model, its weights or its example inputs; not with where the project is.
    fingerprint: str
    # The example inputs by name, in the model's order.
    inputs: Arrays
    inputs_are_generated: bool
    # What the user calls each of `graph.outputs`.
    output_names: list[str]
    # What the user should know about the import, such as an op that is kept on PyTorch.
    notes: list[str] = field(default_factory=list)
    # The other files that the import read, such as weights and Python modules.
    dependencies: list[Path] = field(default_factory=list)
    # The inputs that the model writes to. The last outputs are their values after the call.
    written: list[str] = field(default_factory=list)
    # The optional inputs that the import left out, each with the place that declares it.
    left_out: dict[str, str] = field(default_factory=dict)
    # Each runs more of the user's code, any part of which may be what registers a custom op.
    registering: Sequence[Callable[[], object]] = ()

    @property
    def graph(self) -> ir.Graph:
        return self.onnx.graph

    @property
    def opset(self) -> int:
        return self.onnx.opset_imports.get("", 1)

    @cached_property
    def has_streams(self) -> bool:
        """Whether it draws random numbers that follow the seed."""
        return any(stream_of(node) is not None for node in self.graph)

    @cached_property
    def nodes(self) -> list[ir.Node]:
        return list(self.graph)
