"""Rewrites of a trace that keep its meaning. Each is a function from outputs to outputs."""

from collections.abc import Mapping, Sequence

from ...targets import CPU, Target
from ..tensor import Tensor
from .attention import fuse_attention
from .blending import fuse_blends
from .decompose import decompose
from .dense import use_dense_kernels
from .edges import copy_at_edges
from .integers import lower_integers
from .layout import sink_transposes
from .norms import use_norm_kernel
from .patterns import recognise_patterns
from .qdq import fuse_qdq
from .rewriting import merge_duplicates


def simplify(
    outputs: Sequence[Tensor],
    target: Target = CPU,
    variants: Mapping[int, str] | None = None,
    optimised: bool = False,
) -> list[Tensor]:
    """Leave only what the MAX emitter knows.

    `variants` says, by label, which nodes keep MAX's own kernels ("builtin"), and which convolutions do or
    do not use Winograd's method ("winograd", "direct"). `optimised` adds the kernels that pay only at some
    sizes, which the quick build has no time to compile.
    """
    variants = variants or {}
    builtin = {label for label, variant in variants.items() if variant == "builtin"}
    result = recognise_patterns(merge_duplicates(sink_transposes(outputs)))
    result = lower_integers(fuse_qdq(result), has_kernels=target.vendor == "cpu")
    if target.vendor == "cpu":
        result = sink_transposes(fuse_attention(result, builtin))
        result = use_dense_kernels(fuse_blends(merge_duplicates(result)), variants, optimised)
        result = use_norm_kernel(result, builtin)
    result = decompose(result)
    # The quick build copies every view in this way.
    return copy_at_edges(result) if optimised and target.vendor == "cpu" else result
