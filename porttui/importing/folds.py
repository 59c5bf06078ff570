"""How the import made constants from a checkpoint's tensors, so that an export can do so for another."""

import base64
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from porttui.graph.copying import copied, detached
from porttui.graph.nodes import dtype_of, static_shape

_STATE, _FOLDS = "porttui.state_dict", "porttui.folds"
# The graph may hold a tensor this small as plain numbers.
MOST_NUMBERS = 16


class Checkpoint(NamedTuple):
    # Every name in one. `same_as` is the name of a tied tensor, and `numbers` the values of a small one.
    entries: dict[str, dict[str, Any]]
    # For each constant of the model that is one of those tensors, its name there.
    names: dict[str, str]
    # Its outputs are the model's constants that were folded from them.
    folding: ir.Model


def note_state_dict(model: ir.Model, module: Any) -> None:
    entries: dict[str, dict[str, Any]] = {name: {} for name in module.state_dict()}
    first: dict[object, str] = {}
    for name, tensor in module.state_dict().items():
        if str(getattr(tensor, "layout", "")) == "torch.strided" and not tensor.is_meta and tensor.numel():
            if (same := first.setdefault((tensor.data_ptr(), tensor.shape), name)) != name:
                entries[name]["same_as"] = same
            if tensor.numel() <= MOST_NUMBERS and not (tensor.is_complex() or tensor.is_quantized):
                entries[name]["numbers"] = tensor.flatten().tolist()
    model.meta[_STATE] = entries


def _is_weight(value: ir.Value) -> bool:
    """ONNX does not tell weights from shapes and scales."""
    if (tensor := value.const_value) is None or tensor.dtype == ir.DataType.STRING:
        return False
    is_named = tensor.dtype.is_floating_point() and re.fullmatch(r"\w+(\.\w+)+", value.name or "")
    return bool(is_named) or tensor.size > (4 if tensor.dtype.is_floating_point() else MOST_NUMBERS)


class Folds:
    """Follows one import."""

    def __init__(self) -> None:
        self._nodes: list[tuple[ir.Node, Sequence[ir.Value]]] = []
        self._sources: dict[ir.Value, str] = {}
        self._derived: set[ir.Value] = set()
        self._entries: dict[str, dict[str, Any]] = {}

    def start(self, source: ir.Model) -> None:
        weights = [name for name, value in source.graph.initializers.items() if _is_weight(value)]
        self._entries = source.meta.get(_STATE, {name: {} for name in weights})

    def stored(self, value: ir.Value, name: str) -> None:
        if name in self._entries:
            self._sources[value] = name

    def folded(self, node: ir.Node, results: Sequence[ir.Value]) -> None:
        if any(value in self._sources or value in self._derived for value in node.inputs):
            self._nodes.append((node, results))
            self._derived.update(results)

    def finish(self, model: ir.Model) -> ir.Model:
        outputs = [value for value in model.graph.initializers.values() if value in self._derived]
        values: dict[ir.Value, ir.Value] = {value: detached(value) for value in outputs}
        nodes = []
        for node, results in reversed(self._nodes):
            if any(value in values for value in results):
                values |= {v: detached(v) for v in (*node.inputs, *results) if v and v not in values}
                made = {old: values[new] for old, new in zip(node.outputs, results, strict=True)}
                given = {value: values[value] for value in node.inputs if value}
                nodes.append(copied(node, given | made, node.attributes.values(), {}))
        for value, copy in values.items():
            if value in self._sources or value in self._derived:
                copy.const_value = None
        graph = ir.Graph(
            [copy for value, copy in values.items() if value in self._sources],
            [values[value] for value in outputs],
            nodes=nodes[::-1],
            initializers=[copy for copy in values.values() if copy.const_value is not None],
            opset_imports=dict(model.opset_imports),
            name="folds",
        )
        proto = ir.serde.serialize_model(ir.Model(graph, ir_version=model.ir_version))
        names = {value.name: name for value, name in self._sources.items()}
        folding = base64.b64encode(proto.SerializeToString()).decode()
        model.metadata_props[_FOLDS] = json.dumps([self._entries, names, folding])
        return model


def checkpoint_of(model: ir.Model) -> Checkpoint:
    """In its `folding`, the checkpoint's tensors are constants of zeros."""
    entries, names, encoded = json.loads(model.metadata_props[_FOLDS])
    folding = ir.serde.deserialize_model(onnx.load_from_string(base64.b64decode(encoded)))
    sources = list(folding.graph.inputs)
    folding.graph.inputs.clear()
    for value in sources:
        zeros = np.broadcast_to(np.zeros((), dtype_of(value)), static_shape(value) or ())
        value.const_value = ir.Tensor(zeros, name=value.name)
        folding.graph.register_initializer(value)
    return Checkpoint(entries, names, folding)
