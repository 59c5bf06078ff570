"""TorchScript's dynamically quantised layers, whose weights are opaque objects, as ops that can be exported.

They round as FBGEMM does, which runs them on x86.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from porttui.compat.pytorch import script_class_name

_SMALLEST_SCALE = 6.1e-5


class Linear(NamedTuple):
    """[inputs, outputs]. With no scales, the weights are floats."""

    weights: Tensor
    bias: Tensor | None
    scales: Any = None
    zeros: Tensor | None = None
    column_sums: Any = None

    def __call__(self, x: Tensor, reduce_range: bool = False) -> Tensor:
        y = x @ self.weights if self.scales is None else self._in_integers(x, 127 if reduce_range else 255)
        return y if self.bias is None else y + self.bias

    def _in_integers(self, x: Tensor, steps: int) -> Tensor:
        low, high = x.min().clamp(max=0).double(), x.max().clamp(min=0).double()
        fitted = torch.where(high > low, (high - low) / steps, 0.1)
        scale, zero = fitted.clamp(min=_SMALLEST_SCALE).float(), (-low / fitted).round().float()
        codes = ((x * (1 / scale) + zero).round().clamp(0, 255) - 128).flatten(0, -2).to(torch.int8)
        total = torch.ops.aten._int_mm(codes, self.weights) + (128 - zero).int() * self.column_sums
        if self.zeros is not None:
            total = total - codes.sum(1, keepdim=True, dtype=torch.int32) * self.zeros
        y: Tensor = total.float() * (scale * self.scales)
        return y.reshape(*x.shape[:-1], -1)


class Cell(NamedTuple):
    inputs: Linear
    state: Linear
    reduce_range: bool


def unpacked(value: Any) -> Any:
    """A packed layer as plain tensors, which must be real ones here. Anything else stays as it is."""
    if isinstance(value, list) and any(isinstance(item, torch.ScriptObject) for item in value):
        return [unpacked(item) for item in value]
    kind = script_class_name(value)
    if kind == "CellParamsBase":
        *_, settings, layers = value.__getstate__()[0]
        return Cell(unpacked(layers[0]), unpacked(layers[1]), bool(settings and settings[0]))
    if kind != "LinearPackedParamsBase":
        return value
    weight, bias = value.unpack()
    if not weight.is_quantized:
        return Linear(weight.T.contiguous(), bias)
    if weight.qscheme() == torch.per_tensor_affine:
        scales, zeros = torch.tensor([weight.q_scale()]), torch.tensor([weight.q_zero_point()])
    else:
        scales, zeros = weight.q_per_channel_scales().float(), weight.q_per_channel_zero_points()
    codes = weight.int_repr().T.contiguous()
    return Linear(codes, bias, scales, zeros.int() if zeros.any() else None, (codes - zeros).sum(0).int())


def _lstm_step(given: Tensor, carried: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
    admit, forget, new, emit = (carried + given).chunk(4, -1)
    c = forget.sigmoid() * c + admit.sigmoid() * new.tanh()
    return emit.sigmoid() * c.tanh(), c


def _gru_step(given: Tensor, carried: Tensor, h: Tensor) -> tuple[Tensor, ...]:
    (given_reset, given_keep, given_new), (reset, keep, new) = given.chunk(3, -1), carried.chunk(3, -1)
    new = (given_new + new * (reset + given_reset).sigmoid()).tanh()
    return ((h - new) * (keep + given_keep).sigmoid() + new,)


def _recurrent(
    step: Callable[..., tuple[Tensor, ...]],
    x: Tensor,
    initial: list[Tensor],
    cells: list[Cell],
    *settings: Any,
) -> list[Tensor]:
    _, layers, _, _, is_bidirectional, is_batch_first, *_ = settings
    x, sides, finals = x.transpose(0, 1) if is_batch_first else x, 1 + is_bidirectional, []
    for layer in range(layers):
        histories = []
        for side in range(sides):
            cell, order = cells[layer * sides + side], -1 if side else 1
            state, history = tuple(part[layer * sides + side] for part in initial), []
            for given in cell.inputs(x, cell.reduce_range).unbind()[::order]:
                state = step(given, cell.state(state[0], cell.reduce_range), *state)
                history.append(state[0])
            histories.append(torch.stack(history[::order]))
            finals.append(state)
        x = torch.cat(histories, -1)
    return [x.transpose(0, 1) if is_batch_first else x, *map(torch.stack, zip(*finals, strict=True))]


def _gru(x: Tensor, initial: Tensor, *rest: Any) -> list[Tensor]:
    return _recurrent(_gru_step, x, [initial], *rest)


# Called with the node's inputs, `unpacked`.
QUANTIZED_OPS: dict[str, Callable[..., Any]] = {
    "quantized::linear_dynamic": lambda x, layer, reduce_range: layer(x, reduce_range),
    "quantized::linear_dynamic_fp16": lambda x, layer: layer(x),
    "quantized::linear_relu_dynamic": lambda x, layer, reduce_range: layer(x, reduce_range).relu(),
    "quantized::linear_relu_dynamic_fp16": lambda x, layer: layer(x).relu(),
    "aten::quantized_lstm": partial(_recurrent, _lstm_step),
    "aten::quantized_gru": _gru,
}
