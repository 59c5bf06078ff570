"""Import an ONNX file."""

from pathlib import Path

import onnx
import onnx_ir as ir

from porttui.errors import PorttuiError, root_cause
from porttui.graph.model import Arrays, Model
from porttui.graph.nodes import dtype_of, used_values
from porttui.importing.examples import choose_examples
from porttui.importing.formats import FORMATS
from porttui.importing.generating import generate
from porttui.importing.inference import dims_of
from porttui.importing.limits import check_extent
from porttui.importing.specialising import real_inputs, specialise
from porttui.importing.specs import InputSpec
from porttui.importing.weights import WeightFiles
from porttui.project import Project
from porttui.reference.draws import number_streams

MIN_OPSET = 7


def import_onnx(project: Project, given: Arrays | None) -> tuple[Model, list[Path]]:
    """The model, and the weights files that it depends on."""
    files = WeightFiles(project.model)
    source = read_onnx(project.model, files)
    declared = {value.name or "": _declared(value, project.model) for value in real_inputs(source.graph)}
    # From IR version 4 on, a weight that is listed among the inputs is one's default value.
    optional = [v.name or "" for v in source.graph.inputs if v.name not in declared and source.ir_version > 3]
    left_out = dict.fromkeys(optional, str(project.model))
    examples = choose_examples(project, declared, None, given, left_out)
    special = specialise(source, examples.specs, project.model)
    arrays = generate(special.graph, examples.specs) if examples.arrays is None else examples.arrays
    names = [value.name or f"output_{index}" for index, value in enumerate(source.graph.outputs)]
    for name, value in zip(names, special.graph.outputs, strict=True):
        _require_tensor(value, f"{project.model}: output {name!r}")
    return Model(special, "onnx", "", arrays, examples.arrays is None, names, left_out=left_out), files.paths


def read_onnx(path: Path, files: WeightFiles) -> ir.Model:
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:  # Protobuf's errors differ between its builds.
        with path.open("rb") as file:
            # Every exporter writes the IR version first.
            if file.read(1) == b"\x08":
                message = f"{path} is a truncated or damaged ONNX file: {root_cause(error)}"
                raise PorttuiError(message, "Copy or export it again.") from None
        raise PorttuiError(f"{path} is not a model file.", FORMATS) from None
    if not proto.graph.output or not proto.opset_import:
        raise PorttuiError(
            f"{path} holds no complete ONNX graph.", f"If it is truncated, copy it again. {FORMATS}"
        )
    check_extent(proto, path)
    model = ir.serde.deserialize_model(proto)
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    opset, newest = model.opset_imports.setdefault("", MIN_OPSET), onnx.defs.onnx_opset_version()
    if not MIN_OPSET <= opset <= newest:
        hint = "Export it again at such an opset, or convert it with onnx.version_converter."
        raise PorttuiError(f"{path} has opset {opset}; porttui reads {MIN_OPSET} to {newest}.", hint)
    # Results go by name, so a repeat adds nothing.
    model.graph.outputs[:] = dict.fromkeys(model.graph.outputs)
    files.attach_all(model)
    number_streams(model)
    if not _is_sorted(model.graph):
        model.graph.sort()
    return model


def _is_sorted(graph: ir.Graph) -> bool:
    later = set(graph)
    for node in graph:
        if any(value.producer() in later for value in used_values(node)):
            return False
        later.remove(node)
    return True


def _require_tensor(value: ir.Value, what: str) -> None:
    if dtype_of(value) is None or value.dtype == ir.DataType.STRING:
        raise PorttuiError(
            f"{what} is not a tensor of numbers.", "Export the model with plain tensors there."
        )


def _declared(value: ir.Value, path: Path) -> InputSpec:
    _require_tensor(value, f"{path}: input {value.name!r}")
    dims = dims_of(value)
    # Some exporters write -1 for an open dimension.
    return InputSpec(
        dtype_of(value), dims and tuple(None if isinstance(d, int) and d < 0 else d for d in dims)
    )
