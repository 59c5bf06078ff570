"""LSTM and GRU with their usual activations, on torch's fused kernels."""

import torch
from torch import Tensor

from porttui.reference.torch_ops.registry import op


def _parameters(w: Tensor, r: Tensor, b: Tensor | None, gates: list[int]) -> list[Tensor]:
    """Torch's flat list of weights, with ONNX's gates put in its order."""
    parts = [w, r] if b is None else [w, r, *b.chunk(2, 1)]
    parts = [part.unflatten(1, (len(gates), -1))[:, gates].flatten(1, 2) for part in parts]
    return [part[direction] for direction in range(len(w)) for part in parts]


def _state(given: Tensor | None, x: Tensor, r: Tensor) -> Tensor:
    return x.new_zeros(len(r), x.shape[1], r.shape[2]) if given is None else given


@op("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    _: None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
) -> tuple[Tensor, ...]:
    state, weights = (_state(h, x, r), _state(c, x, r)), _parameters(w, r, b, [0, 2, 3, 1])
    y, h, c = torch.lstm(x, state, weights, b is not None, 1, 0.0, False, len(w) == 2, False)
    return y.unflatten(2, (len(w), -1)).transpose(1, 2), h, c


@op("GRU")
def gru(
    x: Tensor, w: Tensor, r: Tensor, b: Tensor | None = None, _: None = None, h: Tensor | None = None
) -> tuple[Tensor, ...]:
    weights = _parameters(w, r, b, [1, 0, 2])
    y, h = torch.gru(x, _state(h, x, r), weights, b is not None, 1, 0.0, False, len(w) == 2, False)
    return y.unflatten(2, (len(w), -1)).transpose(1, 2), h
