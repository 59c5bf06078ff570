"""The GPU benchmark's models, in plain PyTorch with seeded weights, so that nothing is downloaded."""

import torch
import torch.nn.functional as F
from generators.architectures import FlowWarper, calibrate_batch_norms, randomise
from torch import nn


def conv_norm(inputs, outputs, size, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        layers = (
            conv_norm(inputs, width, 1),
            conv_norm(width, width, 3, stride),
            conv_norm(width, 4 * width, 1),
        )
        self.body = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
        self.skip = nn.Identity() if inputs == 4 * width else conv_norm(inputs, 4 * width, 1, stride)

    def forward(self, x):
        return F.relu(self.body(x) + self.skip(x))


def resnet(counts=(3, 4, 6, 3), width=64):
    layers, channels = [conv_norm(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], width
    for stage, count in enumerate(counts):
        for block in range(count):
            layers.append(Bottleneck(channels, width << stage, 2 if stage and not block else 1))
            channels = 4 * width << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


class Encoder(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.first, self.second = heads, nn.LayerNorm(width), nn.LayerNorm(width)
        self.split, self.join = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = self.split(self.first(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.join(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.mlp(self.second(x))


class Vit(nn.Module):
    def __init__(self, width=384, heads=6, depth=12):
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.layers = nn.Sequential(*(Encoder(width, heads) for _ in range(depth)), nn.LayerNorm(width))

    def forward(self, x):
        return self.layers(self.patches(x).flatten(2).transpose(1, 2))


class Windows(nn.Module):
    """A restoration network: attention within each 8 x 8 window of a frame."""

    def __init__(self, width=48, heads=3):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, width, 3, padding=1), nn.Conv2d(width, 3, 3, padding=1)
        self.encoder = Encoder(width, heads)

    def forward(self, x):
        n, c, h, w = (features := self.first(x)).shape
        windows = features.view(n, c, h // 8, 8, w // 8, 8).permute(0, 2, 4, 3, 5, 1).reshape(-1, 64, c)
        mixed = self.encoder(windows).view(n, h // 8, w // 8, 8, 8, c).permute(0, 5, 1, 3, 2, 4)
        return x + self.last(mixed.reshape(n, c, h, w))


# Each network, with the shape and the number of its inputs.
MODELS = {
    "resnet-50": (resnet, (8, 3, 224, 224), 1),
    "resnet-26": (lambda: resnet((2, 2, 2, 2), 48), (2, 3, 160, 192), 1),
    "vit-small": (Vit, (8, 3, 224, 224), 1),
    "interpolator": (lambda: FlowWarper(width=96), (1, 3, 512, 512), 2),
    "windows-1080p": (Windows, (1, 3, 1080, 1920), 1),
    # To try the benchmark itself.
    "tiny": (lambda: Vit(32, 2, 1), (1, 3, 32, 32), 1),
}


def build(name, dtype="float32", batch=None):
    torch.manual_seed(0)
    make, shape, count = MODELS[name]
    randomise(net := make().eval())
    # Smooth pictures: warping noise would turn the flow's rounding into differences between runtimes.
    coarse = [torch.rand(batch or shape[0], 3, 16, 16) for _ in range(count)]
    inputs = tuple(F.interpolate(x, size=shape[2:], mode="bicubic") for x in coarse)
    if any(isinstance(module, nn.BatchNorm2d) for module in net.modules()):
        with torch.no_grad():
            calibrate_batch_norms(net, inputs)
    return net.to(getattr(torch, dtype)), tuple(x.to(getattr(torch, dtype)) for x in inputs)
