"""A toy stereo matcher with two custom ops and a home-made activation."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@torch.library.custom_op("stereo::cost_volume", mutates_args=())
def cost_volume(left: Tensor, right: Tensor, disparities: int) -> Tensor:
    """Channel d is the mean over channels of left[i, j] * right[i, j - d], and zero where j < d."""
    shifted = [F.pad(right, [d, 0])[..., : right.shape[3]] for d in range(disparities)]
    return torch.stack([(left * other).mean(1) for other in shifted], 1)


@cost_volume.register_fake
def _(left: Tensor, right: Tensor, disparities: int) -> Tensor:
    return left.new_empty(left.shape[0], disparities, *left.shape[2:])


@torch.library.custom_op("stereo::best_match", mutates_args=())
def best_match(costs: Tensor) -> tuple[Tensor, Tensor]:
    """The highest score of each pixel, and the first channel that has it."""
    score, channel = costs.max(1)
    return score, channel


@best_match.register_fake
def _(costs: Tensor) -> tuple[Tensor, Tensor]:
    shape = (costs.shape[0], *costs.shape[2:])
    return costs.new_empty(shape), costs.new_empty(shape, dtype=torch.int64)


class Gate(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(1.702 * x) + 0.1 * torch.tanh(x)


class Matcher(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.left_gate, self.right_gate = Gate(), Gate()

    def forward(self, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        return best_match(cost_volume(self.left_gate(left), self.right_gate(right), 6))


def build() -> tuple[nn.Module, tuple[Tensor, Tensor]]:
    left = torch.randn(1, 8, 24, 32, generator=torch.Generator().manual_seed(0))
    return Matcher(), (left, left.roll(-3, 3))
