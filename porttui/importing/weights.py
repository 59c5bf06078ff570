"""Weights that stay on disk until something reads them."""

import mmap
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from porttui.errors import PorttuiError


class MappedTensor(ir.Tensor[Any]):
    """A view into a mapped file, which remembers where it lies."""

    external: ir.ExternalTensor


class WeightFiles:
    """Maps each file once: onnx-ir would hold a descriptor open for every tensor."""

    def __init__(self, model: Path, own: dict[str, Path] | None = None) -> None:
        self._model = model
        self._own = own or {}
        self._maps: dict[str, mmap.mmap | bytes] = {}
        self.paths: list[Path] = []

    def _attached(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        location, offset = str(tensor.location), tensor.offset or 0
        if location not in self._maps:
            self._maps[location] = self._open(self._own.get(location) or self._locate(location))
        if not 0 <= offset <= len(self._maps[location]) - tensor.nbytes:
            message = f"The weights file {location} of {self._model} is too short to hold {tensor.name}."
            raise PorttuiError(message, "Copy or download it again.")
        data = np.frombuffer(self._maps[location], np.uint8, tensor.nbytes, offset)
        if tensor.dtype.bitwidth < 8:
            return ir.PackedTensor(data, tensor.dtype, shape=tensor.shape, name=tensor.name)
        mapped = MappedTensor(data.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy()), name=tensor.name)
        mapped.external = tensor
        return mapped

    def _locate(self, location: str) -> Path:
        path = self._model.parent / location
        # Hugging Face's cache links a model and its weights, side by side, into another folder.
        folders = (self._model.parent.resolve(), self._model.resolve().parent)
        if Path(location).is_absolute() or not any(
            path.resolve().is_relative_to(folder) for folder in folders
        ):
            message = f"{self._model} names a weights file outside its own folder: {location}."
            raise PorttuiError(message, "Save the model again with its external data beside it.")
        if not path.is_file():
            message = f"{self._model} keeps its weights in {location}, which is missing."
            raise PorttuiError(message, f"Put that file in {self._model.parent}.")
        self.paths.append(path)
        return path

    @staticmethod
    def _open(path: Path) -> mmap.mmap | bytes:
        with path.open("rb") as file:
            # Copy-on-write, as DLPack will not hand over read-only memory.
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if path.stat().st_size else b""

    def attach_all(self, model: ir.Model) -> None:
        """A tensor that this missed would read any file that it names."""
        self._attach_graph(model.graph)
        for function in model.functions.values():
            self._attach_attributes(function.attributes)
            self._attach_graph(function.graph)

    def _attach_graph(self, graph: ir.Graph) -> None:
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = self._attached(value.const_value)
        for node in graph:
            self._attach_attributes(node.attributes)

    def _attach_attributes(self, attributes: MutableMapping[str, ir.Attr]) -> None:
        for name, attribute in list(attributes.items()):
            kind, value = attribute.type, attribute.value
            if value is None:  # It refers to a function's attribute.
                continue
            if kind == ir.AttributeType.TENSOR:
                attributes[name] = ir.AttrTensor(name, self._attached(value))
            elif kind == ir.AttributeType.TENSORS:
                attributes[name] = ir.AttrTensors(name, list(map(self._attached, value)))
            elif kind in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
                for graph in [value] if kind == ir.AttributeType.GRAPH else value:
                    self._attach_graph(graph)
