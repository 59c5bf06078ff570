"""Run `mojo build` on a shim and the kernels that it calls."""

import re
from pathlib import Path
from typing import NamedTuple

from porttui.errors import MISSING_TOOL, PorttuiError
from porttui.runtime.mojo import compile_mojo, run_mojo

SUPPORT_PACKAGE = "porttui_shim"


class Package(NamedTuple):
    """A kernel's sources as they were loaded, so that a save during the build cannot change what is built."""

    folder: Path
    sources: dict[str, str]


def package_name(position: int) -> str:
    """The folder's own name need not be an identifier, and might hide one of Mojo's packages."""
    return f"user_kernel_{position}"


class ShimSources(NamedTuple):
    shim: str
    packages: list[Package]
    # The files of SUPPORT_PACKAGE.
    support: dict[str, str]


def mojo_build(shim: ShimSources, scratch: Path, output: Path, flags: list[str]) -> None:
    """Raises BuildFailed."""
    source, packages, support = shim
    originals = {scratch / package_name(i): package.folder for i, package in enumerate(packages)}
    copies = {copy: package.sources for copy, package in zip(originals, packages, strict=True)}
    for copy, sources in {**copies, scratch / SUPPORT_PACKAGE: support}.items():
        for name, text in sources.items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_text(text, encoding="utf-8")
    (scratch / "shim.mojo").write_text(source, encoding="utf-8")
    compile_mojo(["build", scratch / "shim.mojo", "-o", output, "-I", scratch, *flags], originals)


def check_architecture(name: str) -> str:
    """The name of a GPU that Mojo can compile for."""
    listed = run_mojo(["build", "--print-supported-accelerators"]).stdout
    known = list(dict.fromkeys(re.findall(r"\b(?:sm_\d+[a-z]?|gfx\d\w+)\b", listed)))
    if not known:
        raise PorttuiError("The Mojo compiler lists no GPU targets.", "See `porttui doctor`.", MISSING_TOOL)
    if name.lower() not in known:
        raise PorttuiError(f"Mojo knows no GPU target {name!r}.", f"Choose from cpu, {', '.join(known)}.")
    return name.lower()
