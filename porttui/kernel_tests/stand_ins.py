"""Build a first verdict without MAX's tensors, context and loops, which are a third of the build.

The graph that confirms a kernel, the sanitizer and `porttui build` all use MAX's own.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from porttui.kernel_tests.compiler import SUPPORT_PACKAGE, Package, ShimSources
from porttui.runtime.mojo import BuildFailed
from porttui.toolchain import KERNEL_LIBRARY, TEMPLATES

Lines = dict[tuple[Path, int], str]

_MAX_CONTEXT = "from max.gpu.host import DeviceContext"
_LIGHT_CONTEXT = f"from {SUPPORT_PACKAGE} import DeviceContext"
_ARGUMENTS = "input_at, output_at, variadic_at"
# Later names hide the earlier ones, so whatever has no stand-in is still MAX's.
_STAND_INS = f"""from extensibility import *
from max.algorithm import *
from .loops import elementwise, foreach, parallelize
from .tensors import InputTensor, InputVariadicTensors, OutputTensor, {_ARGUMENTS}
"""
_LIBRARY_IMPORT = re.compile(r"^from (extensibility|max\.algorithm) import\b", re.MULTILINE)
_CONTEXT_IMPORT = re.compile(rf"^{re.escape(_MAX_CONTEXT)} *(?=#|$)", re.MULTILINE)
_PASSING_THE_CONTEXT_ON = re.compile(r"#.*|\bctx: DeviceContext\b|\b(foreach|elementwise|scatter)\b.*")


def _support(*modules: str) -> dict[str, str]:
    folder = TEMPLATES / "kernel" / "shim"
    return {f"{name}.mojo": (folder / f"{name}.mojo").read_text() for name in ("words", *modules)}


def with_max(shim: str, packages: Sequence[Package]) -> ShimSources:
    names = f"{_MAX_CONTEXT}\nfrom .max_tensors import {_ARGUMENTS}\n"
    return ShimSources(shim, list(packages), {"__init__.mojo": names, **_support("max_tensors", "device")})


def with_stand_ins(shim: str, packages: Sequence[Package]) -> ShimSources:
    """The same lines at the same numbers, with some imports taken from the shim's own package."""
    needs_context = any(_uses_context(text) for _, sources in packages for text in sources.values())

    def rewritten(text: str) -> str:
        text = _LIBRARY_IMPORT.sub(f"from {SUPPORT_PACKAGE} import", text)
        return text if needs_context else _CONTEXT_IMPORT.sub(_LIGHT_CONTEXT, text)

    changed = [
        Package(folder, {name: rewritten(text) for name, text in sources.items()})
        for folder, sources in packages
    ]
    context = _MAX_CONTEXT if needs_context else "from .context import DeviceContext"
    support = {
        "__init__.mojo": f"{_STAND_INS}{context}\n",
        "tasks.mojo": (KERNEL_LIBRARY / "primitives" / "tasks.mojo").read_text(),
        **_support("context", "loops", "tensors"),
    }
    return ShimSources(shim, changed, support)


def _uses_context(text: str) -> bool:
    rest = _PASSING_THE_CONTEXT_ON.sub("", _CONTEXT_IMPORT.sub("", text))
    return bool(re.search(r"\b(ctx|DeviceContext)\b", rest))


def lines_of(packages: Sequence[Package]) -> Lines:
    return {
        (folder / name, number): line
        for folder, sources in packages
        for name, text in sources.items()
        for number, line in enumerate(text.split("\n"), 1)
    }


def is_users_own(failure: BuildFailed, lines: Lines) -> bool:
    """Whether MAX's types would surely give the same errors. A stand-in must never fail a good kernel."""
    for found in failure.diagnostics:
        line, message = lines.get((Path(found["file"]), found["line"]), ""), found["message"]
        is_typo = line and message.startswith("use of unknown declaration")
        is_own_assert = line.lstrip().startswith("comptime assert") and "constraint failed" in message
        if not (is_typo or is_own_assert):
            return False
    return True
