"""Compile programs into one MEF, in a process of their own: MAX never frees a compile's memory."""

import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..errors import CHECK_FAILED, PorttuiError, describe_exit, raise_if_interrupted
from ..files import digest, read_json, write_json
from ..prims.program import Program
from ..targets import Target

# In place of a program's name, for an error that could be any program's.
WHOLE_COMPILE = "*"
_APIS = {"nvidia": "cuda", "amd": "hip"}
_REQUEST, _ERRORS, MEF = "request.pickle", "errors.json", "graphs.mef"
# The child imports this very copy of the package, and nothing else from the folder that holds it.
_START = f"""
import sys
sys.path.insert(0, sys.argv[1])
import {__name__.partition(".")[0]}
del sys.path[0]
from {__name__} import in_child
in_child(sys.argv[2])
"""


class CompileError(PorttuiError):
    """`causes` maps the label of each node that failed, where that is known, to MAX's own error."""

    def __init__(self, cause: str, causes: dict[int, str] | None = None) -> None:
        super().__init__(f"MAX could not compile it: {cause}", "`porttui verify` finds the op.", CHECK_FAILED)
        self.cause = cause
        self.causes = causes or {}


def summarised(error: str) -> str:
    """The lines of a compiler's output that say what is wrong."""
    lines = [line.strip() for line in error.splitlines() if line.strip()]
    telling = [line for line in lines if "constraint failed" in line] or [
        line for line in lines if "error" in line
    ]
    return " ".join(dict.fromkeys(telling or lines))[:400]


def compile_graphs(
    programs: Mapping[str, Program], packages: Mapping[Path, Path], target: Target, scratch: Path
) -> dict[str, str]:
    """Write MEF in the empty folder `scratch`, with graphs of the given names; or return errors by name.

    `packages` maps each Mojo package's folder to its precompiled file.
    """
    (scratch / _REQUEST).write_bytes(pickle.dumps((programs, packages, target)))
    command = [sys.executable, "-P", "-c", _START, str(Path(__file__).parents[2]), str(scratch)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    status, printed, errors = done.returncode, done.stderr, read_json(scratch / _ERRORS)
    raise_if_interrupted("The MAX compiler", status, printed)
    if status == 1:  # Not the program's fault.
        cause = printed.strip().rpartition("\n")[2][-300:] or describe_exit(status)
        raise PorttuiError(f"The MAX compiler stopped: {cause}", "Check free memory and disk.", CHECK_FAILED)
    if status:
        errors = {WHOLE_COMPILE: f"the compiler crashed ({describe_exit(status)})"}
    if WHOLE_COMPILE in errors:  # Some errors are only printed.
        telling = [line for line in printed.splitlines() if "error" in line or "constraint failed" in line]
        errors[WHOLE_COMPILE] = "\n".join([errors[WHOLE_COMPILE], *telling])
    raise_if_interrupted("The MAX compiler", len(errors), "\n".join(errors.values()))
    return errors


def _describe(error: BaseException, sources: list[Path]) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename) in sources]
    while error.__cause__ is not None:
        error = error.__cause__
    return (f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else "") + str(error).strip()


def in_child(scratch: str) -> None:
    from max import driver

    programs, packages, target = pickle.loads(Path(scratch, _REQUEST).read_bytes())
    if target.is_virtual:  # This must come before any device is made.
        driver.set_virtual_device_api(_APIS[target.vendor])
        driver.set_virtual_device_target_arch(target.architecture)
        driver.set_virtual_device_count(1)

    from max.engine import InferenceSession
    from max.graph import DeviceRef, Graph, Module, ops

    from ..prims.buffers import device_named
    from ..prims.in_max import add_graph

    device = device_named(target.device)
    module, errors = Module(), {}
    for name, program in programs.items():
        try:
            add_graph(module, name, program, DeviceRef.from_device(device), packages)
        except Exception as error:
            errors[name] = _describe(error, program.sources())
    # MAX's own cache ignores graphs' names, and would answer with another compile's: a constant parts them.
    with Graph("names", input_types=[], module=module) as names:
        names.output(ops.constant(np.frombuffer(digest(list(programs)).encode(), np.uint8).copy()))
    if not errors:
        try:
            session = InferenceSession(devices=[device])
            compiled = session.compile(module, custom_extensions=list(packages.values()))
        except Exception as error:
            errors[WHOLE_COMPILE] = _describe(error, [])
        else:
            compiled.export_mef(Path(scratch, MEF))
    write_json(Path(scratch, _ERRORS), errors)
    os._exit(0)
