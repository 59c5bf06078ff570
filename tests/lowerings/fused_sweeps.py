"""Random cases of what onnxruntime's optimiser writes. Each public function draws one case."""

import numpy as np
import torch
import torch.nn.functional as F
from lowerings.cases import Case, Fixed, contrib, fixed
from lowerings.draw import flag, maybe, normal, one, pick, some


def gelus(rng):
    x, bias, w = normal(rng, 2, 3, 6), normal(rng, 6), normal(rng, 6, 6)
    state, gate = torch.from_numpy(x + bias).chunk(2, -1)
    return pick(
        rng,
        contrib("Gelu", x),
        contrib("BiasGelu", x, Fixed(bias)),
        contrib("FastGelu", x, maybe(rng, bias)),
        contrib("QuickGelu", x, alpha=pick(rng, None, 1.0, 0.4)),
        # onnxruntime has these for GPUs only.
        contrib("BiasSplitGelu", x, bias, expected=state * F.gelu(gate)),
        contrib("BiasAdd", x, bias, 2 * x, expected=3 * x + bias),
        contrib("GemmFastGelu", x, w, bias, expected=F.gelu(torch.tensor(x @ w + bias), approximate="tanh")),
    )


def fused_conv(rng):
    group, size = one(rng, 1, 2), one(rng, 1, 3)
    x, w = normal(rng, 2, 2 * group, 6, 5), normal(rng, 4, 2, size, size)
    window = {"group": group, "pads": some(rng, 0, 1, 4), "strides": some(rng, 1, 2, 2)}
    [plain] = Case("Conv", x, w, **window).expected()
    if rng.random() < 0.2:
        x, w, y = (np.moveaxis(a, 1, -1) for a in (x, w, plain))
        return contrib("NhwcConv", x, w, expected=y, **window)
    activations = {"Relu": None, "Tanh": None, "Sigmoid": None, "LeakyRelu": [0.3], "Clip": [-1.0, 2.0]}
    name, numbers = pick(rng, *activations.items(), ("HardSigmoid", [0.3, 0.4]), (None, None))
    extras = maybe(rng, Fixed(normal(rng, 4))), maybe(rng, normal(rng, *plain.shape))
    return contrib("FusedConv", x, Fixed(w), *extras, activation=name, activation_params=numbers, **window)


def fused_products(rng):
    turns = {"transA": flag(rng), "transB": flag(rng), "alpha": pick(rng, 1.0, 0.3)}
    if flag(rng):
        a, b = normal(rng, 3, 3, 3, 3), normal(rng, 3, 3, 3, 3)
        return contrib("FusedMatMul", a, b, transBatchA=flag(rng), transBatchB=flag(rng), **turns)
    name = pick(rng, "Relu", "Tanh", "Softplus", "LeakyRelu", "Elu", "HardSigmoid")
    numbers = {"activation_alpha": 0.3} if name in ("LeakyRelu", "Elu", "HardSigmoid") else {}
    numbers |= {"activation_beta": 0.6} if name == "HardSigmoid" else {}
    operands = normal(rng, 4, 4), Fixed(normal(rng, 4, 4)), maybe(rng, normal(rng, 4))
    return contrib("FusedGemm", *operands, activation=name, beta=0.5, **turns, **numbers)


def skip_norms(rng):
    x, skip = normal(rng, 2, 3, 8), normal(rng, *pick(rng, (2, 3, 8), (1, 3, 8), (3, 8)))
    scale, shift, bias = Fixed(normal(rng, 8)), maybe(rng, normal(rng, 8)), maybe(rng, normal(rng, 8))
    settings = {"epsilon": pick(rng, None, 0.1), "outputs": pick(rng, 1, [0, 3])}
    return pick(
        rng,
        contrib("SkipLayerNormalization", x, skip, scale, shift, bias, **settings),
        contrib("SkipSimplifiedLayerNormalization", x, skip, scale, bias, **settings),
        Case("SimplifiedLayerNormalization", x, scale, axis=-1, epsilon=0.1, outputs=one(rng, 1, 2)),
    )


def group_norms(rng):
    x, skip, (scale, shift, bias) = normal(rng, 2, 6, 3, 4), normal(rng, 2, 6), normal(rng, 3, 6)
    settings = {"activation": flag(rng), "groups": pick(rng, 1, 2, 3), "channels_last": flag(rng)}

    def laid(image):
        return np.moveaxis(image, 1, -1) if settings["channels_last"] else image

    def normed(image):
        y = F.group_norm(torch.tensor(image), settings["groups"], torch.tensor(scale), torch.tensor(shift))
        return laid((F.silu(y) if settings["activation"] else y).numpy())

    if flag(rng):
        return contrib("GroupNorm", laid(x), scale, shift, expected=normed(x), **settings)
    total = x + (skip + bias)[..., None, None]
    skip = pick(rng, skip, laid(np.broadcast_to(skip[..., None, None], x.shape)))
    expected = [normed(total), laid(total)]
    return contrib(
        "SkipGroupNorm", laid(x), scale, shift, skip, bias, outputs=2, expected=expected, **settings
    )


def _lengths_as_mask(rng, batch, keys):
    return (np.arange(keys) < rng.integers(1, keys + 1, (batch, 1))).astype(np.int32)


def embed_norm(rng):
    ids, places, segments = (rng.integers(0, n, (2, 5), np.int32) for n in (9, 7, 2))
    words, table, kinds, scale, shift = (Fixed(normal(rng, *n, 8)) for n in ([9], [7], [2], [], []))
    segments, kinds = pick(rng, (segments, kinds), (None, None))
    extras = maybe(rng, _lengths_as_mask(rng, 2, 5)), pick(rng, None, places, places[:1])
    operands = ids, segments, words, table, kinds, scale, shift
    return contrib("EmbedLayerNormalization", *operands, *extras, outputs=one(rng, 2, 3))


def _masking(rng, batch, heads, queries, keys):
    """A mask in any layout, a bias, and the attributes that go with them."""
    whole = (rng.random((batch, queries, keys)) < 0.7).astype(np.int32)
    whole[..., 0] = 1
    mask = pick(
        rng, None, rng.integers(1, keys + 1, batch, np.int32), _lengths_as_mask(rng, batch, keys), whole
    )
    bias = maybe(rng, normal(rng, pick(rng, 1, batch), pick(rng, 1, heads), queries, keys))
    settings = {"scale": pick(rng, None, 0.3), "mask_filter_value": pick(rng, None, -500.0)}
    return mask, bias, {"num_heads": heads, "unidirectional": flag(rng), **settings}


def projecting_attention(rng):
    batch, heads, queries, held = one(rng, 1, 3), one(rng, 1, 3), one(rng, 1, 4), pick(rng, 0, 2)
    sizes = [4 * heads, 4 * heads, heads * (4 if held else pick(rng, 4, 6))]
    mask, bias, settings = _masking(rng, batch, heads, queries, queries + held)
    if rng.random() < 0.2 and not settings["unidirectional"]:
        mask = np.int32([queries + held] * batch + some(rng, 0, queries + held - 1, batch))
    weights = Fixed(normal(rng, 5, sum(sizes))), Fixed(normal(rng, sum(sizes)))
    past, bias = (normal(rng, 2, batch, heads, held, 4), None) if held else (None, bias)
    settings |= {"qkv_hidden_sizes": None if len(set(sizes)) == 1 else sizes, "outputs": 2 if held else 1}
    return contrib("Attention", normal(rng, batch, queries, 5), *weights, mask, past, bias, **settings)


def multi_head_attention(rng):
    batch, heads, queries, held = one(rng, 1, 3), one(rng, 1, 3), one(rng, 1, 4), pick(rng, 0, 0, 2)
    q, k, v = normal(rng, 3, batch, queries, heads * 4)
    layout = pick(rng, "plain", "plain", "cross", "cached", "packed")
    if layout == "packed":  # onnxruntime reads these only on GPUs.
        expected = contrib("MultiHeadAttention", q, k, v, num_heads=heads).expected()
        packed = np.stack([x.reshape(batch, queries, heads, 4) for x in (q, k, v)], 3)
        operands = pick(rng, [packed], [q, packed[:, :, :, 1:]])
        return contrib("MultiHeadAttention", *operands, num_heads=heads, expected=expected)
    mask, bias, settings = _masking(rng, batch, heads, queries, queries + held if layout == "plain" else 5)
    shifts, past = maybe(rng, normal(rng, 3 * heads * 4)), []
    if layout != "plain":
        k, v = normal(rng, 2, batch, *((5, heads * 4) if layout == "cross" else (heads, 5, 4)))
        settings["unidirectional"] = 0
    elif held:
        past, settings["outputs"] = normal(rng, 2, batch, heads, held, 4), 3
    return contrib("MultiHeadAttention", q, k, v, shifts, mask, bias, *past, **settings)


def group_query_attention(rng):
    shared, queries, held = one(rng, 1, 2), pick(rng, 1, 3), pick(rng, 0, 4)
    heads, batch = shared * one(rng, 1, 3), 1 if held and queries > 1 else 2
    total = held + queries
    lengths = np.int32([total, one(rng, 1, total)][:batch])
    q, k, v = (normal(rng, batch, queries, 16 * n) for n in (heads, shared, shared))
    operands = pick(rng, [q, k, v], [np.concatenate([q, k, v], -1), None, None])
    past = normal(rng, 2, batch, shared, pick(rng, held, total + 2), 16)
    angles = normal(rng, 12, 8)
    tables = pick(rng, [None, None], [Fixed(np.cos(angles)), Fixed(np.sin(angles))])
    bias, sinks = maybe(rng, normal(rng, batch, 1, queries, total)), pick(rng, None, None, normal(rng, heads))
    return contrib(
        "GroupQueryAttention",
        *(*operands, *past, lengths - 1, fixed(total, np.int32), *tables, None, bias, sinks),
        num_heads=heads,
        kv_num_heads=shared,
        do_rotary=int(tables[0] is not None),
        rotary_interleaved=flag(rng),
        # What a window gives for the rows that pad a prompt is not specified.
        local_window_size=pick(rng, None, None, 2) if min(lengths) >= queries else None,
        scale=pick(rng, None, 0.2),
        softcap=pick(rng, None, None, 1.5),
        smooth_softmax=pick(rng, None, None, 1),
        outputs=3,
    )


def cached_rotary_embedding(rng):
    width, angles = pick(rng, 8, 4), normal(rng, 9, 4)
    x = normal(rng, *pick(rng, (2, 3, 16), (2, 2, 3, 8)))
    places = pick(rng, np.int64([one(rng, 0, 5)]), rng.integers(0, 9, (2, 3)))
    tables = (Fixed(f(angles[:, : width // 2])) for f in (np.cos, np.sin))
    partly = {"num_heads": 2, "rotary_embedding_dim": width} if width == 4 else {}
    return contrib("RotaryEmbedding", x, places, *tables, interleaved=flag(rng), **partly)
