"""Work out where a node came from, from what its exporter recorded."""

import re
from functools import lru_cache

import onnx_ir as ir

from porttui.graph.nodes import FILE_KEY, LINE_KEY, MODULE_CLASS_KEY, MODULE_KEY, TORCH_OP_KEY
from porttui.project.sources import torch_folder

# The node of the torch program that an ONNX node is part of.
FX_NODE_KEY = "porttui.fx_node"
_PYTHON_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')
_TRACER_FRAME = re.compile(r"^([^\n(]+\.py)\((\d+)\): ", re.MULTILINE)
_NOT_THE_MODEL = re.compile(r"-packages[/\\]torch[/\\]|porttui[/\\](reference|importing)[/\\]|^<|^code/")


def origin_metadata(node: ir.Node) -> dict[str, str]:
    """Our own keys only: the exporter's run to kilobytes a node."""
    recorded = node.metadata_props
    found = {key: text for key, text in recorded.items() if key.startswith("porttui.")}
    if "pkg.torch.onnx.name_scopes" in recorded:
        *modules, fx_node = re.findall(r"'([^']*)'", recorded["pkg.torch.onnx.name_scopes"]) or [""]
        *classes, torch_op = re.findall(r"'([^']*)'", recorded.get("pkg.torch.onnx.class_hierarchy", "")) or [
            ""
        ]
        found[MODULE_KEY] = modules[-1] if modules else ""
        found[MODULE_CLASS_KEY] = classes[-1].rpartition(".")[2] if classes else ""
        found[TORCH_OP_KEY], found[FX_NODE_KEY] = torch_op, fx_node
    elif node.name and node.name.startswith("/"):
        found[MODULE_KEY] = _module_from_name(node.name)
    if trace := recorded.get("pkg.torch.onnx.stack_trace") or node.doc_string:
        found[FILE_KEY], found[LINE_KEY] = source_line(trace)
    return {key: text for key, text in found.items() if text}


@lru_cache(4096)
def source_line(trace: str) -> tuple[str, str]:
    """The model's innermost frame. Python lists it last, and the TorchScript tracer first."""
    frames = _TRACER_FRAME.findall(trace) + _PYTHON_FRAME.findall(trace)[::-1]
    own = (frame for frame in frames if not frame[0].startswith(torch_folder()))
    return next(((file, line) for file, line in own if not _NOT_THE_MODEL.search(file)), ("", ""))


def _module_from_name(name: str) -> str:
    """The old exporter writes "/layer1/layer1.0/conv1/Conv" for a node of `layer1.0.conv1`."""
    parts: list[str] = []
    for part in name.split("/")[1:-1]:
        if parts and part.startswith(f"{parts[-1]}."):
            parts.pop()
        parts.append(part)
    return ".".join(parts)
