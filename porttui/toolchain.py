"""Where the installed tools and the shared cache are, and what results depend on."""

import os
import platform
import re
import shutil
import sys
from functools import cache
from pathlib import Path

from porttui.errors import MISSING_TOOL, PorttuiError
from porttui.files import digest

PACKAGE = Path(__file__).parent
KERNEL_LIBRARY = (PACKAGE / "kernels").resolve()
TEMPLATES = (PACKAGE / "project_templates").resolve()


def cache_folder() -> Path:
    """Compiled kernels, shared by all of this user's projects."""
    if chosen := os.environ.get("PORTTUI_CACHE"):
        return Path(chosen).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "porttui"


def mojo_executable() -> str:
    """The compiler that was installed with this MAX, whether or not its environment is activated."""
    found = shutil.which("mojo", path=str(Path(sys.executable).parent)) or shutil.which("mojo")
    if found is None:
        raise PorttuiError("The Mojo compiler was not found.", "Run: pip install mojo==1.2.0", MISSING_TOOL)
    return found


@cache
def version(package: str) -> str:
    from importlib import metadata  # Slow to import, and the screen's first paint needs none of it.

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "missing"


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("porttui", "max", "mojo", "torch", "onnx", "onnxruntime")}


@cache
def host_target() -> str:
    """Names the instruction set, since compiled code uses all that the host has."""
    try:
        flags = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    except OSError:
        flags = None
    return digest(platform.machine(), sorted(flags[1].split()) if flags else platform.processor())
