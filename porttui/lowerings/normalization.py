"""Normalisation layers."""

import math
from collections.abc import Iterable

from .. import prims as px
from ..prims import Tensor
from .common import along, check_choice, dtype_from, equal, pad_axis
from .registry import lowering


def moments(x: Tensor, axes: Iterable[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, `x` less the mean, and the variance. One pass would lose digits when the mean is large."""
    axes = list(axes)
    mean = px.mean(x, axes)
    centred = x - mean
    return mean, centred, px.mean(centred * centred, axes)


def inverse_spread(variance: Tensor, epsilon: float) -> Tensor:
    return 1 / px.apply("sqrt", variance + epsilon)


def _per_channel(vector: Tensor, x: Tensor) -> Tensor:
    return along(px.cast(vector, x.dtype), 1, x.rank)


@lowering("BatchNormalization", 7)
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    outputs: int = 1,
) -> Tensor | list[Tensor]:
    check_choice("spatial", spatial, [1])
    wide = px.widened(x)
    gain, shift, old_mean, old_variance = (_per_channel(v, wide) for v in (scale, bias, mean, variance))
    if not training_mode:
        if outputs > 1:
            raise px.Declined("the training statistics of opsets before 14 are not defined exactly")
        gain *= inverse_spread(old_variance, epsilon)
        return px.narrowed(wide * gain + (shift - old_mean * gain), x)
    new_mean, centred, new_variance = moments(wide, [axis for axis in range(x.rank) if axis != 1])
    running = [
        old * momentum + new * (1 - momentum)
        for old, new in ((old_mean, new_mean), (old_variance, new_variance))
    ]
    y = centred * (gain * inverse_spread(new_variance, epsilon)) + shift
    return [px.narrowed(y, x), *(px.cast(px.reshape(r, mean.shape), mean.dtype) for r in running)]


@lowering("InstanceNormalization", widen=True)
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    _, centred, variance = moments(x, range(2, x.rank))
    return centred * (_per_channel(scale, x) * inverse_spread(variance, epsilon)) + _per_channel(bias, x)


@lowering("GroupNormalization", 18, widen=True)
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Only per-channel figures are regrouped, so that the image keeps its layout."""
    batch, channels = x.shape[:2]
    grouped = (batch, num_groups, channels // num_groups)

    def group_mean(values: Tensor) -> Tensor:
        by_channel = px.mean(values, range(2, x.rank))
        return px.reshape(
            px.broadcast(px.mean(px.reshape(by_channel, grouped), [2]), grouped), by_channel.shape
        )

    if scale.size != channels:  # Opset 18 has one scale and bias for each group.
        scale, bias = (px.broadcast(v[:, None], grouped[1:]) for v in (scale, bias))
    centred = x - group_mean(x)
    gain = _per_channel(scale, x) * inverse_spread(group_mean(centred * centred), epsilon)
    return centred * gain + _per_channel(bias, x)


@lowering("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int = 1,
) -> Tensor | list[Tensor]:
    axis = x.axis(axis)
    bias = px.full(scale.shape, 0, scale.dtype) if bias is None else bias
    if outputs == 1 and scale.shape == bias.shape == x.shape[axis:]:
        width = math.prod(x.shape[axis:])
        rows = px.reshape(x, (*x.shape[:axis], width))
        return px.reshape(
            px.layer_norm(rows, px.reshape(scale, [width]), px.reshape(bias, [width]), epsilon), x.shape
        )
    mean, centred, variance = moments(px.widened(x), range(axis, x.rank))
    inverse = inverse_spread(variance, epsilon)
    y = px.narrowed(centred * inverse * px.widened(scale) + px.widened(bias), x)
    return y if outputs == 1 else [y, *(px.cast(v, dtype_from(stash_type)) for v in (mean, inverse))]


@lowering("RMSNormalization", 23)
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide = px.widened(x)
    inverse = inverse_spread(px.mean(wide * wide, range(x.axis(axis), x.rank)), epsilon)
    return px.cast(wide * inverse * px.cast(scale, wide.dtype), scale.dtype)


@lowering("LpNormalization", widen=True)
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    check_choice("p", p, (1, 2))
    total = px.reduce("sum", px.apply("abs", x) if p == 1 else x * x, [axis])
    return x / px.where(equal(total, 0), 1, total if p == 1 else px.apply("sqrt", total))


@lowering("LRN", widen=True)
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = pad_axis(x * x, 1, (size - 1) // 2, size // 2)
    first, *others = (squares[:, i : i + x.shape[1]] for i in range(size))
    return x * px.apply("pow", sum(others, first) * (alpha / size) + bias, -beta)
