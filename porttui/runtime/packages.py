"""Precompiled Mojo packages, at paths named by their content: MAX remembers a package by its path."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from ..files import digest, file_digest, read_json, write_atomically, write_json
from ..prims.program import Program, source_digest, source_files
from ..toolchain import version
from .mojo import compile_mojo


def packages_of(programs: Iterable[Program]) -> list[Path]:
    """The folders of the Mojo packages that they call."""
    return sorted({source for program in programs for source in program.sources() if source.is_dir()})


def copy_package(folder: Path, copy: Path) -> None:
    for file in source_files(folder):
        (copy / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy / file.relative_to(folder))


def precompiled(folder: Path, cache: Path) -> Path:
    """Its file under `cache`, made if it is missing or damaged. Raises BuildFailed."""

    def path_for(source: Path) -> Path:
        return cache / "packages" / f"k_{digest(source_digest(source), version('mojo-compiler'))}.mojoc"

    path = path_for(folder)
    if path.exists() and read_json(path.with_suffix(".json")).get("digest") == file_digest(path):
        return path
    with tempfile.TemporaryDirectory(prefix="porttui-") as scratch:
        # A snapshot, so that an edit during the build cannot be filed under the old name.
        copy_package(folder, snapshot := Path(scratch) / "kernel")
        path = path_for(snapshot)
        compile_mojo(["precompile", snapshot, "-o", built := Path(scratch) / path.name], {snapshot: folder})
        write_atomically(path, built.read_bytes())
        write_json(path.with_suffix(".json"), {"digest": file_digest(built)})
    return path
