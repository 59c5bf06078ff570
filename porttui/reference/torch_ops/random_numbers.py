"""Random ops, which take the numbers of their stream."""

import torch
from torch import Tensor

from porttui.reference.draws import drawn
from porttui.reference.torch_ops.registry import dtype_for, op


def _unit(
    is_normal: bool, like: Tensor | None, shape: list[int] | None, seed: float, device: torch.device
) -> Tensor:
    return torch.tensor(drawn(is_normal, shape or () if like is None else like.shape, seed), device=device)


def _typed(y: Tensor, like: Tensor | None, dtype: int) -> Tensor:
    return y.to(dtype_for(dtype or 1) if dtype or like is None else like.dtype)


@op("RandomNormal", "RandomNormalLike")
def normal(
    like: Tensor | None = None,
    *,
    mean: float,
    scale: float,
    seed: float,
    device: torch.device,
    dtype: int = 0,
    shape: list[int] | None = None,
) -> Tensor:
    return _typed(_unit(True, like, shape, seed, device) * scale + mean, like, dtype)


@op("RandomUniform", "RandomUniformLike")
def uniform(
    like: Tensor | None = None,
    *,
    low: float,
    high: float,
    seed: float,
    device: torch.device,
    dtype: int = 0,
    shape: list[int] | None = None,
) -> Tensor:
    return _typed(_unit(False, like, shape, seed, device) * (high - low) + low, like, dtype)


@op("Bernoulli")
def bernoulli(chances: Tensor, *, seed: float, device: torch.device, dtype: int = 0) -> Tensor:
    return _typed(_unit(False, chances, None, seed, device) < chances.float(), chances, dtype)
