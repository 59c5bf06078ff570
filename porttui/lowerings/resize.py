"""Resize, one axis at a time: each output is a weighted sum of gathers whose indices are constant."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import prims as px
from ..prims import Tensor
from .common import Ints, along, check_choice, ints
from .registry import lowering

Array = NDArray[Any]
# Past this many gathers, one matrix product is cheaper.
_MOST_GATHERS = 8
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _source_places(transform: str, size: int, count: int, scale: Any, roi: Array) -> Array:
    """Where each output pixel lies in the input, in the precision of `scale`."""
    out = np.arange(count, dtype=scale.dtype)
    centres: Array = (out + 0.5) / scale - 0.5
    start, end = roi.astype(scale.dtype)
    steps = max(count - 1, 1)
    places: dict[str, Array] = {
        "half_pixel": centres,
        "half_pixel_symmetric": size / 2 * (1 - count / (scale * size)) + centres,
        "pytorch_half_pixel": centres if count > 1 else out,
        "align_corners": out * (size - 1) / steps,
        "asymmetric": out / scale,
        "tf_half_pixel_for_nn": (out + 0.5) / scale,
        "tf_crop_and_resize": (start if count > 1 else (start + end) / 2) * (size - 1)
        + out * (end - start) * (size - 1) / steps,
    }
    check_choice("coordinate_transformation_mode", transform, places)
    return places[transform]


def _taps(
    places: Array, size: int, cubic: float | None, shrink: float, exclude_outside: int
) -> tuple[Array, Array]:
    """Indices and weights, each [taps, outputs]. `shrink` below 1 widens the filter, to antialias."""
    reach = math.ceil((1 if cubic is None else 2) / shrink)
    indices = np.floor(places).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    d = np.abs(indices - places) * shrink
    if cubic is None:
        weights = np.maximum(1 - d, 0)
    else:
        near, far = ((cubic + 2) * d - (cubic + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * cubic
        weights = np.where(d <= 1, near, np.where(d < 2, far, 0))
    if exclude_outside:
        weights = weights * ((indices >= 0) & (indices < size))
    totals, used = weights.sum(0), weights.any(1)
    return np.clip(indices, 0, size - 1)[used], (weights / np.where(totals == 0, 1, totals))[used]


def _picked(x: Tensor, indices: Array, axis: int) -> Tensor:
    return x if np.array_equal(indices, np.arange(x.shape[axis])) else px.gather(x, indices, axis)


def _blended(x: Tensor, axis: int, indices: Array, weights: Array) -> Tensor:
    if len(indices) == 1 and (weights == 1).all():
        return _picked(x, indices[0], axis)
    if not 0 < len(indices) <= _MOST_GATHERS:
        matrix = np.zeros((x.shape[axis], indices.shape[1]))
        np.add.at(matrix, (indices, np.arange(indices.shape[1])), weights)
        return px.move_axis(px.move_axis(x, axis, -1) @ px.constant(matrix, x.dtype), -1, axis)
    first, *others = (
        _picked(x, tap, axis) * along(px.constant(weight, x.dtype), axis, x.rank)
        for tap, weight in zip(indices, weights, strict=True)
    )
    return sum(others, first)


def _targets(old: list[int], scales: Array, sizes: list[int], policy: str) -> tuple[list[int], Array]:
    """The new size and the scale of each resized axis."""
    check_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    if not sizes:
        return [int(np.float32(n) * scale) for n, scale in zip(old, scales, strict=True)], scales.astype(
            np.float64
        )
    ratios = np.divide(sizes, np.maximum(old, 1))
    if policy == "stretch":
        return sizes, ratios
    ratio = ratios.min() if policy == "not_larger" else ratios.max()
    return [int(ratio * n + 0.5) for n in old], np.full(len(old), ratio)


@lowering("Resize", 11, widen=True)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Ints | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str | None = "round_prefer_floor",
) -> Tensor:
    """A `nearest_mode` of None is the old opsets' rule: down if the axis grows, and up if it shrinks."""
    check_choice("mode", mode, ("nearest", "linear", "cubic"))
    check_choice("nearest_mode", nearest_mode or "floor", _ROUNDINGS)
    if mode != "nearest" and not px.is_float(x.dtype):
        raise px.Declined(f"ONNX does not say how {mode} interpolation of integers is rounded")
    transform, chosen = coordinate_transformation_mode, [x.axis(axis) for axis in axes or range(x.rank)]
    is_crop = transform == "tf_crop_and_resize"
    factors = px.read(scales) if scales is not None and scales.size else np.empty(0)
    counts, factors = _targets(
        [x.shape[axis] for axis in chosen], factors, ints(sizes), keep_aspect_ratio_policy
    )
    boxes = (
        px.read(roi).reshape(2, -1).T if is_crop and roi is not None else np.tile([0, 1], (len(chosen), 1))
    )
    if counts == [x.shape[axis] for axis in chosen] and not is_crop:
        return x  # As in PyTorch and onnxruntime, even if a scale is a little over 1.
    outside = np.zeros((), bool)
    # Shrinking first leaves less for the other axes to do.
    for axis, count, scale, box in sorted(
        zip(chosen, counts, factors, boxes, strict=True), key=lambda row: row[2]
    ):
        size = x.shape[axis]
        if count == size and scale == 1 and not is_crop:
            continue
        # Which pixel is nearest at a tie depends on rounding, so that is done in float32 as runtimes do.
        places = _source_places(
            transform, size, count, np.float32(scale) if mode == "nearest" else scale, box
        )
        if mode == "nearest":
            rounding = _ROUNDINGS[nearest_mode or ("ceil" if scale < 1 else "floor")]
            x = _picked(x, np.clip(rounding(places), 0, size - 1).astype(np.int64), axis)
        else:
            cubic, shrink = cubic_coeff_a if mode == "cubic" else None, min(scale, 1) if antialias else 1
            x = _blended(x, axis, *_taps(places, size, cubic, shrink, exclude_outside))
        if is_crop:
            outside = outside | ((places < 0) | (places > size - 1)).reshape(-1, *[1] * (x.rank - 1 - axis))
    return px.where(px.constant(outside), extrapolation_value, x) if outside.any() else x


@lowering("Upsample", 7)
@lowering("Resize", 10)
def upsample(x: Tensor, scales: Tensor | Sequence[float], *, mode: str = "nearest") -> Tensor:
    scales = scales if isinstance(scales, Tensor) else px.constant(scales, np.float32)
    return resize(x, None, scales, mode=mode, nearest_mode=None, coordinate_transformation_mode="asymmetric")
