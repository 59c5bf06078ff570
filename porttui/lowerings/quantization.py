"""Linear quantisation to 8 and 16 bits. Integer products are exact, as they are summed in float64."""

from collections.abc import Callable

import numpy as np

from .. import prims as px
from ..prims import Tensor
from .common import along, dtype_from
from .convolution import conv, with_bias
from .registry import lowering
from .windows import Sizes


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point that is given for the tensor, an axis or blocks, made to broadcast with `x`."""
    if block_size:
        return px.gather(parameter, np.arange(x.shape[axis]) // block_size, axis)
    return px.reshape(parameter, ()) if parameter.size == 1 else along(parameter, x.axis(axis), x.rank)


@lowering("QuantizeLinear", 10)
def quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = dtype_from(output_dtype or 2) if zero_point is None else zero_point.dtype
    if dtype.kind not in "iu":
        raise px.Declined(f"MAX does not compute with {dtype.name}")
    real = dtype_from(precision) if precision else scale.dtype
    steps = px.apply(
        "round", px.widened(px.cast(x, real) / px.cast(_spread(scale, x, axis, block_size), real))
    )
    if zero_point is not None:
        steps += _spread(px.cast(zero_point, steps.dtype), x, axis, block_size)
    return px.cast(px.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


@lowering("DequantizeLinear", 10)
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = px.cast(x, np.float32)
    if zero_point is not None:
        steps -= _spread(px.cast(zero_point, np.float32), x, axis, block_size)
    y = steps * _spread(px.cast(scale, np.float32), x, axis, block_size)
    return px.cast(y, dtype_from(output_dtype) if output_dtype else scale.dtype)


def _exactly(product: Callable[[Tensor, Tensor], Tensor], *pairs: tuple[Tensor, Tensor | None]) -> Tensor:
    """The int32 product of two operands, each less its zero point."""
    a, b = (px.cast(x, np.float64) - (0 if zero is None else px.cast(zero, np.float64)) for x, zero in pairs)
    return px.cast(product(a, b), np.int32)


def _by_row(parameter: Tensor) -> Tensor:
    return parameter[:, None] if parameter.rank == 1 and parameter.size > 1 else parameter


def _requantized(
    total: Tensor, a_scale: Tensor, b_scale: Tensor, scale: Tensor, zero_point: Tensor
) -> Tensor:
    factor = px.widened(a_scale) * px.widened(b_scale) / px.widened(scale)
    return quantize(px.cast(total, np.float32) * factor, px.constant(1, np.float32), zero_point)


@lowering("MatMulInteger", 10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return _exactly(px.matmul, (a, None if a_zero is None else _by_row(a_zero)), (b, b_zero))


@lowering("QLinearMatMul", 10)
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    return _requantized(matmul_integer(a, b, a_zero, b_zero), _by_row(a_scale), b_scale, scale, zero)


@lowering("ConvInteger", 10)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    def product(a: Tensor, b: Tensor) -> Tensor:
        return conv(a, b, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides)

    return _exactly(product, (x, x_zero), (w, None if w_zero is None else _spread(w_zero, w, 0)))


@lowering("QLinearConv", 10)
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    total = conv_integer(
        x, w, x_zero, w_zero, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides
    )
    return _requantized(with_bias(total, bias), x_scale, _spread(w_scale, total, 1), scale, zero)
