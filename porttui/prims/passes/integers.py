"""Run the 8-bit primitives on the kernels in kernels/integers, or compose them of other primitives."""

import math
from collections.abc import Sequence

import numpy as np

from ..custom import custom, library_kernel
from ..elementwise import cast
from ..integers import COMPOSED
from ..movement import concat, full, pad, reshape, transpose
from ..tensor import Tensor, constant
from .dense import PANEL, whole_panels, window_geometry
from .rewriting import rewrite, site_of


def lower_integers(outputs: Sequence[Tensor], has_kernels: bool) -> list[Tensor]:
    def rule(t: Tensor, uses: object) -> Tensor | None:
        if t.op not in COMPOSED:
            return None
        if not has_kernels or t.op == "dequantize" or not t.inputs[0].size or _is_depthwise(t):
            composed = COMPOSED[t.op](t, *t.inputs)
            return rule(composed, uses) if composed.op in COMPOSED and not composed.is_constant else composed
        operands = _conv_operands(t, *t.inputs) if t.op == "integer_conv" else list(t.inputs)
        while t.op == "fit_scale" and operands[0].op in ("transpose", "reshape"):  # In any order will do.
            operands = list(operands[0].inputs)
        flat = [reshape(x, [x.size]) for x in operands]
        return reshape(custom(library_kernel("integers", t.op), flat, [(t.dtype, [t.size])])[0], t.shape)

    return rewrite(outputs, rule)


def _is_depthwise(t: Tensor) -> bool:
    """Its few taps sum exactly in float32, on a kernel that does not spend a whole panel on each channel."""
    return t.op == "integer_conv" and t.params["groups"] == t.shape[-1] == t.inputs[0].shape[-1] > 1


def _signed(codes: Tensor) -> Tensor:
    return codes if codes.dtype == np.int8 else cast(cast(codes, np.int64) - 128, np.int8)


def _conv_operands(
    t: Tensor, x: Tensor, w: Tensor, x_zero: Tensor, w_zero: Tensor, *rescale: Tensor
) -> list[Tensor]:
    groups, channels, filters = t.params["groups"], w.shape[-1], t.shape[-1]
    depth = math.prod(w.shape[1:])
    matrices = reshape(_signed(w), (groups, filters // groups, depth))
    matrices = pad(matrices, [(0, 0), (0, -matrices.shape[1] % PANEL), (0, depth % 2)])
    panels = transpose(reshape(matrices, (groups, -1, PANEL, (depth + 1) // 2, 2)), (0, 1, 3, 2, 4))
    bias, factor, y_zero = rescale or (
        full([filters], 0, t.dtype),
        full([filters], 1, "f4"),
        full([1], 0, t.dtype),
    )
    bias, w_zero, factor = (
        whole_panels(reshape(vector, (groups, -1)))
        for vector in (bias, cast(_signed(w_zero), np.int32), factor)
    )
    sizes = [
        x.shape[0],
        groups,
        channels,
        filters // groups,
        x.shape[-1],
        channels,
        filters,
        filters // groups,
    ]
    geometry = constant([*window_geometry(t, w.shape[1:-1]), *sizes, 0, 0, 0, site_of(t.labels)], np.int64)
    return [x, x_zero, panels, concat([bias, w_zero], 0), factor, y_zero, geometry]
