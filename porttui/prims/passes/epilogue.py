"""Fold what follows a product into it: scales into the weights, then a bias, a residual and an activation."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from ..in_numpy import evaluate
from ..movement import broadcast, full, reshape
from ..tensor import Tensor
from .rewriting import credited, function_of

# The index of each is its code in kernels/dense/finish.mojo.
ACTIVATIONS = ("none", "clip", "leaky_relu", "gelu", "gelu_tanh", "silu")


@dataclass(frozen=True, eq=False)
class Epilogue:
    """Each tensor here is a constant with one element per output channel."""

    # The conv or matmul as it was traced, which gives the sizes.
    product: Tensor
    scale: Tensor | None = None
    bias: Tensor | None = None
    activation: str = "none"
    low: Tensor | None = None
    high: Tensor | None = None


def opened(product: Tensor) -> Tensor:
    """A "dense" tensor: its inputs are the product's two, then the residual if it has one."""
    return Tensor("dense", product.inputs, product.dtype, product.shape, epilogue=Epilogue(product))


def absorbed(t: Tensor, uses: Counter[Tensor]) -> Tensor | None:
    """`t` as part of the dense tensor that it follows, if nothing else needs that one."""
    for position, dense in enumerate(t.inputs):
        if dense.op != "dense" or uses[dense] != 1:
            continue
        inputs, epilogue = dense.inputs, dense.params["epilogue"]
        if t.op == "reshape" and t.shape[-1:] == dense.shape[-1:]:
            return credited(Tensor("dense", inputs, t.dtype, t.shape, epilogue=epilogue), dense)
        function = function_of(t)
        if function is None or t.type != dense.type or (position and function not in ("add", "mul")):
            continue
        other = t.inputs[len(t.inputs) - 1 - position]
        if function == "add" and other.shape == t.shape and not _is_per_channel(other, dense):
            if len(inputs) == 3 or epilogue.activation != "none":
                continue
            inputs = (*inputs, other)
        elif other is dense or _is_per_channel(other, dense):
            vector = other if other is dense else broadcast(reshape(other, [other.size]), t.shape[-1:])
            if (epilogue := _extended(dense, function, vector)) is None:
                continue
        else:
            continue
        return credited(Tensor("dense", inputs, t.dtype, t.shape, epilogue=epilogue), dense)
    return None


def _is_per_channel(other: Tensor, dense: Tensor) -> bool:
    product = dense.params["epilogue"].product
    # A batch of matrices shares its columns, but each group of a convolution has its own.
    return other.is_constant and other.size == other.shape[-1] and dense.shape[-1] == product.shape[-1]


def _extended(dense: Tensor, function: str, vector: Tensor) -> Epilogue | None:
    e: Epilogue = dense.params["epilogue"]
    if dense.dtype != np.float32:
        return None

    def every(value: float) -> Tensor:
        return full(dense.shape[-1:], value, dense.dtype)

    if e.activation == "clip" and function == "minimum" and e.high is None:
        return replace(e, high=vector)
    if e.activation != "none":
        return None
    if function in ("add", "sub"):
        vector = vector if function == "add" else -vector
        return replace(e, bias=vector if e.bias is None else e.bias + vector)
    if function in ("mul", "div") and len(dense.inputs) == 2 and dense.inputs[1].is_constant:
        vector = vector if function == "mul" else 1 / vector
        if not np.isfinite(evaluate([vector])[0]).all():  # Infinite weights would sum to NaN.
            return None
        scale = vector if e.scale is None else e.scale * vector
        return replace(e, scale=scale, bias=None if e.bias is None else e.bias * vector)
    if function in ("relu", "maximum"):
        return replace(e, activation="clip", low=every(0) if function == "relu" else vector)
    if function == "minimum":
        return replace(e, activation="clip", low=every(-math.inf), high=vector)
    if function in ACTIVATIONS:
        return replace(e, activation=function, low=vector if function == "leaky_relu" else None)
    return None
