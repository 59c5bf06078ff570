"""A model after import."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from porttui.graph.nodes import stream_of

Arrays = dict[str, NDArray[Any]]
# The last output of a graph that has guards: whether each holds.
GUARDS = "path.guards"


class Guard(NamedTuple):
    line: str
    # Such as "Python reads True".
    text: str

    def __str__(self) -> str:
        return f"{self.text} at {self.line}" if self.line else self.text


@dataclass
class CallPath:
    """Which calls of a PyTorch model a graph stands for, and how its outputs carry state to the next."""

    # Of the form of the call and what Python read in it.
    key: str = ""
    method: str = "forward"
    # For a call other than the example, the fingerprint of the example's model.
    beside: str = ""
    # Whether it was imported by running, and not by torch.export.
    is_recorded: bool = False
    guards: list[Guard] = field(default_factory=list)
    # Where Python took a value from the weights, which the graph then holds as a constant.
    weight_read_at: str = ""
    # The arguments that are no inputs, as Python writes them; and those that are inputs although numbers.
    fixed: dict[str, str] = field(default_factory=dict)
    numbers: list[str] = field(default_factory=list)
    # Where the model keeps state, each with the line that writes it; and what it writes to no effect.
    places: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    # The inputs that are state, and a digest of the state's form before and after the call.
    state: list[str] = field(default_factory=list)
    before: str = ""
    after: str = ""
    # For each input of the next call's state, its place among this call's inputs and outputs.
    carried: dict[str, int] = field(default_factory=dict)
    # The outputs that are not results: the new state, and the guards.
    hidden: list[str] = field(default_factory=list)
    # How many calls come before the one that it stands for.
    warm_up: int = 0

    @property
    def is_only_one(self) -> bool:
        """Whether it stands for every call with such arguments."""
        return not self.guards and not self.places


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
    # The inputs that the model writes to. The output `x.after` is the value of `x` after the call.
    written: list[str] = field(default_factory=list)
    # The optional inputs that the import left out, each with the place that declares it.
    left_out: dict[str, str] = field(default_factory=dict)
    path: CallPath = field(default_factory=CallPath)
    # For a path other than the example's, the original's outputs on `inputs`.
    expected: list[NDArray[Any]] = field(default_factory=list)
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

    @property
    def arguments(self) -> Arrays:
        """The inputs that a caller gives: all but the state."""
        return {name: array for name, array in self.inputs.items() if name not in self.path.state}

    def shown(self, outputs: Arrays) -> Arrays:
        """Those that a caller gets."""
        return {name: array for name, array in outputs.items() if name not in self.path.hidden}

    def picked(self, found: Arrays) -> Arrays:
        """Its outputs, from those of the original on its path. One that is missing there is empty."""
        held = {GUARDS: np.ones(len(self.path.guards), bool)}
        return {name: (found | held).get(name, np.zeros(0)) for name in self.output_names}

    @cached_property
    def nodes(self) -> list[ir.Node]:
        return list(self.graph)
