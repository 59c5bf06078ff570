"""Arithmetic, comparisons, activations and casts."""

import builtins
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from porttui.reference.torch_ops.registry import FUNCTIONS, dtype_for, op

_SAME_NAME = """
    Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Greater IsNaN Less Log Mul Neg
    Reciprocal Relu Round Sigmoid Sin Sinh Sqrt Sub Tan Tanh Where
"""
FUNCTIONS.update({name: getattr(torch, name.lower()) for name in _SAME_NAME.split()})
FUNCTIONS.update(
    And=torch.logical_and,
    BitwiseAnd=torch.bitwise_and,
    BitwiseNot=torch.bitwise_not,
    BitwiseOr=torch.bitwise_or,
    BitwiseXor=torch.bitwise_xor,
    Equal=torch.eq,
    GreaterOrEqual=torch.ge,
    HardSwish=F.hardswish,
    LessOrEqual=torch.le,
    Mish=F.mish,
    Not=torch.logical_not,
    Or=torch.logical_or,
    Softplus=F.softplus,
    Softsign=F.softsign,
    Xor=torch.logical_xor,
)


@op("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@op("Cast")
def cast(x: Tensor, *, to: int) -> Tensor:
    return x.to(dtype_for(to))


@op("CastLike")
def cast_like(x: Tensor, like: Tensor) -> Tensor:
    return x.to(like.dtype)


@op("Div")
def div(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


@op("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return torch.fmod(a, b) if fmod else torch.remainder(a, b)


@op("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    if x.is_floating_point() and y.ndim == 0 and y.is_cpu:
        return x.pow(y.item())  # A number reaches torch's fast squares and roots.
    if x.is_floating_point() != y.is_floating_point():
        return torch.pow(x.double(), y.double()).to(x.dtype)
    return torch.pow(x, y).to(x.dtype)


@op("Sign")
def sign(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x, x.sign())


@op("Max")
def maximum(*tensors: Tensor) -> Tensor:
    return reduce(torch.maximum, tensors)


@op("Min")
def minimum(*tensors: Tensor) -> Tensor:
    return reduce(torch.minimum, tensors)


@op("Sum")
def total(*tensors: Tensor) -> Tensor:
    return reduce(torch.add, tensors)


@op("Mean")
def mean(*tensors: Tensor) -> Tensor:
    return total(*tensors) / len(tensors)


@op("Clip")
def clip(x: Tensor, *, min: Any = None, max: Any = None) -> Tensor:
    low, high = (bound[0] if isinstance(bound, list) else bound for bound in (min, max))
    if x.dtype == torch.float16:  # Before opset 11 the bounds default to float32's extremes.
        low, high = (b if b is None else builtins.min(builtins.max(b, -65504), 65504) for b in (low, high))
    return x if low is None and high is None else x.clamp(low, high)


@op("IsInf")
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return (x.isneginf() & bool(detect_negative)) | (x.isposinf() & bool(detect_positive))


@op("Gelu")
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    return F.gelu(x, approximate=approximate)


@op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return F.leaky_relu(x, alpha)


@op("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    axis = slope.ndim - x.ndim + 1
    if slope.numel() == 1 or (x.ndim > 1 and axis >= 0 and slope.shape[axis] == slope.numel()):
        return F.prelu(x, slope.reshape(-1))
    return torch.where(x < 0, x * slope, x)


@op("Elu")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return F.elu(x, alpha)


@op("Celu")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return F.celu(x, alpha)


@op("Selu")
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return F.elu(x, alpha) * gamma


@op("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (x * alpha + beta).clamp_(0, 1)


@op("Swish")
def swish(x: Tensor, *, alpha: float) -> Tensor:
    return F.silu(x) if alpha == 1 else x * torch.sigmoid(x * alpha)


@op("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return torch.where(x > alpha, x, 0)
