"""Test inputs with PyTorch's answers, kept between edits so that the fast loop imports no torch."""

import pickle
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx_ir as ir

from porttui import prims as px
from porttui.checking.noise import Noise
from porttui.extensions.extension import traced_input
from porttui.files import digest, file_digest, folder_digest, read_json, write_atomically, write_json
from porttui.graph.model import Model
from porttui.graph.nodes import operands, spec, subgraphs
from porttui.project import Project
from porttui.toolchain import versions
from porttui.workbench.guarded import Array
from porttui.workbench.signatures import varied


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


def load_cases(project: Project, model: Model, nodes: Sequence[ir.Node], folder: Path) -> list[Case]:
    """The smallest first. `nodes` are of distinct signatures, and `folder` holds nothing else."""
    recipe = file_digest(Path(__file__).with_name("sampling.py"))
    # Another fusion may take an old one's name, so its parts count too.
    parts = [part for node in nodes for graph in subgraphs(node) for part in graph]
    names = [node.name for node in (*nodes, *parts)]
    place = folder / digest(model.fingerprint, names, project.device, versions(), recipe)
    cases = _stored(place)
    if cases is None:
        from porttui.reference.yardstick import Yardstick
        from porttui.workbench.sampling import make_cases

        for outdated in folder.glob("*"):
            if outdated != place:
                shutil.rmtree(outdated, ignore_errors=True)
        cases, by_name = [], {node.name: node for node in nodes}
        for case, inputs, expected in make_cases(project, model, nodes):
            case.file = place / f"{len(cases)}.pickle"
            write_atomically(case.file, pickle.dumps((inputs, expected)))
            yardstick = Yardstick(model, project.device, case.node(by_name), inputs, expected)
            write_atomically(case.file.with_suffix(".noise.pickle"), pickle.dumps(yardstick.noises()))
            cases.append(case)
        write_atomically(place / "index.pickle", pickle.dumps(cases))
        write_json(place / "digest.json", {"digest": folder_digest(place, "*.pickle")})
    return sorted(cases, key=lambda case: case.size)


def _stored(place: Path) -> list[Case] | None:
    """None unless they are whole: a damaged answer would be blamed on the kernel."""
    if read_json(place / "digest.json").get("digest") != folder_digest(place, "*.pickle"):
        return None
    cases: list[Case] = pickle.loads((place / "index.pickle").read_bytes())
    for case in cases:  # The project may have been moved.
        case.file = place / case.file.name
    return cases
