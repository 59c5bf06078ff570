"""Run layer norms on a kernel of our own: MAX's is slower, and compiles for each epsilon."""

from collections.abc import Collection, Sequence

import numpy as np

from ...targets import CPU, Target
from ..custom import custom, library_kernel
from ..movement import reshape
from ..tensor import Tensor, constant
from .rewriting import rewrite


def use_norm_kernel(
    outputs: Sequence[Tensor], builtin: Collection[int] = (), target: Target = CPU
) -> list[Tensor]:
    if target.is_gpu:
        kernel, on_host = library_kernel("gpu", "gpu_layer_norm"), [3]
    else:
        kernel, on_host = library_kernel("primitives", "layer_norm"), []

    def rule(t: Tensor, uses: object) -> Tensor | None:
        if t.op != "layer_norm" or t.dtype != np.float32 or any(label in builtin for label in t.labels):
            return None
        x, scale, bias = t.inputs
        inputs = [reshape(x, [x.size]), scale, bias, constant([t.params["epsilon"]], np.float32)]
        return reshape(custom(kernel, inputs, [(t.dtype, [t.size])], on_host=on_host)[0], t.shape)

    return rewrite(outputs, rule)
