"""Resizing and grid sampling."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from porttui.reference.torch_ops.registry import op

_NATIVE = {
    ("linear", 3): "linear",
    ("linear", 4): "bilinear",
    ("linear", 5): "trilinear",
    ("cubic", 4): "bicubic",
}


@op("GridSample")
def grid_sample(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    wide = torch.promote_types(x.dtype, torch.float32)
    return F.grid_sample(x.to(wide), grid.to(wide), mode, padding_mode, bool(align_corners)).to(x.dtype)


@op("Resize", "Upsample")
def resize(
    x: Tensor,
    *,
    mode: str,
    scales: Sequence[float] = (),
    sizes: Sequence[int] = (),
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "legacy",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    coordinates = coordinate_transformation_mode
    shape, factors = _target(x.shape, scales, sizes, axes, keep_aspect_ratio_policy)
    exact = all(
        f == float(np.float32(new / old)) for old, new, f in zip(x.shape, shape, factors, strict=True) if old
    )
    if exact and 3 <= x.ndim <= 5 and factors[:2] == [1, 1]:
        whole = all(factor.is_integer() for factor in factors)
        if (
            mode == "nearest"
            and whole
            and coordinates == "asymmetric"
            and nearest_mode in ("floor", "legacy")
        ):
            return F.interpolate(x, shape[2:])
        centred = coordinates == "half_pixel" or (coordinates == "pytorch_half_pixel" and min(shape[2:]) > 1)
        plain = (mode, x.ndim) in _NATIVE and cubic_coeff_a == -0.75 and not exclude_outside
        if plain and (centred or coordinates == "align_corners"):
            return F.interpolate(x, shape[2:], mode=_NATIVE[mode, x.ndim], align_corners=not centred)
    y = x if mode == "nearest" else x.to(torch.promote_types(x.dtype, torch.float32))
    for axis, (old, new, factor) in enumerate(zip(x.shape, shape, factors, strict=True)):
        if old == new and factor == 1:
            continue
        positions = _positions(old, new, factor, coordinates)
        if mode == "nearest":
            rounding = ("ceil" if factor < 1 else "floor") if nearest_mode == "legacy" else nearest_mode
            y = y.index_select(axis, _nearest(positions, rounding).clamp(0, old - 1).to(x.device))
        else:
            y = _blend(y, axis, positions.to(x.device), mode, cubic_coeff_a, exclude_outside)
    return y.to(x.dtype)


def _target(
    old: Sequence[int], scales: Sequence[float], sizes: Sequence[int], axes: Sequence[int], policy: str
) -> tuple[list[int], list[float]]:
    """The new shape and each axis's scale, in float32 as onnxruntime works them out."""
    shape, factors = list(old), [1.0] * len(old)
    axes = axes or range(len(old))
    ratios = [np.float32(size / max(old[axis], 1)) for axis, size in zip(axes, sizes, strict=False)]
    for index, axis in enumerate(axes):
        if not sizes:
            factor = np.float32(scales[index])
            shape[axis] = int(factor * old[axis])
        elif policy == "stretch":
            factor, shape[axis] = ratios[index], sizes[index]
        else:
            factor = min(ratios) if policy == "not_larger" else max(ratios)
            shape[axis] = int(factor * old[axis] + 0.5)
        factors[axis] = float(factor)
    return shape, factors


@lru_cache(256)
def _positions(old: int, new: int, factor: float, coordinates: str) -> Tensor:
    """Where each output element lies in the input."""
    index, scale = torch.arange(new, dtype=torch.float32), torch.tensor(factor)
    if coordinates == "asymmetric":
        return index / scale
    if coordinates == "align_corners":
        return index * (old - 1) / torch.tensor(max(new - 1, 1))
    if coordinates == "pytorch_half_pixel" and new == 1:
        return index
    offset = old / 2 * (1 - new / (factor * old)) if coordinates == "half_pixel_symmetric" else 0
    return offset + (index + 0.5) / scale - 0.5


def _nearest(positions: Tensor, rounding: str) -> Tensor:
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    return (
        (positions + shift).floor()
        if rounding in ("floor", "round_prefer_ceil")
        else (positions + shift).ceil()
    ).long()


def _blend(x: Tensor, axis: int, positions: Tensor, mode: str, a: float, exclude_outside: int) -> Tensor:
    reach = 2 if mode == "cubic" else 1
    taps = positions.floor().long()[:, None] + torch.arange(1 - reach, 1 + reach, device=x.device)
    d = (taps - positions[:, None]).abs().to(x.dtype)
    weights = 1 - d
    if mode == "cubic":
        weights = torch.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a)
    inside = taps.clamp(0, x.shape[axis] - 1)
    if exclude_outside:
        weights = weights * (taps == inside)
        weights = weights / weights.sum(1, keepdim=True)
    return (x.movedim(axis, -1)[..., inside] * weights).sum(-1).movedim(-1, axis)
