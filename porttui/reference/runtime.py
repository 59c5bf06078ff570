"""Run a model or a single node on onnxruntime. Imports no torch."""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from porttui import progress
from porttui.graph.nodes import dtype_of, subgraphs, used_values

_HALVES = (ir.DataType.BFLOAT16, ir.DataType.FLOAT16)
_SUB_BYTE = {dtype for dtype in ir.DataType if dtype.name.endswith(("INT2", "INT4", "4E2M1"))}
# Read by every onnxruntime that we support, whatever onnx now writes.
_IR_VERSION = 11
# onnxruntime lacks kernels for the later versions of these ops, which only add types. Others are never
# run at an older opset, as their meaning may have changed.
_SETTLED_OPSET = 21
_SETTLED_OPS = (
    "Bernoulli",
    "DequantizeLinear",
    "GlobalLpPool",
    "Multinomial",
    "QuantizeLinear",
    "RoiAlign",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)


def open_session(
    model: bytes | Path,
    device: str = "cpu",
    optimise: bool = False,
    threads: int = 0,
    folder: Path | None = None,
) -> Any:
    """`folder` holds the weights files of a model that is given as bytes."""
    options = onnxruntime.SessionOptions()
    if folder is not None and isinstance(model, bytes):
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    # A pool that spins between calls takes the cores from MAX and torch.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False
    providers: list[Any] = ["CPUExecutionProvider"]
    if device != "cpu" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        settings = {"device_id": int(device.partition(":")[2] or 0), "use_tf32": 0}
        providers.insert(0, ("CUDAExecutionProvider", settings))
    elif device != "cpu":
        progress.notice("This onnxruntime has no CUDA provider, so it runs on the CPU.")
    return onnxruntime.InferenceSession(model, options, providers=providers, enable_fallback=False)


def threads_for(nodes: Iterable[ir.Node]) -> int:
    """For `open_session`. That op quantises each thread's share of a batch apart, so more would change it."""
    return int(any(node.op_type == "DynamicQuantizeLSTM" for node in nodes))


def run_session(session: Any, feeds: dict[str, Any]) -> list[Any]:
    """Like `session.run`, but also for the types that numpy has only through ml_dtypes."""
    types = "".join(value.type for value in (*session.get_inputs(), *session.get_outputs()))
    if "bfloat16" not in types and "float8" not in types:
        return list(session.run(None, feeds))
    arrays = {name: np.asarray(array, order="C") for name, array in feeds.items()}
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
    values = {
        name: wrap(a.view(f"u{a.itemsize}"), ir.DataType.from_numpy(a.dtype)) for name, a in arrays.items()
    }
    return [_copy_out(value) for value in session.run_with_ort_values(None, values)]


def _copy_out(value: Any) -> Any:
    array = np.empty(value.shape(), ir.DataType(value.element_type()).numpy())
    ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


def _is_packed(value: ir.Value) -> bool:
    """A weight with several elements in a byte, which onnxruntime takes only from the model itself."""
    return value.const_value is not None and value.const_value.dtype in _SUB_BYTE


def node_model(node: ir.Node, opsets: dict[str, int], exact: bool = False, widen: bool = False) -> bytes:
    """A model of one node, whose inputs are `used_values(node)`.

    `exact` declares their shapes. `widen` declares half-precision inputs as float32.
    """
    proto = ir.serde.serialize_node(node)
    inputs, weights = [], []
    for value in used_values(node):
        if value.const_value is not None and _is_packed(value):
            weights.append(ir.serde.serialize_tensor(value.const_value))
            weights[-1].name = value.name or ""
            continue
        kind = ir.TensorType(ir.DataType.FLOAT) if widen and value.dtype in _HALVES else value.type
        declared = ir.Value(name=value.name, type=kind, shape=value.shape if exact else None)
        inputs.append(ir.serde.serialize_value(declared))
    outputs = [onnx.ValueInfoProto(name=name) for name in proto.output if name]
    graph = onnx.helper.make_graph([proto], "node", inputs, outputs, weights)
    imports = [onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    encoded: bytes = onnx.helper.make_model(
        graph, opset_imports=imports, ir_version=_IR_VERSION
    ).SerializeToString()
    return encoded


def node_runner(
    node: ir.Node, opsets: dict[str, int], threads: int = 0
) -> Callable[[Sequence[Any]], list[Any]]:
    """A function from arrays for `used_values(node)` to arrays for its named outputs.

    Where onnxruntime has no half-precision kernel, the float32 one runs between casts.
    """
    used, threads = used_values(node), threads or threads_for([node])
    halves = [value.dtype in _HALVES for value in used]
    dtypes = [dtype_of(value) for value in node.outputs if value.name]

    def feeds(arrays: Sequence[Any]) -> dict[str, Any]:
        return {v.name or "": a for v, a in zip(used, arrays, strict=True) if not _is_packed(v)}

    try:
        session = _node_session(node, opsets, threads, widen=False)
        return lambda arrays: run_session(session, feeds(arrays))
    except Exception:  # onnxruntime's errors share no narrower class.
        if not any(halves):
            raise
    session = _node_session(node, opsets, threads, widen=True)

    def run(arrays: Sequence[Any]) -> list[Any]:
        wide = [a.astype(np.float32) if half else a for a, half in zip(arrays, halves, strict=True)]
        results = run_session(session, feeds(wide))
        return [r if dtype is None else r.astype(dtype) for r, dtype in zip(results, dtypes, strict=True)]

    return run


def _node_session(node: ir.Node, opsets: dict[str, int], threads: int, widen: bool) -> Any:
    def attempt(versions: dict[str, int], exact: bool = False) -> Any:
        return open_session(
            node_model(node, versions, exact or bool(subgraphs(node)), widen), threads=threads
        )

    try:
        return attempt(opsets)
    except Exception as error:
        if node.domain:  # Some of onnxruntime's own ops refuse an input whose shape is not declared.
            return attempt(opsets, exact=True)
        if node.op_type not in _SETTLED_OPS or opsets.get("", 0) <= _SETTLED_OPSET:
            raise
        try:
            return attempt(opsets | {"": _SETTLED_OPSET})
        except Exception:
            raise error from None
