"""ONNX ops as PyTorch functions, by family. `coverage` says which nodes they take."""

from porttui.reference.torch_ops import (  # noqa: F401
    convolution,
    elementwise,
    indexing,
    layers,
    random_numbers,
    recurrent,
    reductions,
    sampling,
    shapes,
)
from porttui.reference.torch_ops.registry import FUNCTIONS, bind, dtype_for

__all__ = ["FUNCTIONS", "bind", "dtype_for"]
