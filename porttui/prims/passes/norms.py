"""Run layer norms on a kernel in kernels/primitives: MAX's is slower, and compiles for each epsilon."""

from collections.abc import Collection, Sequence

import numpy as np

from ..custom import custom, library_kernel
from ..movement import reshape
from ..tensor import Tensor, constant
from .rewriting import rewrite


def use_norm_kernel(outputs: Sequence[Tensor], builtin: Collection[int] = ()) -> list[Tensor]:
    def rule(t: Tensor, uses: object) -> Tensor | None:
        if t.op != "layer_norm" or t.dtype != np.float32 or any(label in builtin for label in t.labels):
            return None
        x, scale, bias = t.inputs
        inputs = [reshape(x, [x.size]), scale, bias, constant([t.params["epsilon"]], np.float32)]
        return reshape(
            custom(library_kernel("primitives", "layer_norm"), inputs, [(t.dtype, [t.size])])[0], t.shape
        )

    return rewrite(outputs, rule)
