"""Every command, each in a fresh process with the import cached, on every form of model."""

import itertools
import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import porttui
from onnx_models import normal, save_onnx

pytestmark = pytest.mark.slow

SOURCE = """
import sys, torch

@torch.library.custom_op("matrix::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2

twice.register_fake(lambda x: torch.empty_like(x))

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(8, 8)

    def forward(self, x):
        return {op}(self.fc(x))

def build():
    return Net().eval(), (torch.randn(2, 8),)

if __name__ == "__main__":
    net, example = build()
    torch.jit.trace(net, example).save("model.pt")
    torch.export.save(torch.export.export(net, example), "model.pt2")
"""
# With a guard, state, and a function that leaves PyTorch.
RESEARCH = """
import torch

def twice(x):
    return torch.from_numpy(x.numpy() * 2)

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.last = torch.nn.Linear(8, 8), None

    def forward(self, x):
        assert x.max() < 100
        self.last = twice(self.fc(x if self.last is None else x + self.last))
        return self.last

def build():
    return Net().eval(), (torch.randn(2, 8),)
"""
ONNX = "g (float[2,8] x) => (float[2,8] y) {{ a = Gemm<transB=1>(x, w, b) y = {op}(a) }}"
BODIES = {
    "matrix::twice": "return 2 * x.load[width](index)",
    "python::twice": "return 2 * x.load[width](index)",
    "ai.onnx.ml::Binarizer": "return input_0_lanes.gt(0).cast[y.dtype]()",
}
FORMS = {"onnx": "model.onnx", "torchscript": "model.pt", "pt2": "model.pt2", "factory": "net.py:build"}


def start(folder, form, is_custom):
    """Returns the op that follows the linear layer."""
    np.savez(folder / "other.npz", x=normal(2, 8, seed=1))
    if form == "research":
        (folder / "net.py").write_text(RESEARCH)
        porttui(folder, "init", "net.py:build")
        return "python::twice"
    if form == "onnx":
        text = ONNX.format(op="ai.onnx.ml.Binarizer" if is_custom else "Tanh")
        save_onnx(folder / "model.onnx", text, {"w": normal(8, 8) / 3, "b": normal(8)})
    else:
        (folder / "net.py").write_text(SOURCE.format(op="twice" if is_custom else "torch.tanh"))
    is_saved = form in ("torchscript", "pt2")
    if is_saved:
        subprocess.run([sys.executable, "-W", "ignore", "net.py"], cwd=folder, check=True)
    porttui(folder, "init", FORMS[form], *["--import", "net"] * (is_saved and is_custom))
    return "Tanh" if not is_custom else "ai.onnx.ml::Binarizer" if form == "onnx" else "matrix::twice"


@pytest.mark.parametrize(
    ("form", "is_custom"), [*itertools.product(FORMS, [False, True]), ("research", True)]
)
def test_every_command(tmp_path, form, is_custom):
    def command(*arguments, code=0):
        return porttui(tmp_path, *arguments, "--json", code=code).json

    op = start(tmp_path, form, is_custom)
    nodes = command("report")["nodes"]
    assert nodes["fallback"] == is_custom
    assert command("run", "--inputs", "other.npz")["match"]
    assert command("verify")["passed"] == nodes["total"] - is_custom
    assert command("bench", "--quick", "--rounds", "8")["sides"]["port"]["median_ms"] > 0
    assert command("profile", "--quick")["ops"]
    assert command("tune")["ok"]
    assert (tmp_path / command("repro", "Gemm")["path"]).exists()

    kernel = tmp_path / command("scaffold", op)["path"]
    # Without its comments, which name the model's lines, the kernel is compiled once for all forms.
    source = re.sub(r"(?m)^ *#.*\n", "", re.sub(r"return .*# TODO.*", BODIES.get(op, ""), kernel.read_text()))
    kernel.write_text(source + "\ndef broken(:\n")
    assert command("build", op, code=1)["kernels"][0]["reason"] == "compile"
    kernel.write_text(source)
    assert command("test", op)["kernels"][0]["check"] == "pass"
    assert command("use", op, "mojo")["nodes"]["mojo"] == 1
    assert command("run", "--require-max")["unproven"] == 0
    assert command("export", "out", "--name", "ported", "--quick")["match"]
    assert len(command("history")["runs"]) == 2
    assert command("clean")["ok"]
