"""Which engine runs a node that is not on MAX. Imports no torch, so that a report stays quick."""

from collections.abc import Callable
from typing import Any, Literal

import onnx_ir as ir

from porttui.graph.nodes import FUSED_DOMAIN, STREAMED_OPS, TORCH_DOMAIN, draws_freely, dtype_of, subgraphs
from porttui.graph.signature import arguments, onnx_schema

Engine = Literal["torch", "onnxruntime"]

_ANY_TYPE = """
    Abs Add And ArgMax ArgMin BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Clip Compress Concat
    ConstantOfShape CumSum DepthToSpace Div Equal Expand Flatten Gather GatherElements GatherND Greater
    GreaterOrEqual Identity Less LessOrEqual Max Min Mod Mul Neg NonZero Not Or Pad Pow Range ReduceL1
    ReduceMax ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape ScatterElements ScatterND Shape
    Sign Size Slice SpaceToDepth Split Squeeze Sub Sum Tile TopK Transpose Trilu Unsqueeze Where Xor
"""
_FLOAT_ONLY = """
    Acos Acosh Asin Asinh Atan Atanh Attention AveragePool BatchNormalization Ceil Celu Conv ConvTranspose
    Cos Cosh DFT Einsum Elu Erf Exp Floor GRU Gelu Gemm GlobalAveragePool GlobalMaxPool GridSample
    GroupNormalization HardSigmoid HardSwish InstanceNormalization IsInf IsNaN LSTM LayerNormalization
    LeakyRelu Log LogSoftmax MatMul MaxPool Mean Mish PRelu RMSNormalization Reciprocal ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMean Resize Round Selu Sigmoid Sin Sinh Softmax Softplus Softsign
    Sqrt Swish Tan Tanh ThresholdedRelu Upsample
"""
FLOAT_OPS = frozenset(_FLOAT_ONLY.split())
# The ops of `torch_ops`; a test keeps the two in step.
TORCH_OPS = FLOAT_OPS | frozenset(_ANY_TYPE.split()) | frozenset(STREAMED_OPS)
_FLOATS = {"float16", "bfloat16", "float32", "float64"}
_DTYPES = _FLOATS | {"bool", "uint8", "int8", "int16", "int32", "int64"}
_ONE_OUTPUT = ("Attention", "BatchNormalization", "LayerNormalization", "MaxPool")

# Arguments that our functions do not take: a node that changes one from its default is declined.
_RECURRENT = ("activation_alpha", "activation_beta", "activations", "clip", "layout", "sequence_lens")
UNSUPPORTED = {
    "Attention": (
        *("past_key", "past_value", "nonpad_kv_seqlen", "softcap", "softmax_precision"),
        *("qk_matmul_output_mode", "left_window_size", "right_window_size"),
    ),
    "BatchNormalization": ("training_mode", "spatial"),
    "GRU": _RECURRENT,
    "LSTM": (*_RECURRENT, "P", "input_forget"),
    "Resize": ("antialias",),
}


def _rank(node: ir.Node) -> int:
    value = node.inputs[0]
    return len(value.shape) if value is not None and value.shape is not None else -1


def _spatial(node: ir.Node, _: dict[str, Any]) -> bool:
    return 3 <= _rank(node) <= 5


_ACCEPTS: dict[str, Callable[[ir.Node, dict[str, Any]], bool]] = {
    "AveragePool": _spatial,
    "Conv": _spatial,
    "ConvTranspose": _spatial,
    "GRU": lambda _, a: a["direction"] != "reverse" and a["linear_before_reset"] == 1,
    "GridSample": lambda node, a: _rank(node) == 4 or (_rank(node) == 5 and "cubic" not in a["mode"]),
    "LSTM": lambda _, a: a["direction"] != "reverse",
    "MaxPool": _spatial,
    "Resize": lambda _, a: not a.get("coordinate_transformation_mode", "").startswith("tf_"),
    "ScatterElements": lambda _, a: a.get("reduction") != "mean",
    "ScatterND": lambda _, a: a.get("reduction") != "mean",
}


def runs_its_subgraphs(node: ir.Node) -> bool:
    """Whether the fallback goes through them node by node."""
    return node.domain == FUSED_DOMAIN or (not node.domain and node.op_type in ("If", "Loop"))


def engine_for(node: ir.Node, opset: int) -> Engine:
    """A node with subgraphs counts as onnxruntime if any node in them does."""
    if runs_its_subgraphs(node):
        inner = {engine_for(n, opset) for graph in subgraphs(node) for n in graph}
        return "onnxruntime" if "onnxruntime" in inner else "torch"
    return "torch" if node.domain == TORCH_DOMAIN or _has_torch_function(node, opset) else "onnxruntime"


def _has_torch_function(node: ir.Node, opset: int) -> bool:
    schema = onnx_schema(node.op_type, opset)
    if node.domain or node.op_type not in TORCH_OPS or schema is None or draws_freely(node):
        return False
    values = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
    dtypes = [getattr(dtype_of(value), "name", "") for value in values]
    if not _DTYPES.issuperset(dtypes) or (node.op_type in FLOAT_OPS and dtypes[0] not in _FLOATS):
        return False
    if node.op_type in _ONE_OUTPUT and any(value.name for value in node.outputs[1:]):
        return False
    if node.op_type not in UNSUPPORTED and node.op_type not in _ACCEPTS:
        return True
    given = {a.name: a.value if a.kind == "attribute" else a.inputs or None for a in arguments(node, opset)}
    defaults = {a.name: a.value for a in arguments(ir.Node("", node.op_type, []), opset)}
    if any(given.get(name) != defaults.get(name) for name in UNSUPPORTED.get(node.op_type, ())):
        return False
    return node.op_type not in _ACCEPTS or _ACCEPTS[node.op_type](node, given)
