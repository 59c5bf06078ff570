"""Compile all that is missing at once, and find out which programs are to blame if that fails."""

import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from porttui import progress
from porttui.compiling import store
from porttui.compiling.failures import MojoError
from porttui.compiling.packages import precompiled
from porttui.errors import CHECK_FAILED, PorttuiError
from porttui.prims.compiler import WHOLE_COMPILE, Request, run_compiler
from porttui.prims.packages import packages_of
from porttui.prims.program import Program
from porttui.text import plural
from porttui.toolchain import KERNEL_LIBRARY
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
    started = time.monotonic()
    text = f"compiling {plural(len(programs), 'graph')} for MAX"
    progress.step(text)
    packages = {folder: precompiled(folder) for folder in packages_of(programs.values())}
    with tempfile.TemporaryDirectory(prefix="porttui-") as scratch:
        request = Request(dict(programs), packages, device, architecture)
        mef, errors, status, printed = run_compiler(request, Path(scratch))
        raise_if_interrupted("The MAX compiler", status, printed)
        if status == 1:  # Not the program's fault.
            cause = printed.strip().rpartition("\n")[2][-300:] or describe_exit(status)
            raise PorttuiError(
                f"The MAX compiler stopped: {cause}", "Check free memory and disk.", CHECK_FAILED
            )
        if status:
            errors = {WHOLE_COMPILE: f"the compiler crashed ({describe_exit(status)})"}
        if WHOLE_COMPILE in errors:  # Some errors are only printed.
            telling = [
                line for line in printed.splitlines() if "error" in line or "constraint failed" in line
            ]
            errors[WHOLE_COMPILE] = "\n".join([errors[WHOLE_COMPILE], *telling])
        raise_if_interrupted("The MAX compiler", len(errors), "\n".join(errors.values()))
        totals.graphs += len(programs)
        totals.seconds += time.monotonic() - started
        yield mef, errors


def _is_the_users(program: Program) -> bool:
    return any(not source.is_relative_to(KERNEL_LIBRARY) for source in program.sources())


def _check_unedited(programs: dict[str, Program], device: str) -> None:
    """Or the new source's graph, or its error, would be stored under the old source's key."""
    if any(store.key_of(program, device) != key for key, program in programs.items()):
        raise PorttuiError("A kernel was edited while it compiled.", "Try again.", CHECK_FAILED)


def compile_into_store(programs: dict[str, Program], device: str) -> None:
    """Afterwards the store holds a graph or an error for each key."""
    if not programs:
        return
    errors = {key: error for key, program in programs.items() if (error := _syntax_error(program))}
    _check_unedited(programs, device)
    if not errors:
        with compiled(programs, device) as (mef, errors):
            _check_unedited(programs, device)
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
        for folder in packages_of([program]):
            precompiled(folder)
    except MojoError as error:
        return error.message
    return None
