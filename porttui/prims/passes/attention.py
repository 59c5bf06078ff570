"""Turn `softmax(q @ k^T * scale + bias) @ v` into a call of the attention kernel, however it was exported."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...targets import CPU, Target
from ..custom import Parameters, custom, library_kernel, max_ops
from ..elementwise import cast
from ..movement import broadcast, move_axis, reshape, transpose
from ..tensor import Tensor, constant, labelled
from ..views import VIEW_OPS, view_of
from .precision import operands_for
from .projections import merged_projections
from .rewriting import function_of, is_all, number_in, rebuilt, rewrite, site_of, variant_of

Uses = Counter[Tensor]


def fuse_attention(
    outputs: Sequence[Tensor], variants: Mapping[int, str] | None = None, target: Target = CPU
) -> list[Tensor]:
    def rule(t: Tensor, uses: Uses) -> Tensor | None:
        if t.op != "matmul" or t.dtype != np.float32 or t.rank not in (3, 4):
            return None
        return _attention(t, uses, variants or {}, target)

    return rewrite(outputs, rule)


def _unscaled(t: Tensor, parts: list[Tensor]) -> tuple[Tensor, float]:
    """`t` without the number that it was multiplied or divided by, under any views, and that number."""
    if t.op in VIEW_OPS and not t.is_constant:
        source, factor = _unscaled(t.inputs[0], parts)
        return (t if source is t.inputs[0] else rebuilt(t, [source])), factor
    if function_of(t) in ("mul", "div") and (number := number_in(t.inputs[1])):
        parts.append(t)
        return t.inputs[0], number if function_of(t) == "mul" else 1 / number
    return t, 1.0


def _attention(t: Tensor, uses: Uses, variants: Mapping[int, str], target: Target) -> Tensor | None:
    weights, value = t.inputs
    parts = [t, weights]
    # PyTorch's exporter zeroes the rows that a mask hides entirely; the kernel can do the same.
    guarded = function_of(weights) == "where" and number_in(weights.inputs[1]) == 0
    if guarded:
        test, _, weights = weights.inputs
        if function_of(test) != "is_nan" or test.inputs[0] is not weights:
            return None
        parts += [test, weights]
    if weights.op != "softmax" or uses[weights] != 1 + guarded or uses[t.inputs[0]] != 1:
        return None
    scores, bias = weights.inputs[0], None
    if function_of(scores) == "add" and uses[scores] == 1:
        parts.append(scores)
        scores, bias = sorted(scores.inputs, key=lambda x: _unscaled(x, [])[0].op != "matmul")
    scores, scale = _unscaled(scores, parts)
    if scores.op != "matmul" or uses[scores] != 1 or scores.shape != weights.shape:
        return None
    (query, query_scale), (key, key_scale) = (_unscaled(x, parts) for x in scores.inputs)
    scale *= query_scale * key_scale
    bias = None if bias is None or is_all(bias, 0) else bias
    builtin = {label for label, variant in variants.items() if variant == "builtin"}
    labels = sorted({label for part in (*parts, scores) for label in part.labels})
    if builtin.intersection(t.labels):
        is_plain = bias is None and t.rank == 4 and query.shape[-1] == value.shape[-1]
        with labelled(*labels):
            return _flash(query, key, value, scale, target) if target.is_gpu and is_plain else None
    query, key, value = merged_projections([query, key, value], uses, builtin)
    with labelled(*labels):
        operands, parameters = [query, move_axis(key, -1, -2), value], None
        if target.is_gpu:
            operands, parameters = operands_for(operands, variant_of(t, variants), target)
        if bias is not None:
            spread = broadcast(bias, (*bias.shape[:-1], scores.shape[-1]))
        else:  # It is not read.
            spread = constant([0], np.float32) if target.is_gpu else query
        return _call(t, [*operands, spread], scale, bias is not None, guarded, parameters)


def _flash(query: Tensor, key: Tensor, value: Tensor, scale: float, target: Target) -> Tensor:
    """MAX's own kernel."""
    operands = [move_axis(x, 1, 2) for x in (query, move_axis(key, -1, -2), value)]
    operands, _ = operands_for(operands, "builtin", target)
    file = Path(__file__).parents[1] / "flash.py"
    [result] = max_ops(file, "flash_attention", operands, [operands[0].type], scale=scale)
    return move_axis(cast(result, query.dtype), 1, 2)


def _call(
    t: Tensor, operands: list[Tensor], scale: float, has_bias: bool, guarded: bool, on_gpu: Parameters | None
) -> Tensor:
    """`on_gpu` holds the parameters of the GPU's kernel, if that is the one to call."""
    batches, heads, queries, depth = (1, *t.shape)[-4:]
    sizes = [batches, heads, queries, operands[2].shape[-2], operands[0].shape[-1], depth, has_bias, guarded]
    # The result is written with the heads side by side, as the projection after it wants.
    geometry = [*sizes, 0, queries * heads * depth, depth, heads * depth]
    buffers = []
    for operand in operands:
        operand = reshape(operand, (1, 1, *operand.shape)[-4:])
        base, offset, strides = view_of(operand)
        if strides[-1] != 1 and operand.shape[-1] != 1:
            base, offset, strides = operand, 0, tuple(np.cumprod([1, *operand.shape[:0:-1]])[::-1])
        buffers.append(reshape(base, [base.size]))
        geometry += [offset, *(s if n != 1 else 0 for s, n in zip(strides[:3], operand.shape, strict=False))]
    numbers = constant([scale], np.float32)
    inputs = [*buffers, numbers, constant([*geometry, site_of(numbers.labels)], np.int64)]
    result = [(t.dtype, [t.size])]
    if on_gpu is None:
        [flat] = custom(library_kernel("dense", "attention"), inputs, result)
    else:
        [flat] = custom(library_kernel("gpu", "gpu_attention"), inputs, result, on_gpu, on_host=[4, 5])
    return reshape(transpose(reshape(flat, (batches, queries, heads, depth)), (0, 2, 1, 3)), t.shape)
