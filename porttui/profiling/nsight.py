"""Find and run NVIDIA's Nsight tools."""

import glob
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from porttui.errors import BAD_INPUT, CHECK_FAILED, MISSING_TOOL, PorttuiError
from porttui.project import Project
from porttui.project.reading import from_home

PRIVATE = "It can hold environment variables, so keep it private."
WITHOUT_NSYS = "`porttui doctor` tries nsys; `porttui profile --timer` does without it."
HOW_TO_GET = {
    "nsys": "Install Nsight Systems (developer.nvidia.com/nsight-systems), or conda-forge's "
    "nsight-compute, which includes it. PORTTUI_NSYS names the program.",
    "ncu": "Install Nsight Compute (developer.nvidia.com/nsight-compute), or conda-forge's "
    "nsight-compute. PORTTUI_NCU names the program.",
}
_USUAL_FOLDERS = (
    "/usr/local/cuda/bin",
    "/opt/nvidia/nsight-systems*/*/bin",
    "/opt/nvidia/nsight-compute/*",
    "/opt/nvidia/nsight-compute/*/host/target-linux-*",
    "/usr/local/cuda-*/bin",
)
_ALLOWED = re.compile(
    r"HOME|PATH|LANG|TMPDIR|CC|CXX|LD_LIBRARY_PATH|PYTHON(PATH|HOME)|VIRTUAL_ENV|CONDA_PREFIX|TORCH_HOME"
    r"|HF_(HOME|HUB_CACHE|HUB_OFFLINE)|PORTTUI_(JOB|CACHE|DEBUG|GPU_GRAPHS)|(XDG|LC|CUDA|MODULAR)_\w+"
    # These change the speed, which must be the same as in `bench`.
    r"|LD_PRELOAD|GLIBC_TUNABLES|(OMP|GOMP|KMP|MKL|ONEDNN|DNNL|MALLOC|PYTORCH)_\w+"
)
_SECRET = re.compile("TOKEN|SECRET|PASSWORD|KEY|CREDENTIAL")


def find(tool: str, project: Project | None = None) -> Path | None:
    """One that the user names must exist; otherwise None means that there is none."""
    variable = f"PORTTUI_{tool.upper()}"
    in_project = project.nsys if project and tool == "nsys" else None
    for source, named in ((variable, os.environ.get(variable)), ("port.toml", in_project)):
        if named:
            if found := shutil.which(from_home(named)):
                return Path(found).absolute()
            message = f"{source} names {named} as {tool}, and there is no such program."
            raise PorttuiError(message, "Correct or remove that setting.", MISSING_TOOL)
    usual = [folder for pattern in _USUAL_FOLDERS for folder in sorted(glob.glob(pattern), reverse=True)]  # noqa: PTH207
    folders = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath), *usual]
    found = shutil.which(tool, path=os.pathsep.join(folders))
    return Path(found).absolute() if found else None


def need(tool: str, purpose: str, project: Project | None = None) -> Path:
    if path := find(tool, project):
        return path
    raise PorttuiError(f"{purpose} needs {tool}, which was not found.", HOW_TO_GET[tool], MISSING_TOOL)


def allowed_environment() -> dict[str, str]:
    """A report stores the environment, so the tools get only what a model needs to run."""
    asked = os.environ.get("PORTTUI_PASS_ENV", "").split(",")
    return {
        name: value
        for name, value in os.environ.items()
        if name in asked or (_ALLOWED.fullmatch(name) and not _SECRET.search(name))
    }


def call(command: Sequence[object], scratch: Path | None = None) -> subprocess.CompletedProcess[str]:
    """The tool's temporary files go to `scratch`, so that a cancelled run leaves none."""
    words = [str(word) for word in command]
    environment = allowed_environment() | ({"TMPDIR": str(scratch)} if scratch else {})
    # Files, as nsys's agent may outlive it and hold a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            child = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=environment)
        except OSError as error:
            message = f"{words[0]} cannot be started: {error.strerror}."
            raise PorttuiError(message, "`porttui doctor` checks the tools.", MISSING_TOOL) from None
        try:
            child.wait()
        finally:
            child.terminate()  # Not kill, which would strand what it started.
            child.wait()
        out.seek(0)
        err.seek(0)
        printed = (file.read().decode(errors="replace") for file in (out, err))
        return subprocess.CompletedProcess(words, child.returncode, *printed)


def last_words(done: subprocess.CompletedProcess[str]) -> str:
    lines = [line.strip() for line in (done.stderr.strip() or done.stdout).splitlines() if line.strip()]
    return " ".join(lines[-2:])[-300:] or f"exit code {done.returncode}"


def version(tool: Path) -> str:
    done = call([tool, "--version"])
    if found := re.search(r"[Vv]ersion (\d{4}\.[\d.]*\d)", done.stdout):
        return found[1]
    message = f"{tool} does not answer as an Nsight tool: {last_words(done)}"
    raise PorttuiError(message, HOW_TO_GET["ncu" if "ncu" in tool.name else "nsys"], MISSING_TOOL)


def record(nsys: Path, command: Sequence[object], scratch: Path, gpu: bool = False) -> Path:
    """Run the command under nsys, and return the .nsys-rep in `scratch`."""
    what = ["--trace=cuda,nvtx", "--cuda-graph-trace=node"] if gpu else ["--trace=nvtx"]
    output = "--output=" + str(scratch / "trace").replace("%", "%%")
    done = call([nsys, "profile", *what, "--sample=none", "--cpuctxsw=none", output, *command], scratch)
    report, stream = scratch / "trace.nsys-rep", scratch / "trace.qdstrm"
    if stream.exists() and not report.exists():  # Debian's nsys cannot find its own importer.
        done = call([_importer(nsys), "--input-file", stream, "--output-file", report], scratch)
    if not report.exists():
        raise PorttuiError(f"nsys wrote no report: {last_words(done)}", WITHOUT_NSYS, CHECK_FAILED)
    return report


def _importer(nsys: Path) -> Path:
    pattern = "host-linux-*/QdstrmImporter"
    for parent in nsys.resolve().parents:
        if found := [*parent.glob(pattern), *parent.glob(f"lib/nsight-systems/{pattern}")]:
            return found[0]
    message = f"{nsys} writes only raw streams, and its QdstrmImporter was not found."
    raise PorttuiError(message, "Install Debian's nsight-systems, not only its -target.", MISSING_TOOL)


def export(nsys: Path, report: Path, scratch: Path) -> Path:
    """The report as SQLite, in `scratch`."""
    database = scratch / "trace.sqlite"
    done = call([nsys, "export", "--type=sqlite", f"--output={database}", report], scratch)
    if done.returncode or not database.exists():
        hint = "If it is whole, it needs an nsys at least as new as the one that wrote it."
        raise PorttuiError(f"nsys cannot read {report}: {last_words(done)}", hint, BAD_INPUT)
    return database
