"""Compile all that is missing at once, and find out which programs are to blame if that fails."""

import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from porttui import progress
from porttui.compiling import store
from porttui.compiling.child import WHOLE_COMPILE, Request
from porttui.compiling.failures import MojoError
from porttui.compiling.packages import precompiled
from porttui.errors import CHECK_FAILED, PorttuiError
from porttui.files import read_json
from porttui.prims.program import Program
from porttui.text import plural
from porttui.toolchain import KERNEL_LIBRARY, configure_environment
from porttui.worker.client import describe_exit, raise_if_interrupted


@dataclass
class Totals:
    graphs: int = 0
    seconds: float = 0.0


# What this process has had to compile.
totals = Totals()


@contextmanager
def compiled(
    programs: Mapping[str, Program], device: str, architecture: str | None = None
) -> Iterator[tuple[Path, dict[str, str]]]:
    """One uncached compile. Yields a temporary MEF, with graphs of the given names, and any errors by name.

    An error under WHOLE_COMPILE could be any program's. With any error there is no MEF.
    """
    configure_environment()
    started = time.monotonic()
    text = f"compiling {plural(len(programs), 'graph')} for MAX"
    progress.step(text)
    folders = sorted(
        {source for program in programs.values() for source in program.sources() if source.is_dir()}
    )
    request = Request(
        dict(programs), {folder: precompiled(folder) for folder in folders}, device, architecture
    )
    with tempfile.TemporaryDirectory(prefix="porttui-") as scratch:
        folder = Path(scratch)
        (folder / "request.pickle").write_bytes(pickle.dumps(request))
        command = [sys.executable, "-P", "-m", "porttui.compiling.child", scratch]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        raise_if_interrupted("The MAX compiler", done.returncode, done.stderr)
        if done.returncode == 1:  # Not the program's fault.
            cause = done.stderr.strip().rpartition("\n")[2][-300:] or describe_exit(done.returncode)
            raise PorttuiError(
                f"The MAX compiler stopped: {cause}", "Check free memory and disk.", CHECK_FAILED
            )
        errors = read_json(folder / "errors.json")
        if done.returncode:
            errors = {WHOLE_COMPILE: f"the compiler crashed ({describe_exit(done.returncode)})"}
        if WHOLE_COMPILE in errors:  # Some errors are only printed.
            printed = [
                line for line in done.stderr.splitlines() if "error" in line or "constraint failed" in line
            ]
            errors[WHOLE_COMPILE] = "\n".join([errors[WHOLE_COMPILE], *printed])
        raise_if_interrupted("The MAX compiler", len(errors), "\n".join(errors.values()))
        totals.graphs += len(programs)
        totals.seconds += time.monotonic() - started
        yield folder / "graphs.mef", errors


def _is_the_users(program: Program) -> bool:
    return any(not source.is_relative_to(KERNEL_LIBRARY) for source in program.sources())


def compile_into_store(programs: dict[str, Program], device: str) -> None:
    """Afterwards the store holds a graph or an error for each key."""
    if not programs:
        return
    errors = {key: error for key, program in programs.items() if (error := _syntax_error(program))}
    if not errors:
        with compiled(programs, device) as (mef, errors):
            if any(store.key_of(program, device) != key for key, program in programs.items()):
                raise PorttuiError("A kernel was edited while it compiled.", "Try again.", CHECK_FAILED)
            if not errors:
                store.save_bundle(mef, list(programs))
                return
    if WHOLE_COMPILE in errors and len(programs) > 1:
        suspects = [key for key, program in programs.items() if _is_the_users(program)]
        if len(suspects) in (0, len(programs)):
            suspects = list(programs)[: len(programs) // 2]
        compile_into_store({key: programs[key] for key in suspects}, device)
        errors = dict.fromkeys(suspects, "")
    else:
        errors = {
            next(iter(programs)) if key == WHOLE_COMPILE else key: error for key, error in errors.items()
        }
        for key, error in errors.items():
            store.save_failure(key, error)
    compile_into_store({key: program for key, program in programs.items() if key not in errors}, device)


def _syntax_error(program: Program) -> str | None:
    try:
        for source in program.sources():
            if source.is_dir():
                precompiled(source)
    except MojoError as error:
        return error.message
    return None
