"""Compile programs into one MEF, in a process of their own: MAX never frees a compile's memory."""

import os
import pickle
import subprocess
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..files import digest, read_json, write_json
from .program import Program

# In place of a program's name, for an error that could be any program's.
WHOLE_COMPILE = "*"
# GPU architecture prefixes, and the API that each is compiled for.
_APIS = {"sm_": "cuda", "gfx": "hip"}
_REQUEST, _ERRORS, _MEF = "request.pickle", "errors.json", "graphs.mef"
# The child imports this very copy of the package, and nothing else from the folder that holds it.
_START = f"""
import sys
sys.path.insert(0, sys.argv[1])
import {__name__.partition(".")[0]}
del sys.path[0]
from {__name__} import in_child
in_child(sys.argv[2])
"""


@dataclass
class Request:
    # By the names that their graphs get.
    programs: dict[str, Program]
    # Each Mojo package's folder, and its precompiled file.
    packages: dict[Path, Path]
    device: str
    # Such as "sm_90": compile for a GPU that this machine need not have.
    architecture: str | None = None


class Outcome(NamedTuple):
    """`mef` exists only if `status` is 0 and there are no errors."""

    mef: Path
    errors: dict[str, str]
    # The process's exit status, and its stderr.
    status: int
    printed: str


def run_compiler(request: Request, scratch: Path) -> Outcome:
    """`scratch` is an empty folder, which gets the MEF."""
    (scratch / _REQUEST).write_bytes(pickle.dumps(request))
    command = [sys.executable, "-P", "-c", _START, str(Path(__file__).parents[2]), str(scratch)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    return Outcome(scratch / _MEF, read_json(scratch / _ERRORS), done.returncode, done.stderr)


def _describe(error: BaseException, sources: list[Path]) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename) in sources]
    while error.__cause__ is not None:
        error = error.__cause__
    return (f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else "") + str(error).strip()


def in_child(scratch: str) -> None:
    from max import driver

    request: Request = pickle.loads(Path(scratch, _REQUEST).read_bytes())
    if request.architecture:  # This must come before any device is made.
        driver.set_virtual_device_api(_APIS[request.architecture[:3]])
        driver.set_virtual_device_target_arch(request.architecture)
        driver.set_virtual_device_count(1)

    from max.engine import InferenceSession
    from max.graph import DeviceRef, Graph, Module, ops

    from .buffers import device_named
    from .in_max import add_graph

    device = device_named(request.device)
    module, errors = Module(), {}
    for name, program in request.programs.items():
        try:
            add_graph(module, name, program, DeviceRef.from_device(device), request.packages)
        except Exception as error:
            errors[name] = _describe(error, program.sources())
    # MAX's own cache ignores graphs' names, and would answer with another compile's: a constant parts them.
    with Graph("names", input_types=[], module=module) as names:
        names.output(ops.constant(np.frombuffer(digest(list(request.programs)).encode(), np.uint8).copy()))
    if not errors:
        try:
            session = InferenceSession(devices=[device])
            compiled = session.compile(module, custom_extensions=list(request.packages.values()))
        except Exception as error:
            errors[WHOLE_COMPILE] = _describe(error, [])
        else:
            compiled.export_mef(Path(scratch, _MEF))
    write_json(Path(scratch, _ERRORS), errors)
    os._exit(0)
