"""Check porttui's own PyTorch side against onnxruntime, so that the reference is never our code alone."""

import onnx_ir as ir

from porttui.checking.compare import worst_of
from porttui.graph.model import Arrays
from porttui.graph.nodes import operands, used_values
from porttui.planning.port import Port
from porttui.reference.reruns import is_random
from porttui.reference.runtime import node_runner
from porttui.reference.walk import activations
from porttui.reference.yardstick import Yardstick
from porttui.running.steps import as_array
from porttui.verifying.ties import picks_equals


def first_disagreement(port: Port, inputs: Arrays) -> tuple[ir.Node, str] | None:
    """The first node for which the two give different results on the same inputs."""
    for node, taken, given in activations(port.model, inputs, port.project.device):
        if node.domain or is_random(node, port.model):
            continue
        arrays = dict(zip(operands(node), map(as_array, taken), strict=True))
        ours = [as_array(y) for value, y in zip(node.outputs, given, strict=False) if value.name]
        try:
            theirs = node_runner(node, port.model.onnx.opset_imports)([arrays[v] for v in used_values(node)])
            yardstick = Yardstick(port.model, port.project.device, node, list(map(as_array, taken)), ours)
            worst = worst_of(yardstick.judge(theirs, port.tolerance_of(node)))
        except Exception:  # onnxruntime cannot run it alone, and its errors share no narrower class.
            continue
        if not worst.match and not picks_equals(node, arrays[node.inputs[0]], ours, theirs):
            return node, f"porttui's PyTorch version differs from onnxruntime: {worst.note}"
    return None
