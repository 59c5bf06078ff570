"""Seeded traces that cover every primitive, with awkward values and sizes."""

import numpy as np

from porttui import prims as px
from porttui.prims.elementwise import FUNCTIONS

SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    1.5,
    2.5,
    -2.5,
    1e-8,
    20.0,
    -20.0,
    100.0,
    -100.0,
    np.inf,
    -np.inf,
    np.nan,
]


class Trace:
    """Collects named results, and the arrays that their inputs stand for."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.given = {}
        self.results = {}

    def input(self, array):
        tensor = px.placeholder(array.dtype, array.shape)
        self.given[tensor] = array
        return tensor

    def random(self, *shape):
        return self.input(self.rng.standard_normal(shape).astype(np.float32))

    def weight(self, *shape):
        return px.constant(self.rng.standard_normal(shape), np.float32)

    def pick(self, low, high, count=None):
        return self.rng.integers(low, high + 1, count).tolist()


def elementwise(t):
    floats = np.concatenate([SPECIAL, t.rng.standard_normal(21) * 3]).astype(np.float32)
    ints = np.array([0, 1, -1, 2, -2, 7, -9, 3, 2**53 + 1, -(2**62)])
    for name, function in FUNCTIONS.items():
        values = (
            floats if "f" in function.kinds else ints if "i" in function.kinds else np.array([True, False])
        )
        unary = {
            "abs",
            "neg",
            "exp",
            "log",
            "log1p",
            "sqrt",
            "sin",
            "cos",
            "atan",
            "tanh",
            "erf",
            "floor",
            "ceil",
        }
        unary |= {"round", "sigmoid", "relu", "gelu", "gelu_tanh", "silu", "is_nan", "is_inf", "not"}
        right = np.array([0, 1, 5, 63]) if name.startswith("shift") else values
        if name == "where":
            t.results[name] = px.where(t.input(floats) > 0, t.input(floats), 3)
        elif name in unary:
            t.results[name] = px.apply(name, t.input(values))
        else:
            t.results[name] = px.apply(name, t.input(values[:, None]), t.input(right))
    t.results["float64"] = px.apply("gelu", t.input(floats.astype(np.float64)))
    t.results["int fmod"] = px.apply("fmod", t.input(ints[:, None]), t.input(ints))
    t.results["int32 wraps"] = t.input(np.array([2**31 - 1], np.int32)) + 1
    t.results["truncates"] = px.cast(t.input(np.array([-1.7, 1.7, 0.2], np.float32)), np.int64)
    t.results["half"] = t.input(floats.astype(np.float16)) * 2
    t.results["truth"] = px.cast(t.input(floats), bool)


def movement(t, count=6):
    for i in range(count):
        x = t.random(*t.pick(1, 5, 4))
        y = px.transpose(x, t.rng.permutation(4))[:: t.pick(1, 2), t.pick(-1, 0) :, ::-1]
        y = px.pad(px.concat([y, y * 2, y], t.pick(0, 3)), [tuple(t.pick(0, 2, 2)) for _ in range(4)], 1.5)
        t.results[f"moved {i}"] = px.reshape(px.gather(y, t.input(np.array([[-1, 0]])), t.pick(0, 3)), [-1])
    t.results["broadcast"] = px.broadcast(t.random(3, 1, 1), (2, 3, 4, 19))
    t.results["empty"] = t.random(3, 4)[:, 2:2] + 1
    t.results["scalar"] = t.random() + t.random(3)[1]
    t.results["bools"] = px.transpose(t.random(3, 5) > 0, (1, 0))
    for reduction in ("none", "add", "max"):
        indices = t.input(np.array([1, -1, 1, 0]))
        t.results[f"scatter {reduction}"] = px.scatter(t.random(5, 3), indices, t.random(4, 3), reduction)


def reductions(t):
    ties = t.rng.integers(0, 3, (4, 9, 3)).astype(np.float32)
    ties[0, 4, 1], ties[1], ties[2] = np.nan, -np.inf, np.inf
    for kind in ("sum", "max", "min", "argmax", "argmin"):
        t.results[kind] = px.reduce(kind, t.input(ties), [1])
    t.results["two runs of axes"] = px.reduce("sum", t.random(3, 4, 5, 6), [0, 2, 3], keepdims=False)
    t.results["long sum"] = px.reduce("sum", t.input(np.full((1, 1000003), 0.1, np.float32)), [1])
    t.results["cumsum"] = px.cumsum(t.random(3, 17, 2), 1)
    t.results["softmax"] = px.softmax(t.random(3, 17, 2) * 30, 1)
    t.results["layer_norm"] = px.layer_norm(t.random(5, 37), t.weight(37), t.weight(37), 1e-5)
    t.results["long layer_norm"] = px.layer_norm(t.random(4, 5000) + 3, t.weight(5000), t.weight(5000), 0.1)
    for descending in (False, True):
        t.results[f"argsort {descending}"] = px.argsort(t.input(ties), 1, descending)


def _window(t, rank):
    return (
        t.pick(1, 3, rank),
        t.pick(1, 2, rank),
        [tuple(t.pick(0, 2, 2)) for _ in range(rank)],
        t.pick(1, 2, rank),
    )


def epilogue(t, y, axis):
    def channels():
        return px.reshape(t.weight(y.shape[axis]), [-1] + [1] * (y.rank - 1 - axis % y.rank))

    steps = [lambda y: y * channels(), lambda y: channels() + y, lambda y: y - channels(), lambda y: y / 3]
    steps += [lambda y: y + t.random(*y.shape), lambda y: px.clip(y, -1, 2), lambda y: px.minimum(y, 1)]
    steps += [lambda y: px.apply("leaky_relu", y, channels()), lambda y: y * px.apply("sigmoid", y)]
    steps += [lambda y, name=name: px.apply(name, y) for name in ("relu", "gelu", "gelu_tanh")]
    for index in t.pick(0, len(steps) - 1, t.pick(0, 3)):
        y = steps[index](y)
    return y


def windows(t, count=60):
    for i in range(count):
        rank, groups = t.pick(1, 3), [1, 1, 3, 21][t.pick(0, 3)]
        kernel, strides, pads, dilations = _window(t, rank)
        depth, filters = (1, 1) if groups == 21 else (t.pick(1, 19), t.pick(1, 70))
        x = t.random(t.pick(1, 2), depth * groups, *t.pick(5, 13, rank))
        weights = (t.weight if i % 4 else t.random)(filters * groups, depth, *kernel)
        t.results[f"conv {i}"] = epilogue(t, px.conv(x, weights, strides, pads, dilations, groups), 1)
        t.results[f"pool {i}"] = px.pool(["max", "sum"][i % 2], x, kernel, strides, pads, dilations)


def products(t, count=30):
    for i in range(count):
        m, k, n = t.pick(1, 150, 3)
        left, right = [((), ()), ((2, 3), ()), ((2, 1), (3,)), ((), (2,))][i % 4]
        t.results[f"matmul {i}"] = epilogue(
            t, t.random(*left, m, k) @ (t.weight if i % 3 else t.random)(*right, k, n), -1
        )
    for i in range(count // 3):
        batch, heads, queries, keys, depth = t.pick(1, 2), t.pick(1, 3), *t.pick(1, 50, 3)
        q, k, v = (
            px.transpose(t.random(batch, n, heads, depth), (0, 2, 1, 3)) for n in (queries, keys, keys)
        )
        bias = [None, t.weight(queries, keys), t.random(batch, 1, 1, keys), t.random(queries, 1)][i % 4]
        t.results[f"attention {i}"] = px.attention(q, k, v, 0.3, bias)
    hidden = np.zeros((5, 7), np.float32)
    hidden[2], hidden[0, 3] = -np.inf, -np.inf
    q, k, v = t.random(2, 5, 4), t.random(2, 7, 4), t.random(2, 7, 3)
    t.results["hidden row"] = px.attention(q, k, v, 1, t.input(hidden))
    weights = px.softmax(q @ px.move_axis(k, 1, 2) + t.input(hidden), -1)
    t.results["guarded row"] = px.where(px.apply("is_nan", weights), 0, weights) @ v


def blends(t):
    for i in range(12):
        x, axis, count = t.random(*t.pick(2, 40, 3)), i % 3, t.pick(2, 70)
        shape, size = [count if a == axis else 1 for a in range(3)], x.shape[axis]
        first, *others = (
            px.gather(x, np.array(t.pick(-size, size - 1, count)), axis) * t.weight(*shape)
            for _ in range(t.pick(1, 4))
        )
        t.results[f"blend {i}"] = sum(others, first)


FAMILIES = (elementwise, movement, blends, reductions, windows, products)
