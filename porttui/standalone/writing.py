"""What model.py is written with, beside the ops."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import prims as px
from ..prims import Tensor
from ..prims.tensor import dtype_named, in_order
from ..variants import VARIANTS
from .files import ROOT

Outputs = Sequence[tuple[str, Sequence[int | None]]]


def const(value: Any, dtype: str) -> Tensor:
    return px.constant(value, dtype_named(dtype))


def spread(x: Tensor, shape: Sequence[int]) -> Tensor:
    """`x` broadcast and flat, as an elementwise kernel takes it."""
    x = px.broadcast(x, shape)
    return px.reshape(x, [x.size])


def kernel(
    folder: str,
    name: str,
    inputs: Sequence[Tensor],
    outputs: Outputs,
    parameters: Any = None,
    flat: bool = False,
) -> list[Tensor]:
    """Call the struct registered as `name` in kernels/FOLDER. With `flat`, it writes vectors."""
    sizes = [[math.prod(shape)] if flat else shape or [1] for _, shape in outputs]  # type: ignore[arg-type]
    types = [(dtype_named(dtype), shape) for (dtype, _), shape in zip(outputs, sizes, strict=True)]
    scalars = [position for position, x in enumerate(inputs) if x.rank == 0]
    results = px.custom(px.Kernel(ROOT / "kernels" / folder, name), inputs, types, parameters, scalars)
    pairs = zip(results, outputs, strict=True)
    return [y if None in shape else px.reshape(y, shape) for y, (_, shape) in pairs]  # type: ignore[arg-type]


def composition(file: str, inputs: Sequence[Tensor], outputs: Outputs, /, **keywords: Any) -> list[Tensor]:
    """Call `lower` in kernels/FILE, a function of MAX's own ops."""
    types = [(dtype_named(dtype), shape) for dtype, shape in outputs]
    return px.max_ops(ROOT / "kernels" / file, "lower", inputs, types, **keywords)


def with_kernel(op: Callable[..., Any], original: str, folder: str, prefix: str) -> Callable[..., Any]:
    """`op`, calling kernels/FOLDER in place of the library's kernel that it was copied from."""

    def call(*inputs: Any, **attributes: Any) -> Any:
        result = op(*inputs, **attributes)
        for t in in_order([result] if isinstance(result, Tensor) else result, lambda t: t not in inputs):
            if t.op == "custom" and t.params["kernel"].package == px.library_kernel(original).package:
                t.params["kernel"] = px.Kernel(ROOT / "kernels" / folder, prefix + t.params["kernel"].name)
        return result

    return call


def variant(name: str, op: Callable[..., Any]) -> Callable[..., Any]:
    """`op`, on MAX's own kernels ("builtin"), or with its convolution done a certain way."""

    def call(*inputs: Any, **attributes: Any) -> Any:
        with px.labelled(VARIANTS.index(name)):
            return op(*inputs, **attributes)

    return call
