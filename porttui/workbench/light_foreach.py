"""Build a first verdict without MAX's `foreach`, whose GPU and tracing code is a quarter of the build.

The graph that confirms a kernel, the sanitizer and GPU builds all use MAX's own.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from porttui.toolchain import KERNEL_LIBRARY, TEMPLATES
from porttui.workbench.compiler import BuildFailed, Package, package_name

_STAND_IN = TEMPLATES / "kernel" / "light_foreach.mojo"
_IMPORT = re.compile(
    r"^(from extensibility import (?:\([^)#]*|[^\n#(]*))\bforeach\b(?!\s+as\b)", re.MULTILINE
)


def lightened(packages: Sequence[Package]) -> list[Package]:
    """The same lines at the same numbers, with `foreach` taken from a further package."""

    def rewritten(text: str) -> str:
        text, found = _IMPORT.subn(r"\1foreach as _max_foreach", text)
        return f"{text}\nfrom {package_name(len(packages))}.loop import foreach\n" if found else text

    changed = [
        Package(folder, {name: rewritten(text) for name, text in sources.items()})
        for folder, sources in packages
    ]
    if changed == list(packages):
        return changed
    tasks = KERNEL_LIBRARY / "primitives" / "tasks.mojo"
    sources = {"__init__.mojo": "", "loop.mojo": _STAND_IN.read_text(), "tasks.mojo": tasks.read_text()}
    return [*changed, Package(_STAND_IN, sources)]


def may_have_caused(failure: BuildFailed, packages: Sequence[Package]) -> bool:
    """Unless each error is on a line of the user's that has nothing to do with `foreach`."""
    lines = {
        (folder / name, number): line
        for folder, sources in packages
        for name, text in sources.items()
        for number, line in enumerate(text.split("\n"), 1)
    }
    return any(
        "foreach" in lines.get((Path(found["file"]), found["line"]), "foreach") + found["message"]
        for found in failure.diagnostics
    )
