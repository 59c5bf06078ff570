"""Compile programs, and the Mojo packages that they call, into one MEF."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..prims.compiler import Request, run_compiler
from ..prims.packages import cached_package, packages_of
from ..prims.program import Program
from .errors import PackageError
from .files import cache_folder
from .targets import target

# The `mojo` command may not be on the PATH.
_MOJO = [sys.executable, "-P", "-c", "from mojo._entrypoints import exec_mojo; exec_mojo()"]


def keyed(programs: Iterable[Program]) -> dict[str, Program]:
    """By the names of their graphs."""
    return {f"g{program.fingerprint()}": program for program in dict.fromkeys(programs)}


def _failure(what: str, printed: str, status: int) -> PackageError:
    lines = printed.strip().splitlines()
    telling = [line for line in lines if "error" in line.lower() or "constraint failed" in line] or lines
    return PackageError(f"{what}: {' '.join(telling[-6:])[-900:] or f'exit code {status}'}")


def _precompiled(folder: Path) -> Path:
    def precompile(source: Path, output: Path) -> None:
        command = [*_MOJO, "precompile", str(source), "-o", str(output)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            printed = done.stderr.replace(str(source), str(folder))
            raise _failure(f"Mojo cannot compile {folder}", printed, done.returncode)

    return cached_package(folder, cache_folder() / "kernels", target("cpu")["max"], precompile)


def compile_graphs(
    programs: Mapping[str, Program], mef: Path, device: str, virtual: str | None = None
) -> None:
    """`virtual` is a GPU architecture that this machine need not have."""
    packages = {folder: _precompiled(folder) for folder in packages_of(programs.values())}
    with tempfile.TemporaryDirectory(prefix="porttui-") as scratch:
        done = run_compiler(Request(dict(sorted(programs.items())), packages, device, virtual), Path(scratch))
        if done.status or done.errors:
            raised = "".join(f"\nerror: {error}" for error in done.errors.values())
            raise _failure("MAX cannot compile the model", done.printed + raised, done.status)
        shutil.copyfile(done.mef, mef)
