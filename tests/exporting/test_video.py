"""An upscaler, an interpolator and a recurrent model, ported at 32x32, on frames of other sizes."""

import runpy
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from exporting.packages import module, python
from helpers import porttui
from media.clips import decoded, pixels_of, save_video, scene, sound_of
from PIL import Image

from porttui.tui.snapshot import read_report
from porttui.tui.tabs.clip import draw_clip

pytestmark = pytest.mark.slow

# All call the same graphs, so MAX compiles them once.
MODELS = """
import torch
from torch import nn

def conv(inputs, outputs):
    return nn.Conv2d(inputs, outputs, 3, padding=1)

class Blend(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = conv(3, 3)

    def forward(self, first, second):
        return first + self.conv(second)

class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.read, self.keep, self.write = conv(3, 6), conv(6, 6), conv(6, 3)

    def forward(self, frame, hidden):
        hidden = self.read(frame).relu() + self.keep(hidden)
        return frame + self.write(hidden), hidden

class Up(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(conv(3, 8), nn.ReLU(), conv(8, 12), nn.PixelShuffle(2))
        nn.init.constant_(self.body[2].bias, 0.25)

    def forward(self, x):
        return (y := self.body(x)) + y

class Drifting(nn.Module):
    '''The import does not see its error, which is too small for one call to show.'''

    def forward(self, frame, hidden):
        hidden = hidden + hidden if torch.compiler.is_exporting() else hidden + hidden + 2e-6
        return frame + hidden, frame + hidden

def drifting():
    return Drifting(), (torch.rand(1, 3, 32, 32), torch.rand(1, 3, 32, 32))

def up():
    torch.manual_seed(0)
    return Up(), (torch.rand(1, 3, 32, 32),)

def pair():
    torch.manual_seed(0)
    return Blend(), (torch.rand(1, 3, 32, 32), torch.rand(1, 3, 32, 32))

def recurrent():
    torch.manual_seed(0)
    return Recurrent(), (torch.rand(1, 3, 32, 32), torch.rand(1, 6, 32, 32))
"""
PARTS = ("up", "pair", "recurrent")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("video")
    (folder / "nets.py").write_text(MODELS)
    save_video(folder / "in.mp4", scene(5, 40, 70), sound="aac")
    for part in PARTS:
        (folder / part).mkdir()
        (folder / part / "port.toml").write_text(
            f'[model]\npath = "../nets.py:{part}"\ninputs = "../in.mp4"\n'
        )
    assert porttui(folder, "export", "out", "--name", "clips", "--quick", "--json").json["any_size"]
    return folder


def in_pytorch(folder, part, pixels):
    net = runpy.run_path(folder / "nets.py")[part]()[0].requires_grad_(False)
    frames = list(torch.from_numpy(pixels).permute(0, 3, 1, 2)[:, None] / 255)
    results, hidden = [], torch.zeros(1, 6, *pixels.shape[1:3])
    for index, frame in enumerate(frames):
        if part == "recurrent":
            frame, hidden = net(frame, hidden)
        elif part == "up":
            frame = net(frame)
        elif index:
            results.append(net(frames[index - 1], frame))
        results.append(frame)
    return (torch.cat(results).permute(0, 2, 3, 1).clamp(0, 1) * 255).round().numpy()


def saved(folder):
    return np.stack([Image.open(file) for file in sorted(folder.iterdir())])


@pytest.mark.parametrize("part", PARTS)
def test_an_mp4_becomes_an_mp4(folder, tmp_path, part):
    expected = in_pytorch(folder, part, pixels_of(source := folder / "in.mp4"))
    for name, options in (("out.mp4", []), ("whole", []), ("tiled", ["--tile", 24])):
        done = module(folder / "out", "clips", source, tmp_path / name, "--part", part, *options)
        assert ("exactly" in done.stderr) == bool(options) and "compil" not in done.stderr
    for name in ("whole", "tiled"):
        assert np.abs(saved(tmp_path / name) - expected).max() <= 1
    assert pixels_of(tmp_path / "out.mp4").shape == expected.shape
    assert sound_of(tmp_path / "out.mp4") == sound_of(source)


def test_a_picture_of_an_odd_size(folder, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 75, 106, 3), np.uint8)
    Image.fromarray(pixels[0]).save(source := tmp_path / "in.png")
    assert module(folder / "out", "clips", source, tmp_path / "out.png", "--part", "up").stderr == ""
    assert np.abs(Image.open(tmp_path / "out.png") - in_pytorch(folder, "up", pixels)[0]).max() <= 1


def test_the_parts_share_one_runtime(folder):
    assert len(list(folder.glob("out/**/runtime"))) == 1
    assert (
        "parts pair, recurrent, up"
        in module(folder / "out", "clips", "../in.mp4", "../o.mp4", returns=2).stderr
    )


def test_a_missing_extra_is_named(folder):
    code = "import runpy; sys.modules['av'] = None; runpy.run_module('clips', run_name='__main__')"
    error = python(folder / "out", code, "../in.mp4", "../out.mp4", "--part", "up", returns=2).stderr
    assert "pip install av" in error and "Traceback" not in error


def test_a_job_that_is_ended_leaves_no_file(folder, tmp_path):
    source = save_video(tmp_path / "in.mp4", [scene(1, 120, 160)[0]] * 1000)
    command = [sys.executable, "-B", "-m", "clips", source, tmp_path / "out.mp4", "--part", "up"]
    with subprocess.Popen(command, cwd=folder / "out") as job:
        while not list(tmp_path.glob(".partial*")) and job.poll() is None:
            time.sleep(0.01)
        job.send_signal(signal.SIGTERM)
    assert job.returncode == 130 and list(tmp_path.iterdir()) == [source]


def test_run_compares_every_frame(folder, tmp_path):
    arguments = ("--inputs", folder / "in.mp4", "--outputs", tmp_path / "out.mp4", "--json")
    result = porttui(folder / "recurrent", "run", *arguments).json
    clip = result["clip"]
    assert result["match"] and len(clip["psnr"]) == 5 and min(clip["psnr"]) > 100 and clip["levels"] < 0.01
    assert "handing back output_1 as hidden" in clip["feed"] and len(decoded(tmp_path / "out.mp4")) == 5
    assert read_report(folder / "recurrent").clip.clip.psnr == clip["psnr"]


def test_run_shows_drift_in_the_state(folder, tmp_path):
    (tmp_path / "port.toml").write_text(f'[model]\npath = "{folder}/nets.py:drifting"\n')
    save_video(tmp_path / "in.mp4", np.zeros((10, 32, 32, 3), np.uint8) + np.uint8(1))
    clip = porttui(tmp_path, "run", "--inputs", "in.mp4", "--json", code=1).json["clip"]
    assert clip["psnr"] == sorted(clip["psnr"], reverse=True) and clip["psnr"][0] - clip["psnr"][-1] > 30
    snapshot = read_report(tmp_path)
    plot = [line.plain for line in draw_clip(SimpleNamespace(snapshot=snapshot, width=47))]
    assert "differs from frame" in plot[1] and snapshot.wrong_inputs() == str(tmp_path / "in.mp4")
    assert len(plot[2].rstrip()) < len(plot[5].rstrip()) < len(plot[7].rstrip()) == 47
