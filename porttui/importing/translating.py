"""From a PyTorch program to ONNX, through torch.onnx's own stages. These are private, so torch is pinned."""

import io
import operator
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any
from unittest import mock

import onnx
import onnx_ir as ir
import torch
from onnxscript import version_converter
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens
from torch.fx import traceback as fx_traceback
from torch.onnx._internal.exporter import _core, _registration

from porttui.errors import root_cause
from porttui.graph.nodes import TORCH_DOMAIN
from porttui.importing.opaque import add_opaque
from porttui.importing.torchscript import Interpreter, restore_origins
from porttui.reference.programs import Program

# The first with Attention and RMSNormalization, which then stay whole.
OPSET = 23
# The last that the deprecated exporter writes.
_SCRIPT_OPSET = 20


@cache
def _registry() -> Any:
    return _registration.ONNXRegistry.from_torchlib(OPSET)


def capture(
    program: Program, inputs: Sequence[torch.Tensor], dynamic: Any = None
) -> torch.export.ExportedProgram:
    """Trace the program into the ops that the exporter knows, and those that nothing decomposes."""
    return decomposed(as_written(program, inputs, dynamic))


def as_written(
    program: Program, inputs: Sequence[torch.Tensor], dynamic: Any = None
) -> torch.export.ExportedProgram:
    """The ops that the program itself calls."""
    exported = program.exported
    if exported is None:
        is_script = isinstance(program.net, torch.jit.ScriptModule)
        with fx_traceback.preserve_node_meta():
            module = Interpreter(program) if is_script else program
            exported = torch.export.export(module, tuple(inputs), dynamic_shapes=dynamic and (dynamic,))
        restore_origins(exported) if is_script else _hide_wrapper(exported)
    return exported


def decomposed(exported: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    _give_attention_four_axes(exported)
    prepared: torch.export.ExportedProgram = _core._prepare_exported_program_for_export(
        exported, registry=_registry()
    )
    return _remove_effect_tokens(prepared) if prepared.graph_signature.input_tokens else prepared


def _give_attention_four_axes(exported: torch.export.ExportedProgram) -> None:
    """The exporter takes no other rank."""
    aten, graph = torch.ops.aten, exported.graph

    def beside(node: Any, op: Any, operand: Any) -> Any:
        added = graph.call_function(op, (operand, 0))
        added.meta.update(node.meta)
        return added

    for node in graph.find_nodes(op="call_function", target=aten.scaled_dot_product_attention.default):
        ranks = {tensor.meta["val"].ndim for tensor in node.args[:3]}
        for _ in range(4 - min(ranks) if len(ranks) == 1 and node.users else 0):
            with graph.inserting_before(node):
                node.args = (
                    *(beside(node, aten.unsqueeze.default, t) for t in node.args[:3]),
                    *node.args[3:],
                )
            with graph.inserting_after(node):
                result = beside(node, aten.squeeze.dim, node)
            for user in [user for user in node.users if user is not result]:
                if user.op == "output":
                    exported.graph_signature.replace_all_uses(node.name, result.name)
                user.replace_input_with(node, result)
    exported.graph_module.recompile()


def _hide_wrapper(exported: torch.export.ExportedProgram) -> None:
    """Module paths start at the user's module, not at the `Program` round it."""
    for node in exported.graph.nodes:
        if stack := node.meta.get("nn_module_stack"):
            inner = {key: (path[4:], kind) for key, (path, kind) in stack.items() if path}
            node.meta["nn_module_stack"] = inner or stack


def translate(exported: Any, kept: Mapping[str, str], probes: Sequence[str] | None = None) -> ir.Model:
    """`kept` gives the FX nodes to leave as torch ops, with the reason. `probes` become the outputs."""
    lower = _core._handle_call_function_node_with_lowering
    seen: dict[str, Any] = {}

    def handle(model: ir.Model, node: Any, values: dict[str, Any], **context: Any) -> None:
        is_op = isinstance(node.target, torch._ops.OpOverload)
        reason = kept.get(node.name) if node.graph is exported.graph else None
        try:
            if reason is None:
                # Constants are not shared between nodes, as a failed node's are never added.
                context["constant_farm"] = {}
                lower(model, node, values, **context)
        except Exception as error:
            if not is_op:
                raise
            known = _registry().is_registered(node.target)
            reason = f"the ONNX exporter fails on it ({root_cause(error, 120)})" if known else ""
        if reason is not None:
            add_opaque(node, values, context["graph_like"], reason)
        if node.graph is exported.graph:
            seen[node.name] = values[node.name]

    with mock.patch.object(_core, "_handle_call_function_node_with_lowering", handle):
        model: ir.Model = _core._exported_program_to_onnx_program(exported, registry=_registry()).model
    if probes is not None:
        model.graph.outputs.clear()
        model.graph.outputs.extend(seen[name] for name in probes)
    version_converter.convert_version(model, OPSET)
    model.opset_imports.update({"": OPSET, TORCH_DOMAIN: 1})
    return model


def producer_of(node: Any) -> Any:
    """The op that computes an FX value, which may be one of its several results."""
    return node.args[0] if node.target is operator.getitem else node


def name_weights(model: ir.Model, module: Any) -> None:
    """Give weights the names that they have in the user's module."""
    named = {
        (t.data_ptr(), t.shape): name for name, t in (*module.named_parameters(), *module.named_buffers())
    }
    for value in list(model.graph.initializers.values()):
        tensor = getattr(value.const_value, "raw", None)
        name = named.get((tensor.data_ptr(), tensor.shape)) if isinstance(tensor, torch.Tensor) else None
        if name and name not in model.graph.initializers:
            value.name = name


def translate_script(program: Program, inputs: Sequence[torch.Tensor]) -> ir.Model:
    """The deprecated exporter, which keeps branches and loops that depend on the data."""
    file: Any = io.BytesIO()
    args, kwargs = program.arguments(*inputs)
    names = list(program.examples)
    torch.onnx.export(
        program.net, args, file, kwargs=kwargs, dynamo=False, opset_version=_SCRIPT_OPSET, input_names=names
    )
    model = ir.serde.deserialize_model(onnx.load_from_string(file.getvalue()))
    used = {value.name: value for value in model.graph.inputs}
    model.graph.inputs.clear()
    model.graph.inputs.extend(used.get(name) or ir.Value(name=name) for name in names)
    return model
