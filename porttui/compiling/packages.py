"""Precompile a Mojo package into the shared cache."""

import subprocess
from pathlib import Path

from porttui.compiling.failures import MojoError, read_diagnostics
from porttui.prims.packages import cached_package
from porttui.toolchain import cache_folder, mojo_executable, version
from porttui.worker.client import raise_if_interrupted


def precompiled(folder: Path) -> Path:
    def precompile(source: Path, output: Path) -> None:
        arguments = ["precompile", "--diagnostic-format", "json", str(source), "-o", str(output)]
        done = subprocess.run(
            [mojo_executable(), *arguments], capture_output=True, text=True, errors="replace"
        )
        raise_if_interrupted("The Mojo compiler", done.returncode, done.stdout + done.stderr)
        if done.returncode:
            raise MojoError(read_diagnostics(done.stdout + done.stderr, source, folder))

    return cached_package(folder, cache_folder() / "packages", version("mojo"), precompile)
