"""The stand-in itself, and what needs no compile: a GPU that is missing or too old, and a CPU-only kernel."""

import json
import subprocess
import sys
from pathlib import Path

from helpers import porttui
from onnx_models import save_onnx
from standin.environment import HERE, environment

from porttui.jobs.scaffold import scaffold
from porttui.project import load_project


def gpu_check(env, device="gpu"):
    command = [sys.executable, "-P", "-m", "porttui.profiling.gpu_check", device]
    return json.loads(subprocess.run(command, env=env, capture_output=True, check=True).stdout)["error"]


def test_it_computes_and_refuses_as_a_gpu_does(tmp_path):
    command = [HERE.parents[1] / "scripts" / "standin", sys.executable, HERE / "check_driver.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Ran 0 tests" not in done.stderr, done.stderr


def test_an_old_driver_is_named():
    env = environment(driver=550)
    del env["MODULAR_NVPTX_COMPILER_PATH"]
    error = gpu_check(env)
    assert "too old" in error["message"] and "550" in error["message"] and error["exit_code"] == 3


def test_a_missing_library_is_named(tmp_path):
    env = environment()
    (tmp_path / "libcuda.so.1").symlink_to(env["CUDA_STANDIN_DRIVER"])
    (tmp_path / "libnvidia-ml.so.1").write_text("damaged")
    assert (
        "lacks the library libnvidia-ml.so.1"
        in gpu_check(env | {"LD_LIBRARY_PATH": str(tmp_path)})["message"]
    )


def test_a_gpu_beyond_the_last_is_an_error():
    assert "MAX finds only 2" in gpu_check(environment(gpus=2), "gpu:2")["message"]


def test_an_export_for_a_gpu_names_a_cpu_only_kernel(tmp_path):
    save_onnx(tmp_path / "m.onnx", "g (float[4] x) => (float[4] y) { y = Neg(x) }")
    (tmp_path / "port.toml").write_text('[model]\npath = "m.onnx"\n[ops.Neg]\nuse = "mojo"\n')
    file = Path(scaffold(load_project(tmp_path), "Neg", pattern="scatter").path)
    head, end, _ = file.read_text().partition("    ) raises:\n")
    file.write_text(f"{head}{end}        for i in range(4):\n            y[i] = -x[i]\n")
    refused = porttui(tmp_path, "export", "out", "--name", "neg", "--target", "sm_90", code=2)
    assert "kernels/neg/kernel.mojo is CPU-only" in refused.stderr and not (tmp_path / "out").exists()


FOR_CUDA = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.ramp = torch.nn.Linear(4, 4), torch.arange(4.0, device="cuda")

    def forward(self, x):
        return self.linear(x) + self.ramp + torch.ones(4).cuda() + torch.ones(4).to("cuda:0")

def build():
    return Net().cuda(), (torch.randn(2, 4, device=torch.device("cuda")),)
"""


def test_a_model_written_for_cuda_is_imported(tmp_path):
    (tmp_path / "net.py").write_text(FOR_CUDA)
    (tmp_path / "port.toml").write_text('[model]\npath = "net.py:build"\n[run]\ndevice = "gpu"\n')
    assert porttui(tmp_path, "report", "--json", env=environment()).json["torch_free"]
