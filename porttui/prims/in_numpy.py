"""What each primitive means, in numpy. This folds weights, and is what the MAX side is tested against."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..lifetimes import freed_after
from .elementwise import FUNCTIONS
from .integers import COMPOSED
from .seeds import current_seed
from .tensor import Array, Declined, Tensor, constant, in_order


def evaluate(outputs: Sequence[Tensor], given: Mapping[Tensor, Array] | None = None) -> list[Array]:
    values = dict(given or {})
    order = [t for t in in_order(outputs, lambda t: t not in values) if t not in values]
    with np.errstate(all="ignore"):
        for t, freed in zip(order, freed_after((t.inputs for t in order), kept=outputs), strict=True):
            if t.op not in _MEANINGS:
                raise Declined(f"{t.op} cannot be computed in numpy")
            values[t] = np.asarray(_MEANINGS[t.op](t, *(values[x] for x in t.inputs)), t.dtype)
            for x in freed:
                del values[x]
    return [values[t] for t in outputs]


def _slice(t: Tensor, x: Array) -> Array:
    axes = zip(t.params["starts"], t.params["steps"], t.shape, strict=True)
    return x[tuple(slice(start, start + step * size, step) for start, step, size in axes)]


def _scatter(t: Tensor, x: Array, indices: Array, updates: Array) -> Array:
    result = x.copy()
    if t.params["reduction"] == "none":
        result[indices] = updates
    else:
        combine: dict[str, Any] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        combine[t.params["reduction"]].at(result, indices, updates)
    return result


def _reduce(t: Tensor, x: Array) -> Any:
    kind, axes = t.params["kind"], t.params["axes"]
    return getattr(np, kind)(x, axis=axes[0] if kind.startswith("arg") else axes, keepdims=True)


def _softmax(t: Tensor, x: Array) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(-1, keepdims=True)


def _argsort(t: Tensor, x: Array) -> Any:
    if not t.params["descending"]:
        return np.argsort(x, kind="stable")
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]


def _layer_norm(t: Tensor, x: Array, scale: Array, bias: Array) -> Any:
    spread = np.sqrt(x.var(-1, keepdims=True) + t.params["epsilon"])
    return (x - x.mean(-1, keepdims=True)) / spread * scale + bias


def _taps(t: Tensor, x: Array, kernel: Sequence[int], fill: Any) -> Iterator[tuple[Any, Array]]:
    """For each place in the window, the input element that every output sees there."""
    x = np.pad(x, [(0, 0), *t.params["pads"], (0, 0)], constant_values=fill)
    for tap in itertools.product(*map(range, kernel)):
        axes = zip(tap, t.params["dilations"], t.params["strides"], t.shape[1:-1], strict=True)
        yield tap, x[:, *(slice(k * d, k * d + s * (n - 1) + 1, s) for k, d, s, n in axes)]


def _conv(t: Tensor, x: Array, filters: Array) -> Array:
    groups, depth = t.params["groups"], filters.shape[-1]
    total = np.zeros((groups, t.size // t.shape[-1], t.shape[-1] // groups), t.dtype)
    for tap, seen in _taps(t, x, filters.shape[1:-1], 0):
        weights = filters[:, *tap].reshape(groups, -1, depth).transpose(0, 2, 1)
        total += seen.reshape(-1, groups, depth).transpose(1, 0, 2) @ weights
    return total.transpose(1, 0, 2).reshape(t.shape)


def _pool(t: Tensor, x: Array) -> Any:
    if t.params["kind"] == "sum":
        return sum(seen for _, seen in _taps(t, x, t.params["kernel"], 0))
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return np.max([seen for _, seen in _taps(t, x, t.params["kernel"], lowest)], axis=0)


def _composed(t: Tensor, *inputs: Array) -> Array:
    return evaluate([COMPOSED[t.op](t, *map(constant, inputs))])[0]


_MEANINGS: dict[str, Callable[..., Any]] = {
    "constant": lambda t: t.data(),
    "seed": lambda t: current_seed(),
    "cast": lambda t, x: x.astype(t.dtype),
    "elementwise": lambda t, *operands: FUNCTIONS[t.params["function"]].in_numpy(*operands),
    "reshape": lambda t, x: x.reshape(t.shape),
    "transpose": lambda t, x: x.transpose(t.params["order"]),
    "broadcast": lambda t, x: np.broadcast_to(x, t.shape),
    "slice": _slice,
    "concat": lambda t, *parts: np.concatenate(parts, t.params["axis"]),
    "pad": lambda t, x, fill: np.pad(x, t.params["pads"], constant_values=fill),
    "gather": lambda t, x, indices: np.take(x, indices, t.params["axis"]),
    "scatter": _scatter,
    "reduce": _reduce,
    "cumsum": lambda t, x: np.cumsum(x, -1),
    "softmax": _softmax,
    "argsort": _argsort,
    "layer_norm": _layer_norm,
    "matmul": lambda t, a, b: a @ b,
    "conv": _conv,
    "pool": _pool,
    **dict.fromkeys(COMPOSED, _composed),
}
