"""An export on pictures and video: its accuracy, memory and speed, and the start of ResNet-50's.

    python benchmarks/video.py WORK [accuracy sizes memory speed]
    python benchmarks/video.py WORK start --resnet MODELS/resnet-50 [--before OLD_EXPORT]

FRAMES sets the length of the 720p clip. The first run exports into WORK, which takes some minutes.
Delete WORK after a change to porttui.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

ISOLATED = "import sys; sys.modules.update(dict.fromkeys(['torch', 'onnx', 'onnxruntime', 'porttui']))\n"
COMMAND = ISOLATED + "import runpy; runpy.run_module('clips', run_name='__main__')"
PARTS = ("up", "pair", "recurrent")


def convs(inputs, width, depth, outputs):
    sizes = [inputs, *[width] * depth]
    layers = [m for a in sizes[:-1] for m in (nn.Conv2d(a, width, 3, padding=1), nn.PReLU(width))]
    return nn.Sequential(*layers, nn.Conv2d(width, outputs, 3, padding=1))


class Up(nn.Module):
    """Real-ESRGAN's compact network, at the size known as SuperUltraCompact."""

    def __init__(self):
        super().__init__()
        self.body = convs(3, 24, 9, 12)

    def forward(self, x):
        return nn.functional.pixel_shuffle(self.body(x), 2) + nn.functional.interpolate(x, scale_factor=2)


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(6, 32, 3, 2, 1), convs(32, 32, 4, 12), nn.PixelShuffle(2))

    def forward(self, first, second):
        return (first + second) / 2 + self.body(torch.cat([first, second], 1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = convs(19, 32, 2, 16), nn.Conv2d(16, 3, 3, padding=1)

    def forward(self, frame, hidden):
        hidden = self.cell(torch.cat([frame, hidden], 1)).tanh()
        return frame + self.head(hidden), hidden


def _made(kind, *channels):
    torch.manual_seed(0)
    return kind().eval(), tuple(torch.rand(1, n, 32, 32) for n in channels)


def up():
    return _made(Up, 3)


def pair():
    return _made(Pair, 3, 3)


def recurrent():
    return _made(Recurrent, 3, 16)


def porttui(folder, *arguments):
    subprocess.run([sys.executable, "-m", "porttui", *map(str, arguments)], cwd=folder, check=True)


def exported(work):
    if not (work / "out").exists():
        for part in PARTS:
            (work / part).mkdir(exist_ok=True)
            (work / part / "port.toml").write_text(f'[model]\npath = "{Path(__file__).resolve()}:{part}"\n')
        porttui(work, "export", "out", "--name", "clips")
    return work / "out"


def scene(index, height, width):
    y, x = np.ogrid[:height, :width]
    waves = [np.sin((x + 3 * index) / n) * np.cos((y - index) / (n + 7)) for n in (9.0, 23.0, 51.0)]
    return (
        128 + 90 * np.stack(waves, -1) + np.random.default_rng(index).normal(0, 2, (height, width, 1))
    ).astype("u1")


def clip(work, count, height, width):
    if not (path := work / f"{count}-{height}.mp4").exists():
        with av.open(path, "w") as container:
            video = container.add_stream("libx264", 30, {"preset": "veryfast"}, height=height, width=width)
            sound = container.add_stream("aac", 48000, layout="mono")
            for index in range(count):
                container.mux(video.encode(av.VideoFrame.from_ndarray(scene(index, height, width))))
                tone = av.AudioFrame.from_ndarray(
                    np.sin(np.arange(1600, dtype="f4") / 9)[None], "fltp", "mono"
                )
                tone.rate, tone.pts, tone.time_base = 48000, 1600 * index, Fraction(1, 48000)
                container.mux(sound.encode(tone))
            container.mux([*video.encode(None), *sound.encode(None)])
    return path


def job(work, part, *arguments):
    """Seconds from the start of the process, its peak memory in MB, and what it printed."""
    # The peak that the kernel reports for a child starts from its parent's.
    peak = "import atexit, pathlib; status = pathlib.Path('/proc/self/status')\n"
    peak += "atexit.register(lambda: print(status.read_text().split('VmHWM:')[1]))\n"
    command = [sys.executable, "-c", peak + COMMAND, *map(str, arguments), "--part", part]
    folder, started = exported(work), time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return (
        time.perf_counter() - started,
        int(done.stdout.splitlines()[1].split()[0]) / 1024,
        done.stderr.strip(),
    )


def tensor(pixels):
    return torch.from_numpy(pixels.copy()).permute(2, 0, 1)[None].contiguous() / 255


def levels(result):
    return (result[0].clamp(0, 1) * 255).round().byte().permute(1, 2, 0).contiguous().numpy()


def in_pytorch(part, path):
    net, before, hidden = globals()[part]()[0], None, None
    with av.open(path) as container:
        for frame in container.decode(video=0):
            x = result = tensor(frame.to_ndarray(format="rgb24"))
            if part == "up":
                result = net(x)
            elif part == "recurrent":
                result, hidden = net(x, torch.zeros(1, 16, *x.shape[2:]) if hidden is None else hidden)
            elif before is not None:
                yield levels(net(before, x))
            before = x
            yield levels(result)


def accuracy(work):
    source = clip(work, 30, 180, 320)
    for part in PARTS:
        job(work, part, source, folder := work / f"frames-{time.time_ns()}")
        job(work, part, source, work / "result.mp4")
        pairs = zip(sorted(folder.iterdir()), in_pytorch(part, source), strict=True)
        apart = [np.abs(np.asarray(Image.open(file), int) - expected).max() for file, expected in pairs]
        with av.open(source) as old, av.open(work / "result.mp4") as new:
            same = [bytes(p) for p in old.demux(audio=0)] == [bytes(p) for p in new.demux(audio=0)]
        print(f"{part}: {len(apart)} frames, at most {max(apart)} level from PyTorch; same sound: {same}")


def sizes(work):
    for height, width in ((75, 106), (2160, 3840)):
        Image.fromarray(pixels := scene(0, height, width)).save(work / "in.png", compress_level=1)
        seconds, peak, notes = job(work, "up", work / "in.png", work / "result.png")
        apart = np.abs(np.asarray(Image.open(work / "result.png"), "i2") - levels(up()[0](tensor(pixels))))
        print(f"{width}x{height}: {apart.max()} level apart; {seconds:.1f} s, {peak:.0f} MB. {notes}")


def memory(work):
    few, many = (job(work, "recurrent", clip(work, n, 180, 320), work / "result.mp4")[1] for n in (100, 1000))
    print(f"Peak memory: {few:.0f} MB for 100 frames, {many:.0f} MB for 1,000: {many / few:.2f} times")


MODEL_ALONE = """
import sys, time, numpy as np, clips
model = clips.load(part="up")
model.open_sizes()
model(x := np.random.default_rng(0).random((1, 3, 720, 1280), "f4"))
started = time.perf_counter(), time.process_time()
for _ in range(int(sys.argv[1])):
    model(x)
print(time.perf_counter() - started[0], time.process_time() - started[1])
"""


def clocks():
    """Seconds, and CPU seconds with those of ended children. Other work moves the second less."""
    return np.array([time.perf_counter(), sum(os.times()[:4])])


def speed(work):
    count = int(os.environ.get("FRAMES", 24))
    source, folder = clip(work, count, 720, 1280), exported(work)
    printed = subprocess.check_output([sys.executable, "-c", MODEL_ALONE, str(count)], cwd=folder)
    alone, started = np.array(list(map(float, printed.split()))), clocks()
    job(work, "up", source, work / "result.mp4")
    whole, started = clocks() - started, clocks()
    with av.open(work / "torch.mp4", "w") as container:
        stream = container.add_stream(
            "libx264", 30, {"preset": "superfast", "crf": "18"}, height=1440, width=2560
        )
        stream.thread_type = "AUTO"
        for pixels in in_pytorch("up", source):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode(None))
    for kind, model, ours, loop in zip(("s", "CPU s"), alone, whole, clocks() - started, strict=True):
        print(f"{count} frames of 720p, in {kind}: model {model:.1f}, job {ours:.1f} ({ours / model:.2f});")
        print(f"    the same loop in PyTorch, without its start, {loop:.1f} ({loop / ours:.2f} of the job)")


def start(work, resnet, before):
    """`before` is an earlier release's export of it, named rn."""
    folder = work / "resnet"
    if not (folder / "out").exists():
        folder.mkdir(exist_ok=True)
        (folder / "port.toml").write_text(
            f'[model]\npath = "{resnet}/traced.pt"\ninputs = "{resnet}/inputs.npz"\n'
        )
        porttui(folder, "export", "out", "--name", "rn")
    net = torch.jit.load(resnet / "traced.pt")
    for weight in net.state_dict().values():
        weight.mul_(1 + torch.rand_like(weight) / 20) if weight.is_floating_point() else None
    save_file(dict(net.state_dict()), new := folder / "new.safetensors")
    files = [file for file in (folder / "out").rglob("*") if file.is_file() and file.suffix != ".pyc"]
    print(f"The package is {sum(file.stat().st_size for file in files) / 1e6:.0f} MB")
    [x] = np.load(resnet / "inputs.npz").values()
    np.savez(folder / "x.npz", x=x)
    sides = {"now": (folder / "out", []), "new weights": (folder / "out", ["--weights", new])}
    sides = ({"before": (before, [])} if before else {}) | sides
    seconds = {side: [] for side in sides}
    # As after `pip install`, the bytecode is on disk.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    for _ in range(16):
        for side, (package, options) in sides.items():
            command = [sys.executable, "-m", "rn", folder / "x.npz", folder / "y.npz", *options]
            started = time.perf_counter()
            subprocess.run(command, cwd=package, check=True, env=environment)
            seconds[side].append(time.perf_counter() - started)
    for side, (_, *times) in seconds.items():
        print(f"Start, {side}: median {statistics.median(times):.2f} s, least {min(times):.2f} s")
    expected = net(torch.from_numpy(x))
    expected = (expected if isinstance(expected, torch.Tensor) else expected[0]).numpy()
    error = np.abs(np.load(folder / "y.npz")["output_0"] - expected).max() / np.abs(expected).max()
    print(f"New weights: {error:.1e} of the largest output from PyTorch")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("steps", nargs="*", default=["accuracy", "sizes", "memory", "speed"])
    parser.add_argument("--resnet", type=Path)
    parser.add_argument("--before", type=Path)
    arguments = parser.parse_args()
    (work := arguments.work.resolve()).mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    for step in arguments.steps:
        start(work, arguments.resnet.resolve(), arguments.before) if step == "start" else globals()[step](
            work
        )
