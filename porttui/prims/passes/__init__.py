"""Rewrites of a trace that keep its meaning. Each is a function from outputs to outputs."""

from collections.abc import Collection, Sequence

from ..tensor import Tensor
from .attention import fuse_attention
from .blending import fuse_blends
from .decompose import decompose
from .dense import use_dense_kernels
from .layout import sink_transposes
from .norms import use_norm_kernel
from .patterns import recognise_patterns
from .rewriting import merge_duplicates


def simplify(
    outputs: Sequence[Tensor], on_gpu: bool = False, builtin: Collection[int] = (), winograd: bool = False
) -> list[Tensor]:
    """Leave only what the MAX emitter knows. Nodes labelled in `builtin` keep MAX's own matmul and conv."""
    result = recognise_patterns(merge_duplicates(sink_transposes(outputs)))
    if not on_gpu:
        result = sink_transposes(fuse_attention(result, builtin))
        result = use_dense_kernels(fuse_blends(merge_duplicates(result)), builtin, winograd)
        result = use_norm_kernel(result, builtin)
    return decompose(result)
