"""Find each tool that porttui uses, and try it. As a program, this is what nsys is tried on."""

import json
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
    """In a process of its own, since a driver can crash it."""
    device = project.device if project and project.device != "cpu" else "gpu"
    hint = "docs.modular.com/max/packages lists the GPUs and drivers that MAX supports."
    printed = _output([sys.executable, "-P", "-m", "porttui.profiling.gpu_check", device], hint)
    found = json.loads(printed.splitlines()[-1])
    if "error" in found:
        raise PorttuiError(**found["error"])
    has_torch = _python("import torch; print(torch.cuda.is_available())", _REINSTALL).endswith("True")
    without = "" if has_torch else "; PyTorch sees no GPU, so the reference and the fallback run on the CPU"
    return f"{found['summary']}{without}"


if __name__ == "__main__":
    marks = Marks(sys.argv[1])
    for _ in range(_RANGES):
        marks.push(b"probe")
        marks.pop()
