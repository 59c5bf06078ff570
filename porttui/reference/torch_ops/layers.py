"""Matrix products, normalisations, attention and the Fourier transform."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from porttui.reference.torch_ops.registry import FUNCTIONS, op

FUNCTIONS["MatMul"] = torch.matmul


@op("Gemm")
def gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    a, b = a.mT if transA else a, b.T if transB else b
    if c is not None and a.ndim == 2:
        return torch.addmm(c, a, b, beta=beta, alpha=alpha)
    product = a @ b if alpha == 1 else (a @ b) * alpha
    return product if c is None else product.add(c, alpha=beta)


@op("Einsum")
def einsum(*tensors: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *tensors)


def _along(function: Callable[[Tensor, int], Tensor], x: Tensor, axis: int, opset: int) -> Tensor:
    """Before opset 13, everything from `axis` on counts as one axis."""
    return function(x, axis) if opset >= 13 else function(x.flatten(axis), -1).reshape(x.shape)


@op("Softmax")
def softmax(x: Tensor, *, axis: int, opset: int) -> Tensor:
    return _along(torch.softmax, x, axis, opset)


@op("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int, opset: int) -> Tensor:
    return _along(torch.log_softmax, x, axis, opset)


@op("BatchNormalization")
def batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float
) -> Tensor:
    if not x.dtype == scale.dtype == mean.dtype:
        wide = torch.promote_types(x.dtype, torch.float32)
        return batch_norm(*(t.to(wide) for t in (x, scale, bias, mean, variance)), epsilon=epsilon).to(
            x.dtype
        )
    return torch.batch_norm(x, scale, bias, mean, variance, False, 0.0, epsilon, True)


@op("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return torch.group_norm(x, x.shape[1], scale, bias, epsilon)


@op("GroupNormalization")
def group_norm(x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float) -> Tensor:
    if len(scale) != x.shape[1]:  # Opset 18 has one scale per group.
        scale, bias = (t.repeat_interleave(x.shape[1] // num_groups) for t in (scale, bias))
    return torch.group_norm(x, num_groups, scale, bias, epsilon)


@op("LayerNormalization")
def layer_norm(x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int, epsilon: float) -> Tensor:
    shape = x.shape[axis:]
    if scale.shape == shape and (bias is None or bias.shape == shape):
        return F.layer_norm(x, shape, scale, bias, epsilon)
    scaled = F.layer_norm(x, shape, eps=epsilon) * scale
    return scaled if bias is None else scaled + bias


@op("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int, epsilon: float) -> Tensor:
    return F.rms_norm(x, x.shape[axis:], eps=epsilon).to(scale.dtype) * scale


@op("Attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    is_causal: int,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> Tensor:
    packed = q.ndim == 3
    if packed:
        heads = (q_num_heads, kv_num_heads, kv_num_heads)
        q, k, v = (t.unflatten(2, (n, -1)).transpose(1, 2) for t, n in zip((q, k, v), heads, strict=True))
    if mask is not None:
        hidden = False if mask.dtype == torch.bool else -math.inf
        mask = mask if mask.dtype == torch.bool else mask.to(q.dtype)
        if 1 < mask.shape[-1] < k.shape[2]:
            mask = F.pad(mask, (0, k.shape[2] - mask.shape[-1]), value=hidden)
        if is_causal:
            visible = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).tril()
            mask = torch.where(visible, mask, hidden)
        mask = torch.atleast_2d(mask)
    causal, grouped = bool(is_causal) and mask is None, q.shape[1] != k.shape[1]
    y = F.scaled_dot_product_attention(
        q, k, v.to(q.dtype), mask, is_causal=causal, scale=scale, enable_gqa=grouped
    )
    return y.transpose(1, 2).flatten(2) if packed else y


@op("DFT")
def dft(x: Tensor, *, inverse: int, onesided: int, axis: Any = -2, dft_length: Any = None) -> Tensor:
    axis, length = (value[0] if isinstance(value, list) else value for value in (axis, dft_length))
    axis %= x.ndim
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    signal = wide[..., 0] if x.shape[-1] == 1 else torch.complex(wide[..., 0], wide[..., 1])
    if inverse and onesided:
        real: Tensor = torch.fft.irfft(signal, length, axis)
        return real.unsqueeze(-1).to(x.dtype)
    transform = torch.fft.ifft if inverse else torch.fft.rfft if onesided else torch.fft.fft
    return torch.view_as_real(transform(signal, length, axis).resolve_conj()).to(x.dtype)
