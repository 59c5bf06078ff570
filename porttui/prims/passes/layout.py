"""Move transposes towards the outputs until they meet and cancel, so images stay channels last."""

from collections.abc import Sequence

from ..movement import reshape, transpose
from ..tensor import Tensor, constant
from .rewriting import rebuilt, rewrite

Order = tuple[int, ...]
# Fewer channels than this do not fill a vector, so such an image is faster to work on plane by plane.
_FEWEST_CHANNELS = 8
# The primitives that a transpose can pass, and how many of their inputs it applies to. None is all.
_MOVED_INPUTS: dict[str, int | None] = {
    **dict.fromkeys(("cast", "slice", "pad", "gather", "reduce", "broadcast", "quantize"), 1),
    **dict.fromkeys(("elementwise", "concat", "dequantize")),
    "add_codes": 2,
}


def sink_transposes(outputs: Sequence[Tensor]) -> list[Tensor]:
    return rewrite(outputs, _sink)


def _transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    if x.op == "transpose":
        x, order = x.inputs[0], [x.params["order"][axis] for axis in order]
    return transpose(x, order)


def _sink(t: Tensor, uses: object) -> Tensor | None:
    source = t.inputs[0]
    if t.size == 0 and t.op != "result":
        return reshape(constant([], t.dtype), t.shape)
    if t.op == "transpose":
        return _transposed(source, t.params["order"]) if source.op == "transpose" else None
    if t.op == "reshape":
        if source.op == "reshape":
            return reshape(source.inputs[0], t.shape)
        return _reshape_first(source, t.shape) if source.op == "transpose" else None
    if t.op not in _MOVED_INPUTS:
        return None
    moved = t.inputs[: _MOVED_INPUTS[t.op]]
    if (order := _shared_order(t, moved)) is None:
        return None
    back = [order.index(axis) for axis in range(t.rank)]
    params = dict(t.params)
    for name in params.keys() & {"starts", "steps", "pads"}:
        params[name] = tuple(params[name][axis] for axis in back)
    if "axis" in params:
        params["axis"] = order[params["axis"]]
    if "axes" in params:
        params["axes"] = tuple(sorted(order[axis] for axis in params["axes"]))
    inputs = [*(_transposed(x, back) for x in moved), *t.inputs[len(moved) :]]
    return transpose(rebuilt(t, inputs, [t.shape[axis] for axis in back], **params), order)


def _shared_order(t: Tensor, operands: Sequence[Tensor]) -> Order | None:
    """The transpose to take out of the operands, if doing so adds no work."""
    live = [x for x in operands if not x.is_constant]
    if t.op == "elementwise":  # A broadcast operand is small, and cheap to turn.
        largest = max(x.size for x in live)
        live = [x for x in live if x.size == largest]
    orders: set[Order | None] = {x.params["order"] if x.op == "transpose" else None for x in live}
    channels_first = (0, t.rank - 1, *range(1, t.rank - 1))
    # Where an image meets one that is channels last, a convolution usually follows.
    if t.rank >= 4 and channels_first in orders:
        images = [x for x in live if x.op == "transpose" and x.params["order"] == channels_first]
        is_thin = all(x.shape[1] < _FEWEST_CHANNELS <= x.shape[-1] for x in images)
        # A bias or an activation still moves, to join the convolution before it.
        return None if is_thin and (t.op != "elementwise" or len(live) > 1) else channels_first
    return orders.pop() if len(orders) == 1 else None


def _reshape_first(source: Tensor, shape: Sequence[int]) -> Tensor | None:
    """Swap a transpose and the reshape after it, where that merges only axes that were neighbours."""
    base, order = source.inputs[0], source.params["order"]
    real = [axis for axis in range(base.rank) if base.shape[axis] != 1]
    old = iter([real.index(axis) for axis in order if axis in real])
    places: list[tuple[int, int]] = []  # For each new axis, where it sits in the base.
    left, start, last = 1, -1, -1
    for index, size in enumerate(shape):
        while left % size:
            axis = next(old)
            if left > 1 and axis != last + 1:
                return None
            start, last, left = (start if left > 1 else axis), axis, left * base.shape[real[axis]]
        left //= size
        places.append((start, index))
    inner = [index for _, index in sorted(places)]
    inner_tensor = reshape(
        base.inputs[0] if base.op == "reshape" else base, [shape[index] for index in inner]
    )
    return transpose(inner_tensor, [inner.index(index) for index in range(len(shape))])
