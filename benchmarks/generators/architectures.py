"""Build a corpus of real image and video architectures, shrunk to test size.

Usage: python benchmarks/generators/architectures.py OUTDIR [NAME...]

Every model has seeded random weights, so nothing is downloaded. OUTDIR/NAME/ holds:

    inputs.npz    input_0, input_1, ...    (the ONNX files use the same names)
    expected.npz  output_0, output_1, ...  (eager PyTorch on the CPU)
    traced.pt     torch.jit.trace
    legacy.onnx   the TorchScript-based ONNX exporter, opset 17
    model.pt2     torch.export
    model.onnx    the torch.export-based ONNX exporter, at its default opset
    status.json   statistics, and the size of each file or the reason it is missing

A format that fails to export is recorded and skipped. The cheap formats are written for all
models before the slow ones start, so an interrupted run still leaves a useful corpus.
"""

from __future__ import annotations

import argparse
import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from porttui.errors import root_cause

Inputs = tuple[Tensor, ...]
Case = tuple[nn.Module, Inputs]
Builder = Callable[[], Case]
Writer = Callable[[nn.Module, Inputs, Path], None]

BUILDERS: dict[str, Builder] = {}


def architecture(builder: Builder) -> Builder:
    """Register a builder under its function name."""
    BUILDERS[builder.__name__] = builder
    return builder


class Adapter(nn.Module):
    """Give a library model the signature exporters want: tensors in, tensors out."""

    def __init__(self, net: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.net = net
        self.call = call

    def forward(self, *inputs: Tensor) -> Any:
        return self.call(self.net, *inputs)


def image(size: int = 32, channels: int = 3) -> Tensor:
    return torch.randn(1, channels, size, size)


def select(net: nn.Module, *fields: str) -> Adapter:
    """Wrap a transformers model so that it returns only the named output fields."""

    def call(model: nn.Module, x: Tensor) -> tuple[Tensor, ...]:
        result = model(x)
        return tuple(getattr(result, field) for field in fields)

    return Adapter(net, call)


# --- Models written with torch.nn -------------------------------------------------------------


class FlowWarper(nn.Module):
    """RIFE-style interpolation: refine two flows coarse to fine, warp both frames, blend."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(channels, width, 3, stride=2, padding=1),
                nn.PReLU(width),
                nn.Conv2d(width, width, 3, stride=2, padding=1),
                nn.LeakyReLU(0.2),
                nn.ConvTranspose2d(width, 5 * 4, 4, stride=2, padding=1),
                nn.PixelShuffle(2),
            )
            for channels in (6, 11)
        )

    @staticmethod
    def warp(frame: Tensor, flow: Tensor) -> Tensor:
        height, width = frame.shape[2:]
        xs = torch.linspace(-1, 1, width).view(1, 1, width) + flow[:, 0] * 2 / (width - 1)
        ys = torch.linspace(-1, 1, height).view(1, height, 1) + flow[:, 1] * 2 / (height - 1)
        grid = torch.stack((xs, ys), dim=-1)
        return F.grid_sample(frame, grid, padding_mode="border", align_corners=True)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        # The five channels of `state` are two flows and a blend mask.
        pair = F.interpolate(torch.cat((first, second), 1), scale_factor=0.5, mode="bilinear")
        state = F.interpolate(self.blocks[0](pair), scale_factor=2.0, mode="bilinear") * 2
        warped = self.warp(first, state[:, :2]), self.warp(second, state[:, 2:4])
        state = state + self.blocks[1](torch.cat((*warped, state), 1))
        mask = torch.sigmoid(state[:, 4:])
        return self.warp(first, state[:, :2]) * mask + self.warp(second, state[:, 2:4]) * (1 - mask)


class FourierInpainter(nn.Module):
    """LaMa-style inpainting: a local convolution beside a convolution over the 2-D spectrum."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.down = nn.Sequential(
            nn.ReflectionPad2d(3), nn.Conv2d(4, width, 7, 2), nn.BatchNorm2d(width), nn.ReLU()
        )
        self.local = nn.Conv2d(width, width, 3, padding=1, padding_mode="reflect")
        self.spectral = nn.Sequential(
            nn.Conv2d(2 * width, 2 * width, 1), nn.BatchNorm2d(2 * width), nn.ReLU()
        )
        self.up = nn.ConvTranspose2d(width, 3, 3, stride=2, padding=1, output_padding=1)

    def forward(self, picture: Tensor, mask: Tensor) -> Tensor:
        x = self.down(torch.cat((picture * (1 - mask), mask), 1))
        spectrum = torch.fft.rfftn(x, dim=(-2, -1), norm="ortho")
        real, imag = self.spectral(torch.cat((spectrum.real, spectrum.imag), 1)).chunk(2, 1)
        mixed = torch.fft.irfftn(torch.complex(real, imag), x.shape[-2:], (-2, -1), "ortho")
        filled = torch.sigmoid(self.up(x + self.local(x) + mixed))
        return mask * filled + (1 - mask) * picture


class CRNN(nn.Module):
    """Text-line recognition: convolutions, then a bidirectional LSTM and a GRU."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.Hardswish(), nn.AvgPool2d(2))
        self.lstm = nn.LSTM(32, 16, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(32, 16, batch_first=True)
        self.head = nn.Linear(16, 12)

    def forward(self, line: Tensor) -> Tensor:
        columns = self.features(line).flatten(1, 2).transpose(1, 2)
        return self.head(self.gru(self.lstm(columns)[0])[0])


@architecture
def mnist() -> Case:
    net = nn.Sequential(
        nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 16, 3), nn.ReLU(), nn.MaxPool2d(2),
        nn.Dropout(0.25), nn.Flatten(), nn.Linear(16 * 12 * 12, 32), nn.ReLU(),
        nn.Linear(32, 10), nn.LogSoftmax(1),
    )  # fmt: skip
    return net, (image(28, channels=1),)


@architecture
def rife() -> Case:
    return FlowWarper(), (image(), image())


@architecture
def lama_fft() -> Case:
    return FourierInpainter(), (torch.rand(1, 3, 32, 32), (image(channels=1) > 0).float())


@architecture
def crnn() -> Case:
    return CRNN(), (torch.randn(1, 1, 8, 16),)


# --- transformers -----------------------------------------------------------------------------
# The libraries are imported inside the builders: the models above need only torch.

ENCODER: dict[str, Any] = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


@architecture
def resnet() -> Case:
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[2, 2], num_labels=10)
    return select(ResNetForImageClassification(config), "logits"), (image(),)


@architecture
def mobilenet_v2() -> Case:
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    config = MobileNetV2Config(depth_multiplier=0.1, finegrained_output=False, num_labels=10)
    return select(MobileNetV2ForImageClassification(config), "logits"), (image(64),)


@architecture
def convnext() -> Case:
    from transformers import ConvNextConfig, ConvNextForImageClassification

    config = ConvNextConfig(num_stages=2, hidden_sizes=[16, 32], depths=[1, 2], num_labels=10)
    return select(ConvNextForImageClassification(config), "logits"), (image(),)


@architecture
def vit() -> Case:
    from transformers import ViTConfig, ViTForImageClassification

    config = ViTConfig(**ENCODER, intermediate_size=64, image_size=32, patch_size=8, num_labels=10)
    return select(ViTForImageClassification(config), "logits"), (image(),)


@architecture
def dinov2() -> Case:
    from transformers import Dinov2Config, Dinov2Model

    # The input is larger than image_size, which forces bicubic position interpolation.
    config = Dinov2Config(**ENCODER, image_size=32, patch_size=8, use_swiglu_ffn=True)
    return select(Dinov2Model(config), "last_hidden_state"), (image(48),)


@architecture
def swin() -> Case:
    from transformers import SwinConfig, SwinForImageClassification

    config = SwinConfig(
        image_size=32, patch_size=4, embed_dim=16, depths=[2, 1], num_heads=[2, 2],
        window_size=4, num_labels=10,
    )  # fmt: skip
    return select(SwinForImageClassification(config), "logits"), (image(),)


@architecture
def swin2sr() -> Case:
    from transformers import Swin2SRConfig, Swin2SRForImageSuperResolution

    config = Swin2SRConfig(
        image_size=16, embed_dim=16, depths=[2], num_heads=[2], window_size=4,
        upsampler="pixelshuffledirect",
    )  # fmt: skip
    return select(Swin2SRForImageSuperResolution(config), "reconstruction"), (image(16),)


@architecture
def rt_detr() -> Case:
    from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

    backbone = RTDetrResNetConfig(
        embedding_size=16, hidden_sizes=[16, 24], depths=[1, 1], layer_type="basic",
        out_indices=[1, 2],
    )  # fmt: skip
    config = RTDetrConfig(
        backbone_config=backbone, encoder_hidden_dim=16, encoder_in_channels=[16, 24],
        feat_strides=[4, 8], encoder_ffn_dim=32, encoder_attention_heads=2,
        encode_proj_layers=[1], d_model=16, num_queries=6, decoder_in_channels=[16, 16],
        decoder_ffn_dim=32, num_feature_levels=2, decoder_layers=1, decoder_attention_heads=2,
        num_denoising=0, num_labels=4, disable_custom_kernels=True,
    )  # fmt: skip
    return select(RTDetrForObjectDetection(config), "logits", "pred_boxes"), (image(),)


@architecture
def whisper_encoder() -> Case:
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    config = WhisperConfig(
        num_mel_bins=16, d_model=32, encoder_layers=2, encoder_attention_heads=2,
        encoder_ffn_dim=64, max_source_positions=16,
    )  # fmt: skip
    return select(WhisperEncoder(config), "last_hidden_state"), (torch.randn(1, 16, 32),)


# --- diffusers --------------------------------------------------------------------------------


def denoiser(net: nn.Module) -> Adapter:
    """Wrap a diffusers model that is called as (latent, timestep, text embedding)."""
    return Adapter(net, lambda model, x, step, text: model(x, step, text).sample)


def autoencoder(net: nn.Module) -> Adapter:
    """Wrap a VAE as encode-then-decode, taking the mean rather than a random sample."""
    return Adapter(net, lambda model, x: model.decode(model.encode(x).latent_dist.mode()).sample)


@architecture
def sd_unet() -> Case:
    from diffusers import UNet2DConditionModel

    net = UNet2DConditionModel(
        sample_size=8, block_out_channels=(8, 16), layers_per_block=1, norm_num_groups=4,
        down_block_types=("DownBlock2D", "DownBlock2D"), up_block_types=("UpBlock2D", "UpBlock2D"),
        cross_attention_dim=16, attention_head_dim=2,
    )  # fmt: skip
    return denoiser(net), (image(8, channels=4), torch.tensor([37]), torch.randn(1, 5, 16))


@architecture
def vae_kl() -> Case:
    from diffusers import AutoencoderKL

    net = AutoencoderKL(
        block_out_channels=(8, 16), norm_num_groups=4,
        down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2,
    )  # fmt: skip
    return autoencoder(net), (image(16),)


@architecture
def dit() -> Case:
    from diffusers import DiTTransformer2DModel

    net = DiTTransformer2DModel(
        num_attention_heads=2, attention_head_dim=16, num_layers=2, sample_size=8,
        num_embeds_ada_norm=10,
    )  # fmt: skip
    model = Adapter(net, lambda dit, x, step, label: dit(x, step, label).sample)
    return model, (image(8, channels=4), torch.tensor([37]), torch.tensor([3]))


@architecture
def wan_dit() -> Case:
    from diffusers import WanTransformer3DModel

    net = WanTransformer3DModel(
        num_attention_heads=2, attention_head_dim=12, in_channels=4, out_channels=4, text_dim=16,
        freq_dim=32, ffn_dim=48, num_layers=2, rope_max_seq_len=16,
    )  # fmt: skip
    return denoiser(net), (torch.randn(1, 4, 2, 8, 8), torch.tensor([37]), torch.randn(1, 5, 16))


@architecture
def wan_vae() -> Case:
    from diffusers import AutoencoderKLWan

    # Decoder only. Two latent frames exercise the causal 3-D convolutions' frame cache.
    net = AutoencoderKLWan(
        base_dim=4, z_dim=4, dim_mult=[1, 2], num_res_blocks=0, temperal_downsample=[True],
        latents_mean=[0.0] * 4, latents_std=[1.0] * 4,
    )  # fmt: skip
    return Adapter(net, lambda vae, z: vae.decode(z).sample), (torch.randn(1, 4, 2, 4, 4),)


# --- Weights ----------------------------------------------------------------------------------


@torch.no_grad()
def randomise(model: nn.Module) -> None:
    """Replace the libraries' initial weights with ones that make every layer matter.

    Stock initialisers use tiny or zero weights and identity normalisation, under which a wrong
    kernel can still give the right answer. These keep activations near unit variance instead.
    """
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            parameter.normal_(0, parameter[0].numel() ** -0.5)
        elif "bias" in name:
            parameter.normal_(0, 0.1)
        else:
            parameter.uniform_(0.7, 1.3)
        if name.endswith("gamma"):  # Norm gains that are stored with broadcast axes.
            parameter.uniform_(0.7, 1.3)
    for module in model.modules():
        if isinstance(module, nn.PReLU):
            module.weight.uniform_(0.1, 0.4)


@torch.no_grad()
def calibrate_batch_norms(model: nn.Module, inputs: Inputs) -> None:
    """Set BatchNorm statistics to a random perturbation of what each layer really receives.

    Statistics drawn blindly let the signal die out in a deep network, whose output then depends
    on its biases alone.
    """

    def calibrate(norm: Any, args: Inputs) -> None:
        x = args[0]
        mean = x.transpose(0, 1).flatten(1).mean(1)
        spread = (x - mean.view(1, -1, 1, 1)).square().mean()
        norm.running_mean.copy_(0.5 * mean + 0.1 * spread.sqrt() * torch.randn_like(mean))
        norm.running_var.copy_(x.square().mean() * torch.empty_like(mean).uniform_(0.6, 1.2))

    norms = (m for m in model.modules() if "BatchNorm2d" in type(m).__name__)
    hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
    model(*inputs)
    for hook in hooks:
        hook.remove()


def build(name: str) -> Case:
    """Return a model in eval mode and its inputs; the same name always gives the same values."""
    torch.manual_seed(0)
    model, inputs = BUILDERS[name]()
    model.eval().requires_grad_(False)
    torch.manual_seed(1)
    randomise(model)
    calibrate_batch_norms(model, inputs)
    return model, inputs


# --- Files ------------------------------------------------------------------------------------


def run(model: nn.Module, inputs: Inputs) -> Inputs:
    result = model(*inputs)
    return result if isinstance(result, tuple) else (result,)


def numbered(prefix: str, tensors: Inputs) -> dict[str, Any]:
    return {f"{prefix}_{index}": tensor.numpy() for index, tensor in enumerate(tensors)}


def write_reference(model: nn.Module, inputs: Inputs, folder: Path) -> dict[str, Any]:
    """Write the two .npz files and return figures that show whether they make a fair test."""
    outputs = run(model, inputs)
    np.savez(folder / "inputs.npz", **numbered("input", inputs))
    np.savez(folder / "expected.npz", **numbered("output", outputs))
    other = run(model, (torch.randn_like(inputs[0]), *inputs[1:]))
    return {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "output_std": round(outputs[0].std().item(), 3),
        "output_max": round(outputs[0].abs().max().item(), 3),
        # Near zero would mean that the output ignores the input.
        "change_with_other_input": round((outputs[0] - other[0]).abs().mean().item(), 3),
    }


def onnx_names(model: nn.Module, inputs: Inputs) -> dict[str, Any]:
    return {
        "input_names": list(numbered("input", inputs)),
        "output_names": list(numbered("output", run(model, inputs))),
    }


def write_traced(model: nn.Module, inputs: Inputs, path: Path) -> None:
    torch.jit.save(torch.jit.trace(model, inputs, check_trace=False), path)


def write_legacy_onnx(model: nn.Module, inputs: Inputs, path: Path) -> None:
    names = onnx_names(model, inputs)
    torch.onnx.export(model, inputs, path, dynamo=False, opset_version=17, **names)


def write_pt2(model: nn.Module, inputs: Inputs, path: Path) -> None:
    torch.export.save(torch.export.export(model, inputs), path)


def write_onnx(model: nn.Module, inputs: Inputs, path: Path) -> None:
    names = onnx_names(model, inputs)
    torch.onnx.export(model, inputs, path, dynamo=True, external_data=False, verbose=False, **names)


# Cheapest first.
WRITERS: dict[str, Writer] = {
    "traced.pt": write_traced,
    "legacy.onnx": write_legacy_onnx,
    "model.pt2": write_pt2,
    "model.onnx": write_onnx,
}


def export(name: str, path: Path) -> dict[str, Any]:
    """Write one file from a fresh model, since tracing can leave state behind in a module."""
    started = time.perf_counter()
    try:
        WRITERS[path.name](*build(name), path)
    except Exception as error:  # Exporters raise all sorts; each is a result to record.
        path.unlink(missing_ok=True)
        return {"error": root_cause(error)}
    return {"bytes": path.stat().st_size, "seconds": round(time.perf_counter() - started, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description="Build a corpus of tiny real architectures.")
    parser.add_argument("outdir", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(BUILDERS))
    args = parser.parse_args()
    if unknown := set(args.names) - set(BUILDERS):
        parser.error(f"unknown architectures: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")  # Tracer and deprecation warnings, by the hundred.
    torch.set_num_threads(1)

    status: dict[str, dict[str, Any]] = {}

    def record(name: str, step: str, result: dict[str, Any]) -> None:
        status.setdefault(name, {})[step] = result
        (args.outdir / name / "status.json").write_text(json.dumps(status[name], indent=2) + "\n")
        print(f"{name:16} {step:12} {result}", flush=True)

    built = []
    for name in args.names or BUILDERS:
        folder = args.outdir / name
        folder.mkdir(parents=True, exist_ok=True)
        try:
            record(name, "reference", write_reference(*build(name), folder))
            built.append(name)
        except Exception as error:  # Usually a library whose config fields have changed.
            record(name, "reference", {"error": root_cause(error)})
    for filename in WRITERS:
        for name in built:
            record(name, filename, export(name, args.outdir / name / filename))


if __name__ == "__main__":
    main()
