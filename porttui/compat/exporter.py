"""The stages of torch.onnx's exporter, which are private. They take seconds to import."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens as remove_effect_tokens
from torch.fx.experimental import _config
from torch.onnx._internal.exporter import _core
from torch.onnx._internal.exporter._decomp import (
    create_onnx_friendly_decomposition_table,
    get_onnx_implemented_overloads,
)
from torch.onnx._internal.exporter._fx_passes import insert_type_promotion_nodes, remove_assertion_nodes
from torch.onnx._internal.exporter._registration import ONNXRegistry
from torch.onnx._internal.torchscript_exporter import symbolic_helper

to_onnx = _core._exported_program_to_onnx_program
translate_call = _core._handle_call_function_node_with_lowering
onnx_argument = _core._convert_fx_arg_to_onnx_arg
set_shape_and_type = _core._set_shape_type
set_origin = _core._set_node_metadata

# These three give context managers.
translating_calls_with = partial(mock.patch.object, _core, translate_call.__name__)
# A dynamic dimension whose example is 1 then stays dynamic.
size_oblivious = partial(_config.patch, backed_size_oblivious=True)  # type: ignore[attr-defined]
# On a failure, the deprecated exporter prints the whole graph.
without_script_log = partial(mock.patch.object, torch._C, "_jit_onnx_log")


@contextmanager
def with_float_biases() -> Iterator[None]:
    """The deprecated exporter truncates a quantised layer's bias, which PyTorch adds as a float."""
    dequantize = symbolic_helper.dequantize_helper

    def unless_a_bias(graph: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        return value if isinstance(value, tuple) else dequantize(graph, value, *args, **kwargs)

    with mock.patch.multiple(
        symbolic_helper,
        requantize_bias_helper=lambda graph, bias, *_, **__: (bias, None, None, None),
        dequantize_helper=unless_a_bias,
    ):
        yield
