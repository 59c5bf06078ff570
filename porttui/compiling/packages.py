"""Precompiled Mojo packages, at paths named by their content: MAX remembers a package by its path."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from porttui.compiling.failures import MojoError, read_diagnostics
from porttui.files import digest, file_digest, read_json, write_atomically, write_json
from porttui.prims.program import source_digest, source_files
from porttui.toolchain import cache_folder, mojo_executable, version
from porttui.worker.client import raise_if_interrupted


def _path_for(folder: Path) -> Path:
    return cache_folder() / "packages" / f"k_{digest(source_digest(folder), version('mojo'))}.mojoc"


def precompiled(folder: Path) -> Path:
    path = _path_for(folder)
    if path.exists() and read_json(path.with_suffix(".json")).get("digest") == file_digest(path):
        return path
    with tempfile.TemporaryDirectory(prefix="porttui-") as scratch:
        # A snapshot, so that an edit during the build cannot be filed under the old name.
        snapshot = Path(scratch) / "kernel"
        for file in source_files(folder):
            (snapshot / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, snapshot / file.relative_to(folder))
        path = _path_for(snapshot)
        built = Path(scratch) / path.name
        command = [
            mojo_executable(),
            "precompile",
            "--diagnostic-format",
            "json",
            str(snapshot),
            "-o",
            str(built),
        ]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        raise_if_interrupted("The Mojo compiler", done.returncode, done.stdout + done.stderr)
        if done.returncode:
            raise MojoError(read_diagnostics(done.stdout + done.stderr, snapshot, folder))
        write_atomically(path, built.read_bytes())
        write_json(path.with_suffix(".json"), {"digest": file_digest(built)})
    return path
