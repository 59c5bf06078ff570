"""Compile programs into one MEF, in a process of their own: MAX never frees a compile's memory."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..prims.program import Program, source_digest
from .errors import PackageError
from .files import ROOT, cache_folder, digest
from .targets import target

GPU_APIS = {"sm_": "cuda", "gfx": "hip"}


def keyed(programs: Iterable[Program]) -> dict[str, Program]:
    """By the names of their graphs."""
    return {f"g{program.fingerprint()}": program for program in dict.fromkeys(programs)}


def _run(command: list[str], what: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        lines = done.stderr.strip().splitlines()
        telling = [line for line in lines if "error" in line.lower() or "constraint failed" in line] or lines
        raise PackageError(f"{what}: {' '.join(telling[-6:])[-900:] or f'exit code {done.returncode}'}")


def _precompiled(folder: Path) -> Path:
    """At a path named by its content, since MAX remembers a package by its path."""
    path = cache_folder() / "kernels" / f"k_{digest(source_digest(folder), target('cpu')['max'])}.mojoc"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            source, built = shutil.copytree(folder, Path(scratch) / "kernel"), Path(scratch) / path.name
            mojo = [sys.executable, "-P", "-c", "from mojo._entrypoints import exec_mojo; exec_mojo()"]
            _run([*mojo, "precompile", str(source), "-o", str(built)], f"Mojo cannot compile {folder}")
            built.replace(path)
    return path


def compile_graphs(
    programs: Mapping[str, Program], mef: Path, device: str, virtual: str | None = None
) -> None:
    """`virtual` is a GPU architecture that this machine need not have."""
    folders = sorted({source for p in programs.values() for source in p.sources() if source.is_dir()})
    request = dict(sorted(programs.items())), {f: _precompiled(f) for f in folders}, mef, device, virtual
    with tempfile.NamedTemporaryFile() as file:
        file.write(pickle.dumps(request))
        file.flush()
        start = (
            f"import sys; sys.path.insert(0, sys.argv[1]); import {__name__} as c; c.in_child(sys.argv[2])"
        )
        _run([sys.executable, "-P", "-c", start, str(ROOT.parent), file.name], "MAX cannot compile the model")


def in_child(request: str) -> None:
    import numpy as np
    from max import driver

    programs, packages, mef, device_name, virtual = pickle.loads(Path(request).read_bytes())
    if virtual:  # This must come before any device is made.
        driver.set_virtual_device_api(GPU_APIS[virtual[:3]])
        driver.set_virtual_device_target_arch(virtual)
        driver.set_virtual_device_count(1)

    from max.engine import InferenceSession
    from max.graph import DeviceRef, Graph, Module, ops

    from ..prims.buffers import device_named
    from ..prims.in_max import add_graph

    device, module = device_named(device_name), Module()
    for name, program in programs.items():
        add_graph(module, name, program, DeviceRef.from_device(device), packages)
    # MAX's own cache ignores graphs' names, and could answer with another compile's. A constant stops it.
    with Graph("names", input_types=[], module=module) as names:
        names.output(ops.constant(np.frombuffer(digest(list(programs)).encode(), np.uint8).copy()))
    session = InferenceSession(devices=[device])
    session.compile(module, custom_extensions=list(packages.values())).export_mef(mef)
    os._exit(0)
