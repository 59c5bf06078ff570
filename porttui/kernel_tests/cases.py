"""One test of a kernel: its inputs, with PyTorch's answers."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx_ir as ir

from porttui import prims as px
from porttui.checking.noise import Noise
from porttui.extensions.extension import traced_input
from porttui.graph.nodes import operands, spec
from porttui.kernel_tests.guarded import Array
from porttui.kernel_tests.signatures import varied


@dataclass
class Case:
    # "real", "random" (other values), "sizes" (other sizes too) or "attributes" (other attributes).
    kind: str
    label: str
    node_name: str
    # Elements in all the inputs.
    size: int
    shapes: str
    # The dtype and shape of each input, None where one is left out; and of each output.
    inputs: list[px.Type | None]
    outputs: list[px.Type]
    changes: dict[str, float] = field(default_factory=dict)
    torch_milliseconds: float | None = None
    file: Path = Path()

    def __str__(self) -> str:
        return f"{self.label} ({self.shapes})"

    def arrays(self) -> tuple[list[Array | None], list[Array]]:
        """The inputs, and the outputs that they should give."""
        inputs, expected = pickle.loads(self.file.read_bytes())
        return inputs, expected

    def noises(self) -> list[Noise]:
        """Of each of those outputs."""
        return list(pickle.loads(self.file.with_suffix(".noise.pickle").read_bytes()))

    def node(self, nodes: dict[str | None, ir.Node]) -> ir.Node:
        return varied(nodes[self.node_name], self.changes)

    def placeholders(self, node: ir.Node) -> list[px.Tensor | None]:
        pairs = zip(operands(node), self.inputs, strict=True)
        return [
            None if value is None or kind is None else traced_input(value, kind.shape)
            for value, kind in pairs
        ]


def shapes_text(arrays: Sequence[Array | None]) -> str:
    return ", ".join(spec(array.dtype, array.shape) for array in arrays if array is not None)
