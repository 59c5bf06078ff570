"""Find each tool that porttui uses, and try it. As a program, this is what nsys is tried on."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from porttui.compat import TESTED
from porttui.errors import PorttuiError
from porttui.profiling import nsight
from porttui.profiling.marks import Marks
from porttui.profiling.recorder import c_compiler
from porttui.profiling.trace import read_trace
from porttui.project import Project
from porttui.runtime.mojo import compile_mojo
from porttui.toolchain import version

_SECONDS = 300
_RANGES = 3
_REINSTALL = "Install porttui again in a fresh environment: pip install ."
_GET_CC = "`mojo build` links with it. Install gcc or clang; on Debian or Ubuntu: apt install gcc"
_MAX = """
from max.driver import CPU, Buffer
from max.engine import InferenceSession
import numpy
InferenceSession(devices=[CPU()])
print(Buffer.from_numpy(numpy.arange(4)).to_numpy().sum())
"""
_GPUS = """
from max.driver import Accelerator, Buffer, accelerator_count
import numpy
for index in range(accelerator_count()):
    device = Accelerator(index)
    assert Buffer.from_numpy(numpy.arange(4)).to(device).to_numpy().sum() == 6
    print(device.architecture_name)
"""


def _output(command: Sequence[object], hint: str, expected: str | None = None) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", timeout=_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else f"no answer in {_SECONDS} s"
        raise PorttuiError(f"{words[0]} cannot be run: {cause}", hint) from None
    if done.returncode or (expected and done.stdout.split()[-1:] != [expected]):
        raise PorttuiError(f"{Path(words[0]).name} fails: {nsight.last_words(done)}", hint)
    return done.stdout.strip()


def _python(source: str, hint: str, expected: str | None = None) -> str:
    return _output([sys.executable, "-P", "-c", source], hint, expected)


def _caveat(package: str) -> str:
    is_tested = ".".join(version(package).split(".")[:2]) in TESTED[package]
    return "" if is_tested else f"; this version is untested (tested: {', '.join(TESTED[package])})"


def try_max() -> str:
    _python(_MAX, _REINSTALL, "6")
    return f"{version('max')} starts a session on the CPU{_caveat('max')}"


def try_torch() -> str:
    _python("import torch; print(int(torch.arange(4).sum()))", _REINSTALL, "6")
    return f"{version('torch')} runs{_caveat('torch')}"


def try_c_compiler(scratch: Path) -> str:
    if not (compiler := c_compiler()):
        raise PorttuiError(f"not found: {os.environ.get('CC') or 'cc, gcc or clang'}", _GET_CC)
    (scratch / "probe.c").write_text('#include <stdio.h>\nint main(void) { printf("%d", 2 * 3); }\n')
    _output([compiler, scratch / "probe.c", "-o", scratch / "in-c"], _GET_CC)
    _output([scratch / "in-c"], _GET_CC, "6")
    return f"{compiler} builds a program"


def try_mojo(scratch: Path) -> str:
    hint = f"It needs a C compiler. If that works: pip install --force-reinstall mojo=={version('mojo')}"
    (scratch / "probe.mojo").write_text("def main():\n    print(2 * 3)\n")
    try:
        compile_mojo(["build", scratch / "probe.mojo", "-o", scratch / "in-mojo"], {scratch: scratch})
    except PorttuiError as error:
        raise PorttuiError(f"mojo fails: {error.message}", hint) from None
    _output([scratch / "in-mojo"], hint, "6")
    return f"{version('mojo')} builds a program"


def _found(tool: str, project: Project | None, without: str) -> Path:
    if path := nsight.find(tool, project):
        return path
    raise PorttuiError(f"not found; {without}", nsight.HOW_TO_GET[tool])


def try_nsys(scratch: Path, project: Project | None) -> str:
    nsys = _found("nsys", project, "`profile` uses its own timers")
    number = nsight.version(nsys)
    try:
        report = nsight.record(nsys, [sys.executable, "-P", "-m", __name__, number], scratch)
        count = len(read_trace(nsight.export(nsys, report, scratch), "its trace").ranges)
    except PorttuiError as error:
        raise PorttuiError(f"{nsys} {number}: {error.message}", nsight.HOW_TO_GET["nsys"]) from None
    if count != _RANGES:
        raise PorttuiError(f"{nsys} {number} kept {count} of {_RANGES} ranges", nsight.HOW_TO_GET["nsys"])
    return f"{nsys} {number} records NVTX ranges"


def try_ncu() -> str:
    ncu = _found("ncu", None, "only `profile --ncu` needs it")
    return f"{ncu} {nsight.version(ncu)} starts; it profiles only on an NVIDIA GPU"


def try_gpu(project: Project | None) -> str:
    hint = "A GPU needs a driver that MAX supports: see docs.modular.com/max/packages"
    if not (found := _python(_GPUS, hint).split()):
        raise PorttuiError("MAX finds none, so ports run only on the CPU{_caveat('max')}", hint)
    if project and int(project.device.partition(":")[2] or 0) >= len(found):
        message = f"port.toml asks for {project.device}, and MAX finds {len(found)}"
        raise PorttuiError(message, "GPUs are numbered from 0.")
    hint = f"The reference runs on the GPU too: install a GPU build of torch {version('torch')}."
    if _python("import torch; print(torch.cuda.is_available())", hint).endswith("False"):
        raise PorttuiError(f"MAX finds {', '.join(found)}, but PyTorch finds none", hint)
    return f"{', '.join(found)}, seen by MAX and PyTorch"


if __name__ == "__main__":
    marks = Marks(sys.argv[1])
    for _ in range(_RANGES):
        marks.push(b"probe")
        marks.pop()
