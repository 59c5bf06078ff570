"""Convolutions and pooling, in one to three dimensions."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from porttui.reference.torch_ops.registry import op

Ints = Sequence[int]


def _spans(kernel: Ints, dilations: Ints) -> list[int]:
    return [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]


def _halves(totals: Ints, auto_pad: str) -> tuple[list[int], list[int]]:
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _padding(x: Tensor, spans: Ints, strides: Ints, pads: Ints, auto_pad: str) -> tuple[list[int], list[int]]:
    if auto_pad.startswith("SAME"):
        sizes = zip(x.shape[2:], spans, strides, strict=True)
        return _halves([max((-(-n // s) - 1) * s + span - n, 0) for n, span, s in sizes], auto_pad)
    pads = pads or [0] * 2 * len(spans)
    return list(pads[: len(spans)]), list(pads[len(spans) :])


def _pad(x: Tensor, before: Ints, after: Ints, value: float = 0) -> Tensor:
    return F.pad(x, [n for pair in zip(before[::-1], after[::-1], strict=True) for n in pair], value=value)


@op("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    ones, zeros = [1] * (x.ndim - 2), [0] * (x.ndim - 2)
    strides, dilations = strides or ones, dilations or ones
    before, after = _padding(x, _spans(w.shape[2:], dilations), strides, pads, auto_pad)
    if before != after:
        x, before = _pad(x, before, after), zeros
    return torch.convolution(x, w, b, strides, before, dilations, False, zeros, group)


@op("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Tensor:
    rank = x.ndim - 2
    ones, zeros = [1] * rank, [0] * rank
    strides, dilations, extra = strides or ones, dilations or ones, output_padding or zeros
    before, after = list(pads[:rank] or zeros), list(pads[rank:] or zeros)
    full = [(x.shape[2 + i] - 1) * strides[i] + span for i, span in enumerate(_spans(w.shape[2:], dilations))]
    sizes = [full[i] + extra[i] - before[i] - after[i] for i in range(rank)]
    if output_shape or auto_pad.startswith("SAME"):
        same = [min(x.shape[2 + i] * strides[i], full[i] + extra[i]) for i in range(rank)]
        sizes = list(output_shape[-rank:] or same)
        before, _ = _halves([max(full[i] + extra[i] - sizes[i], 0) for i in range(rank)], auto_pad)
    surplus = [sizes[i] - full[i] + 2 * before[i] for i in range(rank)]
    if all(0 <= more < stride for more, stride in zip(surplus, strides, strict=True)):
        return torch.convolution(x, w, b, strides, before, dilations, True, surplus, group)
    y = torch.convolution(x, w, None, strides, zeros, dilations, True, zeros, group)
    y = _pad(y, [-n for n in before], [sizes[i] + before[i] - full[i] for i in range(rank)])
    return y if b is None else y + b.view(-1, *ones)


def _overhang(x: Tensor, spans: Ints, strides: Ints, before: Ints, after: Ints, ceil_mode: int) -> list[int]:
    """How far the last window reaches past the padding. A window must start before the input ends."""
    overhang = []
    for n, span, stride, low, high in zip(x.shape[2:], spans, strides, before, after, strict=True):
        last = -(-(n + low + high - span) // stride) * stride
        overhang.append(last + span - n - low - high if ceil_mode and last < n + low else 0)
    return overhang


@op("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str,
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    rank = len(kernel_shape)
    pool = getattr(torch, f"max_pool{rank}d")
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    spans = _spans(kernel_shape, dilations)
    before, after = _padding(x, spans, strides, pads, auto_pad)
    if before != after or any(2 * p > k for p, k in zip(before, kernel_shape, strict=True)):
        overhang = _overhang(x, spans, strides, before, after, ceil_mode)
        x = _pad(x, before, [a + b for a, b in zip(after, overhang, strict=True)], -math.inf)
        before, ceil_mode = [0] * rank, 0
    y: Tensor = pool(x, kernel_shape, strides, before, dilations, bool(ceil_mode))
    return y


@op("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str,
    count_include_pad: int,
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    rank = len(kernel_shape)
    strides = strides or [1] * rank
    dilations = dilations or [1] * rank
    spans = _spans(kernel_shape, dilations)
    before, after = _padding(x, spans, strides, pads, auto_pad)
    if (
        rank < 3
        and max(dilations) == 1
        and before == after
        and all(2 * p <= k for p, k in zip(before, spans, strict=True))
    ):
        pool = getattr(F, f"avg_pool{rank}d")
        y: Tensor = pool(x, kernel_shape, strides, before, bool(ceil_mode), bool(count_include_pad))
        return y
    overhang = _overhang(x, spans, strides, before, after, ceil_mode)

    def window_sums(tensor: Tensor, padding: int) -> Tensor:
        tensor = _pad(_pad(tensor, before, after, padding), [0] * rank, overhang)
        for axis, (span, stride, dilation) in enumerate(zip(spans, strides, dilations, strict=True), 2):
            tensor = tensor.unfold(axis, span, stride)[..., ::dilation].sum(-1)
        return tensor

    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (window_sums(wide, 0) / window_sums(torch.ones_like(wide[:1, :1]), count_include_pad)).to(x.dtype)
