"""Random cases of the ops in the kernel library. Each public function draws one case."""

import numpy as np
import torch
from lowerings.cases import Case, Fixed, fixed
from lowerings.draw import flag, normal, one, pick, some


def grid_sample(rng):
    rank = one(rng, 2, 3)
    mode = pick(rng, "nearest", "linear", "cubic") if rank == 2 else pick(rng, "nearest", "linear")
    padding, corners = pick(rng, "zeros", "border", "reflection"), flag(rng)
    x = normal(rng, 2, 3, *some(rng, 1, 7, rank))
    grid = normal(rng, 2, *some(rng, 1, 40 if rank == 2 else 6, rank), rank) * pick(rng, 0.6, 3)
    name = mode if mode == "nearest" else f"bi{mode}"
    y = torch.nn.functional.grid_sample(
        torch.from_numpy(x), torch.from_numpy(grid), name, padding, bool(corners)
    )
    mode, opset = pick(rng, (mode, 20), (name, 16))
    return Case(
        "GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners, opset=opset, expected=y
    )


def cubic_grid_sample_mostly_inside(rng):
    padding, corners = pick(rng, "zeros", "border", "reflection"), flag(rng)
    x, grid = normal(rng, 2, 3, *some(rng, 12, 30, 2)), normal(rng, 2, 9, 21, 2) * 0.35
    y = torch.nn.functional.grid_sample(*map(torch.from_numpy, (x, grid)), "bicubic", padding, bool(corners))
    options = {"mode": "cubic", "padding_mode": padding, "align_corners": corners}
    return Case("GridSample", x, grid, **options, opset=20, expected=y)


def deform_conv(rng):
    group, offset_group = one(rng, 1, 2), one(rng, 1, 3)
    kernel, strides, dilations, pads = (
        some(rng, 1, 3, 2),
        some(rng, 1, 2, 2),
        some(rng, 1, 2, 2),
        some(rng, 0, 2, 4),
    )
    x = normal(rng, 2, pick(rng, 6, 30), *some(rng, 5, 8, 2))
    w = normal(rng, 4, x.shape[1] // group, *kernel)
    size = (np.add(x.shape[2:], pads[:2]) + pads[2:] - np.subtract(kernel, 1) * dilations - 1) // strides + 1
    taps = offset_group * kernel[0] * kernel[1]
    optional = pick(rng, None, normal(rng, 4)), pick(rng, None, normal(rng, 2, taps, *size))
    window = {"strides": strides, "dilations": dilations, "pads": pads}
    return Case(
        "DeformConv",
        x,
        Fixed(w),
        normal(rng, 2, 2 * taps, *size) * 2,
        *optional,
        group=group,
        offset_group=offset_group,
        **window,
    )


def roi_align(rng):
    x, corner = normal(rng, 2, pick(rng, 3, 75), 9, 11), rng.uniform(-4, 10, (5, 2))
    rois = np.hstack([corner, corner + rng.uniform(0.1, 12, (5, 2))]).astype(np.float32)
    version = pick(
        rng,
        {"opset": 16},
        {"opset": 16, "coordinate_transformation_mode": "output_half_pixel"},
        {"opset": 10},
    )
    options = {
        "mode": pick(rng, "avg", "max"),
        "sampling_ratio": one(rng, 0, 3),
        "spatial_scale": pick(rng, 1.0, 0.7),
    }
    return Case(
        "RoiAlign",
        x,
        rois,
        rng.integers(0, 2, 5),
        output_height=one(rng, 1, 4),
        output_width=one(rng, 1, 4),
        **version,
        **options,
    )


def max_roi_pool(rng):
    x, corner = normal(rng, 2, pick(rng, 3, 19), 9, 11), rng.integers(-4, 12, (5, 2))
    rois = np.hstack([rng.integers(0, 2, (5, 1)), corner, corner + rng.integers(-1, 12, (5, 2))])
    options = {"pooled_shape": some(rng, 1, 7, 2), "spatial_scale": pick(rng, 1.0, 0.5)}
    return Case("MaxRoiPool", x, rois.astype(np.float32), opset=17, **options)


def dft(rng):
    shape, axis = some(rng, 1, 11, 3), one(rng, 0, 2)
    shape[axis] = pick(rng, one(rng, 2, 40), 64, 400, 331, 2 * 163)
    inverse, onesided = flag(rng), flag(rng)
    parts = 1 + inverse if onesided else one(rng, 1, 2)
    x, length = normal(rng, *shape, parts), pick(rng, None, None, one(rng, 1, 50), 211)
    signal = x[..., 0].astype(float) if parts == 1 else x[..., 0] + 1j * x[..., 1].astype(float)
    y = getattr(np.fft, "i" * inverse + "r" * onesided + "fft")(signal, length, axis)
    y = (y[..., None] if inverse and onesided else np.stack([y.real, y.imag], -1)).astype(np.float32)
    placed, options = pick(rng, ([fixed(axis - 4)], {}), ([], {"opset": 17, "axis": axis}))
    return Case(
        "DFT", x, length and fixed(length), *placed, inverse=inverse, onesided=onesided, expected=y, **options
    )


def stft(rng):
    size = pick(rng, 16, 20)
    window = pick(rng, None, normal(rng, size))
    return Case("STFT", normal(rng, 2, 90, 1), fixed(one(rng, 3, 9)), window, fixed(size), onesided=flag(rng))


def non_max_suppression(rng):
    count, centred = pick(rng, 1, 9, 70), flag(rng)
    boxes, scores = rng.uniform(0, 4, (2, count, 4)).astype(np.float32), normal(rng, 2, 3, count).round(1)
    limits = (
        fixed([pick(rng, 0, 3, 1000)]),
        np.float32([pick(rng, 0, 0.2, 0.6)]),
        pick(rng, None, np.float32([0.1])),
    )
    return Case("NonMaxSuppression", boxes, scores, *limits, center_point_box=centred)


def unstable_sort(rng):
    size, descending = pick(rng, 1, 16, 17, 100, 1000), flag(rng)
    # Rising and then falling, it takes the sort past its depth limit.
    pipe = np.minimum(np.arange(size), np.arange(size)[::-1])[:, None]
    x = pick(rng, rng.integers(0, 9, (size, 2)), pipe, rng.choice(np.float32([np.nan, 0, 1, -2]), (size, 2)))
    expected = list(torch.from_numpy(x).sort(0, bool(descending)))
    return Case(
        "aten.sort.default", x, domain="torch.op", dim=0, descending=descending, outputs=2, expected=expected
    )
