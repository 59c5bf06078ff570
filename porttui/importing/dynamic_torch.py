"""The parts of a dynamic import that need PyTorch."""

import traceback
import warnings

import onnx_ir as ir
import torch

from porttui.checking.compare import compare
from porttui.errors import PorttuiError, root_cause
from porttui.graph.model import Arrays, Model
from porttui.graph.nodes import KEPT_KEY, origin
from porttui.importing.origins import source_line
from porttui.importing.specialising import specialise
from porttui.importing.specs import Specs
from porttui.importing.translating import capture, name_weights, translate
from porttui.project import Project
from porttui.reference import walk
from porttui.reference.programs import declared_inputs, load_program
from porttui.reference.tensors import to_numpy, to_torch


class Pinned(Exception):
    def __init__(self, node: ir.Node | None, cause: str) -> None:
        self.node, self.cause = node, cause


def symbolic_graph(
    project: Project, static: Model, specs: Specs, larger: Arrays
) -> tuple[ir.Model, Arrays | None]:
    """The graph, and the original's outputs for `larger` unless they are random."""
    program = load_program(project, static.kind)
    tensors = [to_torch(array).clone() for array in larger.values()]
    axes = [
        [axis for axis, dim in enumerate(spec.shape or ()) if isinstance(dim, str)] for spec in specs.values()
    ]
    if program.exported is not None:
        fakes = [value for value in declared_inputs(program.exported) if isinstance(value, torch.Tensor)]
        if any(
            isinstance(fake.shape[axis], int) for fake, own in zip(fakes, axes, strict=True) for axis in own
        ):
            raise Pinned(None, "it was exported without dynamic_shapes.")
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            state = torch.get_rng_state()
            results = program(*(tensor.clone() for tensor in tensors))
            is_random = not torch.equal(state, torch.get_rng_state())
            exported = capture(
                program, tensors, tuple(dict.fromkeys(own, torch.export.Dim.DYNAMIC) for own in axes)
            )
    except Exception as error:
        place = ":".join(source_line(str(error))).strip(":") or ":".join(source_line(traceback.format_exc()))
        node = _node_at(place, static, larger)
        cause = (
            str(error).strip().rpartition("\n")[2]
            if "of TorchScript" in str(error)
            else root_cause(error, 200)
        )
        raise Pinned(node, f"{cause} (at {place})" if node is None and place != ":" else cause) from None
    wrong = {
        origin(n).torch_op: n.metadata_props[KEPT_KEY] for n in static.graph if KEPT_KEY in n.metadata_props
    }
    kept = {node.name: wrong[str(node.target)] for node in exported.graph.nodes if str(node.target) in wrong}
    source = translate(exported, kept)
    name_weights(source, program.net)
    expected = None if is_random else dict(zip(static.output_names, map(to_numpy, results), strict=True))
    return specialise(source, specs, project.model, from_torch=True), expected


def _node_at(place: str, static: Model, larger: Arrays) -> ir.Node | None:
    """One line may call many modules; then it is the first node that cannot take the larger inputs."""
    nodes = [node for node in static.graph if origin(node).source == place]
    if len({origin(node).module for node in nodes}) == 1:
        return nodes[-1]
    try:
        require_runs(static, larger, None)
    except Pinned as pinned:
        return pinned.node if pinned.node in nodes else None
    return None


def require_runs(
    model: Model, larger: Arrays, expected: Arrays | None, where: str = "at twice the size"
) -> None:
    """Raise `Pinned` unless the graph runs at the larger sizes, and gives what is expected."""
    try:
        actual = walk.outputs(model, larger)
    except PorttuiError as error:
        node = next((node for node in model.graph if node.name == error.details.get("node")), None)
        raise Pinned(node, f"{where}, {error.message.partition(': ')[2]}") from None
    for name, wanted in (expected or {}).items():
        result = compare(actual[name], wanted)
        if not result.match and result.error != 0:
            raise Pinned(None, f"{where}, {name} differs from PyTorch: {result.note}.")
