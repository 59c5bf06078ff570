#!/usr/bin/env python3
"""Port the denoiser and the VAE of a tiny diffusers pipeline from its own script, and compare the pictures.

Usage: benchmarks/pipeline.py WORK
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from commands import parser_for, porttui
from PIL import Image

SCRIPT = """import argparse
import torch
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()
torch.manual_seed(0)
pipe = StableDiffusionPipeline(
    unet=UNet2DConditionModel(
        sample_size=16, block_out_channels=(32, 64), layers_per_block=1, cross_attention_dim=32,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
    ).eval(),
    vae=AutoencoderKL(
        block_out_channels=(32, 64), latent_channels=4,
        down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2,
    ).eval(),
    scheduler=DDIMScheduler(clip_sample=False, steps_offset=1),
    text_encoder=None, tokenizer=None, safety_checker=None, feature_extractor=None,
    requires_safety_checker=False,
)
pipe.set_progress_bar_config(disable=True)
torch.manual_seed(options.seed)
prompt, negative = torch.randn(2, 1, 7, 32)
result = pipe(prompt_embeds=prompt, negative_prompt_embeds=negative, num_inference_steps=options.steps)
result.images[0].save("picture.png")
"""


def picture(work):
    pixels = np.asarray(Image.open(work / "picture.png"), int)
    (work / "picture.png").unlink()
    return pixels


def main(work):
    work.mkdir(parents=True)
    (work / "generate.py").write_text(SCRIPT)
    modules = "--module", "unet", "--module", "vae.decode"
    for made in porttui(work, "init", "generate.py", *modules, "--", "--steps", 8)["projects"]:
        porttui(Path(made["path"]).parent, "run", "--require-max")
    # The recorded arguments, and then a prompt, noise and timesteps that the ports have not seen.
    for args in (["--steps", "8"], ["--steps", "20", "--seed", "2"]):
        subprocess.run([sys.executable, "generate.py", *args], cwd=work, check=True)
        expected = picture(work)
        launched = porttui(work, "launch", "--", *args)
        off = np.abs(picture(work) - expected)
        print(*args, launched["summary"], "(busy machine)" * launched["is_busy"])
        for port in launched["ports"]:
            times = (
                f"{port['port']['median_ms']:.1f} ms a call against {port['original']['median_ms']:.1f} ms"
            )
            print(f"  {port['module']}: {port['nodes']}, {times}")
        print(f"  {np.count_nonzero(off)} of {off.size} 8-bit values differ, by at most {off.max()}")
        if launched["unanswered"] or off.max() > 1:
            sys.exit("The launch is not the original.")


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("work", type=Path)
    main(parser.parse_args().work.resolve())
