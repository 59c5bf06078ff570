"""Run the Mojo compiler, and put its errors on the user's own lines. Nothing slow is imported."""

import json
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..compat.modular import START_MOJO
from ..errors import CHECK_FAILED, MISSING_TOOL, PorttuiError, raise_if_interrupted

MAX_SECONDS = 300
MAX_DIAGNOSTICS = 20
# The limit is on CPU time: by the clock, a busy machine would fail a good kernel.
_LIMITED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_CPU, (int(sys.argv.pop(1)), resource.getrlimit(resource.RLIMIT_CPU)[1]))
"""
# The cause is the last note of a trail of calls, which the default of 10 can cut off.
_REPORTING = ["--diagnostic-format", "json", "--disable-warnings", "--max-notes-per-diagnostic", "200"]
# How Mojo spells out the InputTensor or OutputTensor that the user wrote.
_TENSOR_TYPE = re.compile(r"ManagedTensorSlice\[IOSpec\[[^]]*\]\.(Input|Output), static_spec=[\w.]+\]")

# {file, line, column, message}, counted from 1. Line 0 stands for a whole package.
Diagnostic = dict[str, Any]
# An error, then its notes.
_Trail = list[tuple[str, int, int, str]]


def diagnostic(file: Path, line: int, column: int, message: str) -> Diagnostic:
    return {"file": str(file), "line": line, "column": column, "message": message[:600]}


class BuildFailed(PorttuiError):
    def __init__(self, diagnostics: list[Diagnostic]) -> None:
        message = "{file}:{line}:{column}: {message}".format(**diagnostics[0])
        super().__init__(message, "Mend that line and build again.", CHECK_FAILED, diagnostics=diagnostics)
        self.diagnostics = diagnostics


class BuildTooLong(BuildFailed):
    pass


def mojo_folder() -> str | None:
    spec = find_spec("mojo")
    return next(iter(spec.submodule_search_locations or ()), None) if spec else None


def run_mojo(arguments: Sequence[object]) -> subprocess.CompletedProcess[str]:
    if mojo_folder() is None:
        raise PorttuiError("The Mojo compiler was not found.", "Run: pip install mojo==1.2.0", MISSING_TOOL)
    command = [sys.executable, "-P", "-c", _LIMITED + START_MOJO, *map(str, (MAX_SECONDS, *arguments))]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")


def compile_mojo(arguments: Sequence[object], originals: Mapping[Path, Path]) -> None:
    """Raises BuildFailed. `originals` maps the copy of each package that is compiled to the user's folder."""
    done = run_mojo([*arguments, *_REPORTING])
    if done.returncode == 0:
        return
    if done.returncode == -signal.SIGXCPU:
        message = f"the compiler did not finish in {MAX_SECONDS} CPU seconds; look for a long `comptime` loop"
        raise BuildTooLong([diagnostic(next(iter(originals.values())), 0, 1, message)])
    printed = done.stderr + done.stdout
    raise_if_interrupted("The Mojo compiler", done.returncode, printed)
    if "suitable c compiler" in printed.lower():
        raise PorttuiError("`mojo build` needs a C compiler to link.", "Install gcc or clang.", MISSING_TOOL)
    last_words = printed.strip() or f"the compiler ended with status {done.returncode}"
    raise BuildFailed(read_diagnostics(last_words, originals))


def read_diagnostics(printed: str, originals: Mapping[Path, Path]) -> list[Diagnostic]:
    """At least one. An error that is in none of the packages is at line 0 of the first."""
    trails = _trails(printed) or [[("", 0, 1, printed[-600:])]]
    placed = [trail for trail in trails if any(file for file, *_ in trail)] or trails
    found = (_on_users_line(trail, originals) for trail in placed)
    return list({tuple(item.values()): item for item in found}.values())[:MAX_DIAGNOSTICS]


def _trails(printed: str) -> list[_Trail]:
    errors: list[_Trail] = []
    for line in printed.splitlines():
        try:
            item = json.loads(line)
            where = item.get("diagnostic") or {}
            location = where.get("location", {})
            entry = (
                str(where.get("file", "")),
                int(location.get("line", 1)),
                int(location.get("column", 0)) + 1,
                str(item["message"]),
            )
        except (ValueError, KeyError, AttributeError, TypeError, OverflowError):
            continue
        if item.get("kind") == "error":
            errors.append([entry])
        elif item.get("kind") == "note" and errors:
            errors[-1].append(entry)
    return errors


def _on_users_line(error: _Trail, originals: Mapping[Path, Path]) -> Diagnostic:
    own = [
        (original / Path(file).relative_to(copy), line, column)
        for file, line, column, _ in error
        for copy, original in originals.items()
        if Path(file).is_relative_to(copy)
    ]
    message = error[0][3]
    if "instantiation failed" in message:  # A trail of calls, which ends at the cause.
        own.reverse()
        message = next((m for *_, m in reversed(error) if "instantiation failed" not in m), message)
    message = _TENSOR_TYPE.sub(r"\1Tensor", message)
    return diagnostic(*(own[0] if own else (next(iter(originals.values())), 0, 1)), message)
