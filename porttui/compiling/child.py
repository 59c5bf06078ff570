"""Compile programs in a process of their own: MAX never frees a compile's memory.

Its one argument is a folder. It reads request.pickle there, and writes graphs.mef and errors.json.
"""

import os
import pickle
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from max import driver

from porttui.files import digest, write_json
from porttui.prims.program import Program

# GPU architecture prefixes, and the API that each is compiled for.
_APIS = {"sm_": "cuda", "gfx": "hip"}
WHOLE_COMPILE = "*"


@dataclass
class Request:
    programs: dict[str, Program]
    packages: dict[Path, Path]
    device: str
    # Such as "sm_90": compile for a GPU that this machine need not have.
    architecture: str | None = None


def _describe(error: BaseException, sources: list[Path]) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename) in sources]
    while error.__cause__ is not None:
        error = error.__cause__
    return (f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else "") + str(error).strip()


def main(folder: Path) -> None:
    request: Request = pickle.loads((folder / "request.pickle").read_bytes())
    if request.architecture:  # This must come before any device is made.
        driver.set_virtual_device_api(_APIS[request.architecture[:3]])
        driver.set_virtual_device_target_arch(request.architecture)
        driver.set_virtual_device_count(1)

    from max.engine import InferenceSession
    from max.graph import DeviceRef, Graph, Module, ops

    from porttui.prims.buffers import device_named
    from porttui.prims.in_max import add_graph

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
            compiled.export_mef(folder / "graphs.mef")
    write_json(folder / "errors.json", errors)
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
