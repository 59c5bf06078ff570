"""Random cases of the ops that work on images. Each public function draws one case."""

import numpy as np
import torch
import torch.nn.functional as F
from lowerings.cases import Case, Fixed, fixed
from lowerings.draw import flag, normal, one, pick, some


def conv(rng):
    rank, group, depth = one(rng, 1, 3), pick(rng, 1, 1, 2, 3), pick(rng, 1, 3, 8)
    x = normal(rng, one(rng, 1, 2), group * depth, *some(rng, 5, 9, rank))
    w = normal(rng, group * pick(rng, 1, 2, 17), depth, *some(rng, 1, 3, rank))
    padding = pick(
        rng,
        {"pads": some(rng, 0, 3, 2 * rank), "dilations": some(rng, 1, 2, rank)},
        {"auto_pad": pick(rng, "SAME_UPPER", "SAME_LOWER", "VALID")},
    )
    bias = pick(rng, None, Fixed(normal(rng, len(w))))
    return Case(
        "Conv", x, pick(rng, w, Fixed(w)), bias, group=group, strides=some(rng, 1, 3, rank), **padding
    )


def conv_transpose(rng):
    rank, group = one(rng, 1, 3), pick(rng, 1, 1, 2, 3)
    x = normal(rng, one(rng, 1, 2), group * one(rng, 1, 3), *some(rng, 5, 7, rank))
    w = normal(rng, x.shape[1], one(rng, 1, 3), *some(rng, 1, 4, rank))
    strides, dilations = some(rng, 1, 3, rank), some(rng, 1, 3, rank)
    whole = (np.array(x.shape[2:]) - 1) * strides + (np.array(w.shape[2:]) - 1) * dilations + 1
    extra = [one(rng, 0, stride - 1) for stride in strides]
    padding = pick(
        rng,
        {"pads": some(rng, 0, 2, 2 * rank), "output_padding": extra},
        {"auto_pad": pick(rng, "SAME_UPPER", "SAME_LOWER", "VALID")},
        {"output_shape": np.maximum(whole - some(rng, 0, 3, rank), x.shape[2:]).tolist()},
    )
    bias = pick(rng, None, Fixed(normal(rng, w.shape[1] * group)))
    return Case(
        "ConvTranspose", x, Fixed(w), bias, group=group, strides=strides, dilations=dilations, **padding
    )


def _pool_window(rng, can_dilate):
    rank = one(rng, 1, 3)
    kernel = some(rng, 1, 4, rank)
    window = {"kernel_shape": kernel, "strides": [one(rng, 1, min(k, 3)) for k in kernel]}
    padding = {
        "pads": [one(rng, 0, k - 1) for k in kernel * 2],
        "ceil_mode": flag(rng),
        "strides": some(rng, 1, 3, rank),
    }
    padding |= {"dilations": some(rng, 1, 2, rank)} if can_dilate else {}
    window |= pick(rng, padding, padding, {"auto_pad": pick(rng, "SAME_UPPER", "SAME_LOWER", "VALID")})
    return normal(rng, one(rng, 1, 2), pick(rng, 2, 17), *some(rng, 7, 10, rank)), window


def max_pool(rng):
    x, window = _pool_window(rng, True)
    # Negative, so that padding with zeros would show; rounded, so that there are ties.
    return Case("MaxPool", x.round() - 9, outputs=one(rng, 1, 2), storage_order=flag(rng), **window)


def average_pool(rng):
    include = flag(rng)
    x, window = _pool_window(rng, not include)
    return Case("AveragePool", x + 3, count_include_pad=include, **window)


def average_pool_as_torch(rng):
    x, kernel, stride, ceil, include = (
        normal(rng, 1, 2, *some(rng, 5, 9, 2)) + 3,
        one(rng, 2, 4),
        one(rng, 1, 3),
        flag(rng),
        flag(rng),
    )
    pad = one(rng, 0, kernel // 2)
    y = F.avg_pool2d(torch.from_numpy(x), kernel, stride, pad, bool(ceil), bool(include))
    window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
    return Case("AveragePool", x, expected=y, ceil_mode=ceil, count_include_pad=include, **window)


def other_pools(rng):
    x, window = _pool_window(rng, False)
    window.pop("ceil_mode", None)
    return pick(
        rng,
        Case("LpPool", x, p=one(rng, 1, 3), **window),
        Case(pick(rng, "GlobalAveragePool", "GlobalMaxPool"), x),
        Case("GlobalLpPool", x, p=one(rng, 1, 3), opset=17),
    )


def resize(rng):
    mode = pick(rng, "nearest", "linear", "cubic")
    rank = 2 if mode == "cubic" else one(rng, 1 + (mode == "linear"), 3)
    x = normal(rng, 1, 2, *some(rng, 2, 12, rank))
    transforms = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
    scales = fixed([1, 1, *(pick(rng, 0.5, 0.6, 0.75, 1.5, 2, 2.3, 3) for _ in range(rank))], np.float32)
    sizes = fixed([1, 2, *(n + pick(rng, -1, 1, 2, 5, n) for n in x.shape[2:])])
    return Case(
        "Resize",
        x,
        None,
        *pick(rng, [scales], [None, sizes]),
        mode=mode,
        coordinate_transformation_mode=pick(rng, *transforms),
        nearest_mode=pick(rng, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        **(
            {"cubic_coeff_a": pick(rng, -0.5, -0.75), "exclude_outside": flag(rng)} if mode == "cubic" else {}
        ),
    )


def resize_as_torch(rng):
    x, size = normal(rng, 1, 2, *some(rng, 2, 40, 2)), some(rng, 2, 40, 2)
    mode, corners, antialias = pick(rng, "linear", "cubic"), flag(rng), flag(rng)
    corners &= not antialias
    y = F.interpolate(
        torch.from_numpy(x), size, mode=f"bi{mode}", align_corners=bool(corners), antialias=bool(antialias)
    )
    filters = {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5} if antialias else {}
    transform = "align_corners" if corners else "pytorch_half_pixel"
    return Case(
        "Resize",
        x,
        None,
        None,
        fixed(size),
        expected=y,
        axes=[2, 3],
        mode=mode,
        coordinate_transformation_mode=transform,
        **filters,
    )


def resize_a_crop(rng):
    x = normal(rng, 1, 2, *some(rng, 4, 9, 2))
    roi = fixed([0, 0, *rng.uniform(-0.3, 0.4, 2), 1, 1, *rng.uniform(0.6, 1.3, 2)], np.float32)
    sizes = fixed([1, 2, *(pick(rng, 1, 3, 11) for _ in range(2))])
    mode = pick(rng, "nearest", "linear", "cubic")
    return Case(
        "Resize",
        x,
        roi,
        None,
        sizes,
        mode=mode,
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=7.0,
    )


def resize_in_old_opsets(rng):
    op, opset, least = pick(rng, ("Upsample", 9, 1), ("Resize", 10, 0.5))
    scales = fixed([1, 1, *(pick(rng, least, least * 1.3, 2, 3) for _ in range(2))], np.float32)
    return Case(
        op, normal(rng, 1, 2, *some(rng, 3, 9, 2)), scales, opset=opset, mode=pick(rng, "nearest", "linear")
    )


def pixel_shuffles(rng):
    block = one(rng, 2, 3)
    x = normal(rng, 2, 2 * block * block, block * 2, block * 3)
    return pick(
        rng,
        Case("DepthToSpace", x, blocksize=block, mode=pick(rng, "DCR", "CRD")),
        Case("SpaceToDepth", x, blocksize=block),
    )


def col2im(rng):
    size, kernel, dilation, pad, stride = (
        some(rng, low, high, 2) for low, high in ((5, 8), (1, 3), (1, 2), (0, 2), (1, 3))
    )
    columns = F.unfold(torch.from_numpy(normal(rng, 2, 2, *size)), kernel, dilation, pad, stride)
    y = F.fold(columns, size, kernel, dilation, pad, stride)
    return Case(
        "Col2Im",
        columns,
        fixed(size),
        fixed(kernel),
        expected=y,
        dilations=dilation,
        pads=pad * 2,
        strides=stride,
    )


def image_norms(rng):
    x = normal(rng, 2, 6, *some(rng, 2, 5, one(rng, 1, 3))) + pick(rng, 0, 20)
    scale, bias, mean, variance = (Fixed(np.abs(normal(rng, 6)) + 0.1) for _ in range(4))
    groups = pick(rng, 1, 2, 6)
    grouped = F.group_norm(
        *(torch.from_numpy(x).double(), groups),
        *(torch.from_numpy(v.array).double() for v in (scale, bias)),
        0.01,
    )
    return pick(
        rng,
        Case("BatchNormalization", x, scale, bias, mean, variance, epsilon=0.01, opset=pick(rng, 9, 15)),
        Case("InstanceNormalization", x, scale, bias, epsilon=0.01),
        Case("GroupNormalization", x, scale, bias, num_groups=groups, epsilon=0.01, expected=grouped.float()),
        Case("LRN", normal(rng, 2, 6, 3, 3), size=pick(rng, 3, 5), alpha=0.3, beta=0.6, bias=2.0),
    )


def affine_grid(rng):
    rank = one(rng, 2, 3)
    return Case(
        "AffineGrid",
        normal(rng, 2, rank, rank + 1),
        fixed([2, 3, *some(rng, 2, 5, rank)]),
        align_corners=flag(rng),
    )
