"""Activation functions, softmax among them."""

import math
from collections.abc import Callable

from .. import prims as px
from ..prims import Tensor
from .common import check_choice, equal, integer, positions
from .registry import lowering
from .transcendental import exp, expm1, log1p, tanh


@lowering("Relu")
def relu(x: Tensor) -> Tensor:
    return px.apply("relu", x)


@lowering("LeakyRelu", widen=True)
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return px.apply("leaky_relu", x, alpha)


@lowering("PRelu", 7, widen=True)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return px.apply("leaky_relu", x, slope) if px.is_float(x.dtype) else px.where(x < 0, x * slope, x)


@lowering("ThresholdedRelu", widen=True)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return px.where(x > alpha, x, 0)


@lowering("Elu", widen=True)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return px.where(x < 0, expm1(x) * alpha, x)


@lowering("Selu", 6, widen=True)
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return elu(x, alpha=alpha) * gamma


@lowering("Celu", 12, widen=True)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return px.where(x < 0, expm1(x / alpha) * alpha, x)


@lowering("Gelu", 20)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    check_choice("approximate", approximate, ("none", "tanh"))
    return px.apply("gelu" if approximate == "none" else "gelu_tanh", x)


@lowering("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return px.apply("sigmoid", x)


@lowering("HardSigmoid", widen=True)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return px.clip(x * alpha + beta, 0, 1)


@lowering("HardSwish", 14, widen=True)
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@lowering("Swish", 24, widen=True)
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return px.apply("silu", x) if alpha == 1 else x * sigmoid(x * alpha)


@lowering("Softplus", widen=True)
def softplus(x: Tensor) -> Tensor:
    return relu(x) + log1p(exp(-px.apply("abs", x)))


@lowering("Softsign", widen=True)
def softsign(x: Tensor) -> Tensor:
    return x / (1 + px.apply("abs", x))


@lowering("Mish", 18, widen=True)
def mish(x: Tensor) -> Tensor:
    return x * tanh(softplus(x))


@lowering("Shrink", 9, widen=True)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    real = x if px.is_float(x.dtype) else px.cast(x, "float64")
    return px.cast(px.where(real < -lambd, real + bias, px.where(real > lambd, real - bias, 0)), x.dtype)


@lowering("Dropout", 7)
def dropout(
    x: Tensor, ratio: Tensor | float | None = None, training_mode: Tensor | None = None, *, seed: int = 0
) -> list[Tensor]:
    is_training = training_mode is not None and integer(training_mode)
    if is_training and not (isinstance(ratio, Tensor) and px.read(ratio).item() == 0):
        raise px.Declined("in training mode it draws random numbers, which no port can match")
    return [x, px.full(x.shape, True, bool)]


@lowering("Softmax", 13)
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return px.softmax(x, axis)


@lowering("LogSoftmax", 13, widen=True)
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    shifted = x - px.reduce("max", x, [axis])
    # The largest term is exactly 1. Leaving it out keeps the digits of a log-probability near zero.
    is_peak = px.cast(equal(shifted, 0), x.dtype)
    others = px.reduce("sum", exp(shifted) * (1 - is_peak), [axis]) + (px.reduce("sum", is_peak, [axis]) - 1)
    return shifted - log1p(others)


@lowering("Hardmax", 13)
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    places = positions(x.shape[axis], x.axis(axis), x.rank)
    return px.cast(equal(px.reduce("argmax", x, [axis]), places), x.dtype)


def _over_trailing_axes(function: Callable[[Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """Before opset 13 these ops take all the axes from `axis` on as one."""
    axis = x.axis(axis)
    return px.reshape(function(px.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))), x.shape)


@lowering("Softmax")
def flattened_softmax(x: Tensor, *, axis: int = 1) -> Tensor:
    return _over_trailing_axes(softmax, x, axis)


@lowering("LogSoftmax")
def flattened_log_softmax(x: Tensor, *, axis: int = 1) -> Tensor:
    return _over_trailing_axes(log_softmax, x, axis)


@lowering("Hardmax")
def flattened_hardmax(x: Tensor, *, axis: int = 1) -> Tensor:
    return _over_trailing_axes(hardmax, x, axis)
