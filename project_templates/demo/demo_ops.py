"""The demo's two custom ops. MAX has neither, so each needs a Mojo kernel."""

import torch
import torch.nn.functional as F
from torch import Tensor


@torch.library.custom_op("demo::correlate", mutates_args=())
def correlate(a: Tensor, b: Tensor, radius: int) -> Tensor:
    """How well each pixel of `a` matches those of `b` within `radius` of it: [N, (2r+1)^2, H, W].

    Channel (dy + r) * (2r + 1) + (dx + r) is the mean over channels of a[y, x] * b[y + dy, x + dx],
    with `b` zero outside the picture.
    """
    height, width = a.shape[2:]
    padded = F.pad(b, [radius] * 4)
    offsets = range(2 * radius + 1)
    shifted = [padded[:, :, y : y + height, x : x + width] for y in offsets for x in offsets]
    return torch.stack([(a * other).mean(1) for other in shifted], 1)


@correlate.register_fake
def _correlate_shape(a: Tensor, b: Tensor, radius: int) -> Tensor:
    return a.new_empty(a.shape[0], (2 * radius + 1) ** 2, *a.shape[2:])


@torch.library.custom_op("demo::softsplat", mutates_args=())
def softsplat(x: Tensor, flow: Tensor, gain: float) -> Tensor:
    """Forward warp: add each pixel of `x` to the four pixels round its position + gain * flow.

    `flow` is [N, 2, H, W], with x first. The shares are bilinear; what lands outside is dropped.
    """
    batch, channels, height, width = x.shape
    to_x = torch.arange(width, device=x.device) + gain * flow[:, :1]
    to_y = torch.arange(height, device=x.device)[:, None] + gain * flow[:, 1:]
    out = x.new_zeros(batch, channels, height * width)
    for row in (to_y.floor(), to_y.floor() + 1):
        for column in (to_x.floor(), to_x.floor() + 1):
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            share = (1 - (to_x - column).abs()) * (1 - (to_y - row).abs()) * inside
            target = (row.long() * width + column.long()) * inside
            out.scatter_add_(2, target.expand_as(x).flatten(2), (x * share).flatten(2))
    return out.view(x.shape)


@softsplat.register_fake
def _softsplat_shape(x: Tensor, flow: Tensor, gain: float) -> Tensor:
    return x.new_empty(x.shape)
