"""A small pipeline and its script, as a research repository has them."""

import textwrap

NETWORKS = """import torch
from torch import nn
class Denoiser(nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.fc, self.gain = nn.Linear(8, 8), gain
    def forward(self, x, t):
        return self.fc(x + t).relu() * self.gain
class Vae(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(8, 4)
    def decode(self, z):
        return self.up(z).tanh() * self.gain
class Pipe:
    def __init__(self, gain):
        self.unet, self.vae = Denoiser().eval(), Vae().eval()
        self.vae.gain = gain
"""
SCRIPT = """import argparse, time, numpy, torch
from pipeline_networks import Pipe
def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--gain", type=float, default=1.0)
    parser.add_argument("--decay", action="store_true")
    options = parser.parse_args()
    pipe, x = Pipe(options.gain), torch.randn(2, 8)
    with torch.inference_mode():
        for step in range(options.steps):
            if options.decay and step == 1:
                pipe.unet.gain = 0.5
            if options.decay and step == 2:
                pipe.unet.fc.weight *= 0.5
            x = x - pipe.unet(x, t=torch.tensor(step / 10))
        numpy.save("out.npy", pipe.vae.decode(x).numpy())
if __name__ == "__main__":
    main()
"""
# The line of demo.py on which a body starts.
FIRST_LINE = 3


def write_pipeline(folder):
    (folder / "pipeline_networks.py").write_text(NETWORKS)
    (folder / "demo.py").write_text(SCRIPT)
    return folder


def write_script(folder, body):
    """demo.py, with a tensor `x`."""
    start = "import sys, time, threading, torch; from torch import nn\nx = torch.randn(2, 8)\n"
    (folder / "demo.py").write_text(start + textwrap.dedent(body).strip("\n") + "\n")
    return folder
