"""The models of the speed benchmark, as PyTorch modules with example inputs."""

import torch
from generators.architectures import FlowWarper, calibrate_batch_norms, randomise, select
from models import PRETRAINED
from torch import nn

NAMES = ("mnist", "resnet-50", "mobilenet-v2", "dinov2-small", "vit-base", "interpolator")


def build(name, batch):
    torch.manual_seed(0)
    if name in PRETRAINED:
        import transformers

        model = PRETRAINED[name]
        net = getattr(transformers, model.loader).from_pretrained(model.repository, dtype=torch.float32)
        return select(net, model.output).eval(), (torch.randn(batch, *model.shape[1:]),)
    net, inputs = _untrained(name, batch)
    randomise(net.eval())
    with torch.no_grad():
        calibrate_batch_norms(net, inputs)
    return net, inputs


def _untrained(name, batch):
    if name == "mnist":
        net = nn.Sequential(
            nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
            nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, 10), nn.LogSoftmax(1),
        )  # fmt: skip
        return net, (torch.randn(batch, 1, 28, 28),)
    if name == "interpolator":
        # Smooth frames: warping noise would turn the flow's rounding into differences between runtimes.
        frames = nn.functional.interpolate(torch.rand(2 * batch, 3, 16, 16), size=256, mode="bicubic")
        return FlowWarper(width=96), frames.chunk(2)
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    net = MobileNetV2ForImageClassification(MobileNetV2Config(num_labels=1000))
    return select(net, "logits"), (torch.randn(batch, 3, 224, 224),)
