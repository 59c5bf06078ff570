"""Export real models, and measure the packages in an environment that has only MAX.

    python benchmarks/export.py MODELS WORK [packages] [sizes] [startup] [dynamic] [gpu]

MODELS is filled by benchmarks/models.py. WORK keeps the projects and the environments between runs.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from commands import porttui, run_steps

from porttui.checking.compare import compare
from porttui.toolchain import version

ROOT = Path(__file__).parents[1]
STARTS = {
    "export": "import resnet_50_max; resnet_50_max.load()(x)",
    "PyTorch": "import torch; torch.set_grad_enabled(False); "
    "torch.jit.load(folder + '/traced.pt')(torch.from_numpy(x))",
    "onnxruntime": "import onnxruntime; "
    "onnxruntime.InferenceSession(folder + '/model.onnx').run(None, {'pixel_values': x})",
}
SHAPES = [(1, 3, 224, 224), (3, 3, 224, 224), (8, 3, 224, 224), (1, 3, 320, 416)]
AT_SHAPES = """
import json, sys, time, numpy as np
model, seconds = __import__(sys.argv[1]).load(), []
for name, x in np.load("shapes.npz").items():
    for _ in range(6):
        start = time.perf_counter()
        [y] = model(x).values()
        seconds.append(time.perf_counter() - start)
    np.save(name, y)
print(json.dumps([model.compiled, np.reshape(seconds, (-1, 6)).tolist()]))
"""


def run(*command, cwd=None):
    return subprocess.run(
        list(map(str, command)), cwd=cwd, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def environment(folder, *requirements):
    if not folder.exists():
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin/pip", "install", "--quiet", "--upgrade", "pip")  # pip 23 cannot resolve max[serve].
        run(folder / "bin/pip", "install", "--quiet", *requirements)
    return folder / "bin/python"


def fresh(work):
    return environment(work / "fresh", f"max=={version('max')}")


def project(folder, model, settings=""):
    if not (folder / "port.toml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        porttui(folder, "init", model, "--inputs", model.with_name("inputs.npz"))
        with (folder / "port.toml").open("a") as file:
            file.write(settings)
    return folder


def finished_demo(folder):
    if not (folder / "port.toml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        porttui(folder, "init", "--demo")
        kernel = folder / porttui(folder, "scaffold", "demo::softsplat")["path"]
        head, end, _ = kernel.read_text().partition("    ) raises:\n")
        kernel.write_text(head + end + (ROOT / "docs/examples/softsplat.body.mojo").read_text())
    return folder


def installed(work, folder, *options):
    """Export the project, install the package, and return its name."""
    name = f"{folder.name.replace('-', '_')}_max"
    porttui(folder, "export", "out", "--name", name, *options)
    run(fresh(work), "-m", "pip", "install", "--quiet", folder / "out")
    return name


def megabytes(*paths):
    return int(run("du", "-scb", *paths).split()[-2]) / 1e6


def packages(models, work):
    absent = "import importlib.util as u; assert not any(map(u.find_spec, ['torch', 'onnx', 'porttui']))"
    run(fresh(work), "-c", absent, cwd=work)
    for model in ("resnet-50", "dinov2-small", "demo"):
        folder = work / model
        finished_demo(folder) if model == "demo" else project(folder, models / model / "traced.pt")
        name = installed(work, folder, *["--serve"] * (model == "resnet-50"))
        verdict = json.loads(run(fresh(work), "-m", f"{name}.selftest", "--json", cwd=work))
        package = folder / "out" / name
        lines = len((package / "model.py").read_text().splitlines())
        weights = megabytes(package / "weights.safetensors")
        print(
            f"{model}: self-test error {max(output['error'] for output in verdict['outputs']):.1e}, "
            f"{verdict['compiled']} graphs compiled, {lines} lines; "
            f"{megabytes(package):.0f} MB, of which weights {weights:.0f} MB",
            flush=True,
        )


def sizes(models, work):
    fresh(work)
    weights = list(work.glob("fresh/**/*_max/weights.safetensors"))
    print(f"MAX and the packages, less weights: {megabytes(work / 'fresh') - megabytes(*weights):.0f} MB")
    python = environment(work / "with-torch", f"torch=={version('torch').partition('+')[0]}", "numpy")
    build = run(python, "-c", "import torch; print(torch.__version__)").strip()
    print(f"PyTorch {build}: {megabytes(work / 'with-torch'):.0f} MB")


def startup(models, work):
    """From before the process is made to its first result. The first round only warms the disk cache."""
    seconds = {side: [] for side in STARTS}
    for _ in range(8):
        for side, code in STARTS.items():
            script = (
                "import os, sys, time, numpy as np; folder = sys.argv[1]; "
                f"x = np.load(folder + '/inputs.npz')['pixel_values']; {code}; "
                "print(time.monotonic(), flush=True); os._exit(0)"
            )
            python, start = fresh(work) if side == "export" else sys.executable, time.monotonic()
            seconds[side].append(float(run(python, "-c", script, models / "resnet-50", cwd=work)) - start)
    medians = {side: statistics.median(times[1:]) for side, times in seconds.items()}
    for side, times in seconds.items():
        spread = f"{min(times[1:]):.2f}-{max(times[1:]):.2f}"
        print(
            f"{side}: {medians[side]:.2f} s ({spread}), {medians[side] / medians['PyTorch']:.2f} of PyTorch's"
        )


def dynamic(models, work):
    import torch

    traced = models / "resnet-50/traced.pt"
    folder = project(
        work / "resnet-any", traced, "[model.dynamic]\nx = { batch = 0, height = 2, width = 3 }\n"
    )
    name = installed(work, folder)
    inputs = {f"at{i}": np.random.default_rng(i).standard_normal(s, np.float32) for i, s in enumerate(SHAPES)}
    np.savez(folder / "shapes.npz", **inputs)
    compiled, seconds = json.loads(run(fresh(work), "-c", AT_SHAPES, name, cwd=folder))
    print(f"{compiled} graphs compiled")
    original = torch.jit.load(traced)
    for (key, x), (first, *later) in zip(inputs.items(), seconds, strict=True):
        with torch.no_grad():
            found = compare(np.load(folder / f"{key}.npy"), original(torch.from_numpy(x)).numpy())
        assert found.match and not compiled
        print(f"{x.shape}: error {found.error:.1e}; first call {first:.3f} s, then {min(later):.3f} s")


def gpu(models, work):
    """Only compiles, and a small model: MAX's own convolutions take many minutes for ResNet-50."""
    import torch
    from torch import nn

    (folder := work / "small").mkdir(exist_ok=True)
    net, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2)), torch.randn(1, 3, 16, 16)
    if not (folder / "traced.pt").exists():
        torch.jit.trace(net, x).save(str(folder / "traced.pt"))
        np.savez(folder / "inputs.npz", x.numpy())
    project(folder, folder / "traced.pt")
    targets = ("--target", "sm_90", "--target", "gfx942")
    print(porttui(folder, "export", "out", "--name", "small", *targets)["builds"])


if __name__ == "__main__":
    run_steps(__doc__, packages, sizes, startup, dynamic, gpu)
