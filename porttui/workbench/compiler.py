"""Run `mojo build`, and put its errors on the user's own lines."""

import contextlib
import json
import re
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from porttui.errors import MISSING_TOOL, PorttuiError
from porttui.toolchain import mojo_executable
from porttui.worker.client import raise_if_interrupted

MAX_SECONDS = 300
MAX_DIAGNOSTICS = 20
SUPPORT_PACKAGE = "porttui_shim"
# How Mojo spells out the InputTensor or OutputTensor that the user wrote.
_TENSOR_TYPE = re.compile(r"ManagedTensorSlice\[IOSpec\[[^]]*\]\.(Input|Output), static_spec=[\w.]+\]")
Diagnostic = dict[str, Any]


class Package(NamedTuple):
    """A kernel's sources as they were loaded, so that a save during the build cannot change what is built."""

    folder: Path
    sources: dict[str, str]


class BuildFailed(Exception):
    def __init__(self, diagnostics: list[Diagnostic]) -> None:
        super().__init__(diagnostics[0]["message"])
        self.diagnostics = diagnostics


class BuildTooLong(BuildFailed):
    pass


def diagnostic(file: Path, line: int, column: int, message: str) -> Diagnostic:
    return {"file": str(file), "line": line, "column": column, "message": message[:600]}


def package_name(position: int) -> str:
    """The folder's own name need not be an identifier, and might hide one of Mojo's packages."""
    return f"user_kernel_{position}"


class Program(NamedTuple):
    shim: str
    packages: list[Package]
    # The files of SUPPORT_PACKAGE.
    support: dict[str, str]


def mojo_build(program: Program, scratch: Path, output: Path, flags: list[str]) -> None:
    """Raises BuildFailed. An error that is in none of the packages is at line 0 of the first one's folder."""
    source, packages, support = program
    originals = {scratch / package_name(i): package.folder for i, package in enumerate(packages)}
    copies = {copy: package.sources for copy, package in zip(originals, packages, strict=True)}
    for copy, sources in {**copies, scratch / SUPPORT_PACKAGE: support}.items():
        for name, text in sources.items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_text(text, encoding="utf-8")
    (scratch / "shim.mojo").write_text(source, encoding="utf-8")
    nowhere = (packages[0].folder, 0)
    command = [
        mojo_executable(),
        "build",
        str(scratch / "shim.mojo"),
        "-o",
        str(output),
        "-I",
        str(scratch),
        *flags,
    ]
    command += ["--diagnostic-format", "json", "--disable-warnings"]
    # The cause is the last note of a trail of calls, which the default of 10 can cut off.
    command += ["--max-notes-per-diagnostic", "200"]
    done = _run_within_limit(command)
    if done is None:
        message = f"the compiler did not finish in {MAX_SECONDS} CPU seconds; look for a long `comptime` loop"
        raise BuildTooLong([diagnostic(*nowhere, 1, message)])
    if done.returncode == 0:
        return
    printed = (done.stderr + done.stdout).decode(errors="replace")
    raise_if_interrupted("The Mojo compiler", done.returncode, printed)
    if "suitable c compiler" in printed.lower():
        raise PorttuiError("`mojo build` needs a C compiler to link.", "Install gcc or clang.", MISSING_TOOL)
    errors = _errors(printed)
    placed = [error for error in errors if any(path for path, *_ in error)] or errors
    found = [_on_users_line(error, originals, nowhere) for error in placed]
    unique = list({tuple(item.values()): item for item in found}.values())
    last_words = printed.strip()[-600:] or f"the compiler ended with status {done.returncode}"
    raise BuildFailed(unique[:MAX_DIAGNOSTICS] or [diagnostic(*nowhere, 1, last_words)])


def _run_within_limit(command: list[str]) -> subprocess.CompletedProcess[bytes] | None:
    """None once it has used MAX_SECONDS of CPU. By the clock, a busy machine would fail a good kernel."""
    with psutil.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        try:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    printed = child.communicate(timeout=1)
                    return subprocess.CompletedProcess(command, child.returncode, *printed)
                if sum(child.cpu_times()[:2]) > MAX_SECONDS:
                    return None
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()


def _errors(printed: str) -> list[list[tuple[str, int, int, str]]]:
    """Each error with its notes, as (file, line, column, message)."""
    errors: list[list[tuple[str, int, int, str]]] = []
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


def _on_users_line(
    error: list[tuple[str, int, int, str]], originals: dict[Path, Path], nowhere: tuple[Path, int]
) -> Diagnostic:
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
    return diagnostic(*(own[0] if own else (*nowhere, 1)), message)


def check_architecture(name: str) -> str:
    """The name of a GPU that Mojo can compile for."""
    command = [mojo_executable(), "build", "--print-supported-accelerators"]
    listed = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout
    known = list(dict.fromkeys(re.findall(r"\b(?:sm_\d+[a-z]?|gfx\d\w+)\b", listed)))
    if not known:
        raise PorttuiError("The Mojo compiler lists no GPU targets.", "See `porttui doctor`.", MISSING_TOOL)
    if name.lower() not in known:
        raise PorttuiError(f"Mojo knows no GPU target {name!r}.", f"Choose from cpu, {', '.join(known)}.")
    return name.lower()
