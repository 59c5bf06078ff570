"""Random cases of the quantised ops. Each public function draws one case.

Signed weights have 7 bits where onnxruntime is the reference, as its AVX2 kernels saturate with 8.
"""

import ml_dtypes
import numpy as np
from lowerings.cases import Case, Fixed, contrib
from lowerings.draw import flag, maybe, normal, one, pick, some


def _codes(rng, dtype, *shape, bits=8):
    low = 0 if dtype == np.uint8 else -(2 ** (bits - 1))
    return np.asarray(rng.integers(low, low + 2 ** (8 if dtype == np.uint8 else bits), shape), dtype)


def _scale(rng, *shape, near=0.05):
    return Fixed(np.asarray(rng.uniform(near / 2, near * 2, shape), np.float32))


def _coded(rng, dtype, *shape):
    """An input, its scale and its zero point."""
    return _codes(rng, dtype, *shape), _scale(rng), Fixed(_codes(rng, dtype))


def _weights(rng, dtype, channels, *shape):
    scales = _scale(rng, *pick(rng, [], [channels]), near=0.002)
    zeros = np.full(scales.array.shape, _codes(rng, dtype, bits=4) * flag(rng), dtype)
    return Fixed(_codes(rng, dtype, *shape, bits=7)), scales, Fixed(zeros)


def _dtypes(rng):
    """Of activations and of weights."""
    return pick(rng, (np.uint8, np.int8), (np.uint8, np.int8), (np.uint8, np.uint8), (np.int8, np.int8))


def rounding(rng):
    dtype, x = pick(rng, np.uint8, np.int8), normal(rng, 2, 3, one(rng, 1, 40)) * 9
    scales, zeros = _scale(rng, 3, near=0.1), _codes(rng, dtype, 3)
    return pick(
        rng,
        Case("QuantizeLinear", x, scales, zeros, axis=1),
        Case("QuantizeLinear", np.round(x), np.float32(2), zeros[0]),  # Half of them are ties.
        contrib("QuantizeLinear", x, _scale(rng), zeros[0]),
        Case("DequantizeLinear", _codes(rng, dtype, *x.shape), scales, zeros, axis=-2),
        Case("DynamicQuantizeLinear", pick(rng, x, abs(x), -abs(x), 0 * x, normal(rng, 40_001)), outputs=3),
    )


def integer_matmul(rng):
    rows, depth, columns = pick(rng, 1, 5, 20, 130), pick(rng, 1, 7, 33, 300), pick(rng, 1, 16, 70)
    left, right = pick(rng, ([], []), ([2], []), ([2, 1], [3]), ([], [2]))
    given, stored = _dtypes(rng)
    a, b = _codes(rng, given, *left, rows, depth), _codes(rng, stored, *right, depth, columns)
    b = pick(rng, b, b // 2, b | 0x40)  # Weights of 7 bits are packed in another way.
    a_zero, b_zero = (
        _codes(rng, given, *pick(rng, [], [rows])),
        _codes(rng, stored, *pick(rng, [], [columns])),
    )
    exact = (a.astype(np.int32) - a_zero.reshape(-1, 1)) @ (b.astype(np.int32) - b_zero)
    return Case("MatMulInteger", a, pick(rng, b, Fixed(b)), a_zero, b_zero, expected=exact)


def quantized_products(rng):
    (given, stored), (rows, depth, columns) = _dtypes(rng), some(rng, 1, 20, 3)
    a, (b, *b_rest) = _coded(rng, given, rows, depth), _weights(rng, stored, columns, depth, columns)
    result, turned = _coded(rng, given)[1:], flag(rng)
    if flag(rng):
        return Case("QLinearMatMul", *a, b, *b_rest, *result, opset=19)
    bias = maybe(rng, Fixed(rng.integers(-999, 999, pick(rng, [columns], [rows, columns]), np.int32)))
    operands = *a, Fixed(b.array.T) if turned else b, *b_rest, bias, *pick(rng, result, [])
    return contrib("QGemm", *operands, transB=turned, alpha=pick(rng, 1.0, 0.7))


def quantized_conv(rng):
    (given, stored), rank = _dtypes(rng), pick(rng, 1, 2, 2, 3)
    group, channels, filters = pick(rng, (1, 3, 20), (1, 17, 40), (2, 3, 5), (6, 1, 1), (1, 32, 64))
    x = _coded(rng, given, one(rng, 1, 2), group * channels, *some(rng, 5, 9, rank))
    w = _weights(rng, stored, group * filters, group * filters, channels, *some(rng, 1, 3, rank))
    window = {name: some(rng, 1, 2, rank) for name in ("strides", "dilations")}
    window |= {"group": group, "pads": some(rng, 0, 2, 2 * rank)}
    if given == np.uint8 and flag(rng):
        return Case("ConvInteger", x[0], w[0], x[2], Fixed(w[2].array.flat[0]), **window)
    rest = *_coded(rng, given)[1:], maybe(rng, Fixed(rng.integers(-999, 999, group * filters, np.int32)))
    if flag(rng):
        return Case("QLinearConv", *x, *w, *rest, **window)
    return contrib("QLinearConv", np.moveaxis(x[0], 1, -1), *x[1:], *w, *rest, channels_last=1, **window)


def quantized_arithmetic(rng):
    dtype = pick(rng, np.uint8, np.int8)
    a, b = _coded(rng, dtype, 3, 7, 50), _coded(rng, dtype, *pick(rng, (3, 7, 50), (50,), (7, 1), ()))
    zero = Fixed(_codes(rng, dtype))
    return pick(
        rng,
        contrib("QLinearAdd", *a, *b, _scale(rng), zero),
        contrib("QLinearMul", *a, *b, _scale(rng, near=0.2), zero),
        contrib("QLinearWhere", rng.random((7, 50)) < 0.5, *a, *b, _scale(rng), zero),
        contrib("QLinearConcat", _scale(rng), zero, *a, *_coded(rng, dtype, 3, 2, 50), axis=1),
    )


def quantized_activations(rng):
    dtype = pick(rng, np.uint8, np.int8)
    x, probability = (
        _coded(rng, dtype, 2, 5, 9),
        (Fixed(np.float32(1 / 256)), Fixed(dtype(np.iinfo(dtype).min))),
    )
    return pick(
        rng,
        contrib("QLinearSigmoid", *x, *probability),
        contrib("QLinearLeakyRelu", *x, *_coded(rng, dtype)[1:], alpha=0.2),
        contrib(
            "QLinearSoftmax", *x, *probability, axis=one(rng, -2, 2), settings={"opset": pick(rng, 11, 13)}
        ),
    )


def quantized_pools(rng):
    dtype, last = pick(rng, np.uint8, np.int8), flag(rng)
    x = _coded(rng, dtype, 2, 6, 6, 6)
    result = _scale(rng), Fixed(_codes(rng, dtype))
    window = {
        "kernel_shape": pick(rng, [2, 3], [6, 6]),
        "strides": some(rng, 1, 2, 2),
        "pads": [flag(rng)] * 4,
    }
    return pick(
        rng,
        contrib("QLinearGlobalAveragePool", *x, *pick(rng, result, x[1:]), channels_last=last),
        contrib("QLinearAveragePool", *x, *result, channels_last=last, count_include_pad=flag(rng), **window),
        contrib("NhwcMaxPool", x[0], **window),
    )


def dynamic_products(rng):
    b, b_scale, b_zero = _weights(rng, pick(rng, np.uint8, np.int8), 12, 9, 12)
    (a, a_scale, a_zero), bias = _coded(rng, np.uint8, 2, 3, 9), Fixed(normal(rng, 12))
    mask = maybe(rng, np.int32([3, 2]))
    return pick(
        rng,
        contrib("DynamicQuantizeMatMul", normal(rng, 2, 3, 9), b, b_scale, b_zero, maybe(rng, bias)),
        contrib("MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, maybe(rng, bias)),
        contrib("QAttention", a, b, bias, a_scale, b_scale, mask, a_zero, b_zero, num_heads=2),
    )


def dynamic_lstm(rng):
    direction, dtype = pick(rng, "forward", "reverse", "bidirectional"), pick(rng, np.uint8, np.int8)
    sides, batch = 1 + (direction == "bidirectional"), one(rng, 1, 2)
    w, r = (Fixed(_codes(rng, dtype, sides, depth, 16, bits=7)) for depth in (5, 4))
    shape = pick(rng, [sides], [sides, 16])
    zeros = Fixed(np.full(shape, 128 * (dtype == np.uint8), dtype))
    state = pick(rng, [None, None], normal(rng, 2, sides, batch, 4))
    operands = normal(rng, 3, batch, 5), w, r, maybe(rng, normal(rng, sides, 32)), None, *state, None
    scales = _scale(rng, *shape, near=0.005), zeros, _scale(rng, *shape, near=0.005), zeros
    return contrib("DynamicQuantizeLSTM", *operands, *scales, hidden_size=4, direction=direction, outputs=3)


def quantized_embed_norm(rng):
    ids, segments = (rng.integers(0, n, (2, 5), np.int32) for n in (9, 2))
    tables, scales, zeros = zip(*(_coded(rng, np.uint8, *n, 8) for n in ([9], [7], [2], [], [])), strict=True)
    operands = ids, segments, *map(Fixed, tables), np.ones((2, 5), np.int32), *scales, *zeros
    return contrib("QEmbedLayerNormalization", *operands, outputs=2)


def matmul_nbits(rng):
    bits, size, depth, columns = (
        pick(rng, 2, 4, 4, 8),
        pick(rng, 16, 32),
        pick(rng, 32, 64, 70),
        one(rng, 1, 9),
    )
    blocks = -(-depth // size)
    packed = Fixed(_codes(rng, np.uint8, columns, blocks, size * bits // 8))
    zeros = pick(rng, None, Fixed(_codes(rng, np.uint8, columns, -(-blocks * bits // 8))))
    order = None
    if bits == 4 and rng.random() < 0.4:
        zeros = maybe(rng, Fixed(normal(rng, columns, blocks) + 8))
        order = maybe(rng, Fixed(rng.integers(0, blocks, depth, np.int32)))
    operands = packed, _scale(rng, columns, blocks), zeros, order, maybe(rng, Fixed(normal(rng, columns)))
    settings = {
        "K": depth,
        "N": columns,
        "bits": bits,
        "block_size": size,
        "accuracy_level": pick(rng, 0, 1, 4),
    }
    return contrib("MatMulNBits", normal(rng, *pick(rng, [1], [2, 5]), depth), *operands, **settings)


def gather_blocks(rng):
    dtype = pick(rng, np.uint8, ml_dtypes.int4, ml_dtypes.uint4)
    bits = pick(rng, 2, 4, 8) if dtype == np.uint8 else 4
    widths = (64 * bits // 8, 4 * bits // 8) if dtype == np.uint8 else (64, 4)
    table, zeros = (Fixed(_codes(rng, np.uint8, 7, width).astype(dtype)) for width in widths)
    operands = table, rng.integers(-7, 7, (2, 3)), _scale(rng, 7, 4), maybe(rng, zeros)
    return contrib("GatherBlockQuantized", *operands, bits=bits, block_size=16)
