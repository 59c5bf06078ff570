"""What a build was compiled for, and whether it suits this machine. Nothing here imports MAX."""

import platform
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..toolchain import cpu_flags, version

# The x86 flags that name instructions. The rest vary between machines that run the same code.
_INSTRUCTIONS = re.compile(
    r"3dnow|abm|adx|aes|amx|apx|avx|bmi|clflushopt|clwb|cx16|f16c|fma|gfni|lahf|mov|pclmul|pni|popcnt|rdrand"
    r"|rdseed|sha|sse|ssse|tbm|vaes|vpclmul|xop"
)


def _max_version() -> str:
    spec = find_spec("max")
    # importlib.metadata is slow to import, and pip's folder names the version too.
    for folder in (spec and spec.submodule_search_locations) or ():
        if len(found := list(Path(folder).parent.glob("max-*.dist-info"))) == 1:
            return found[0].stem.removeprefix("max-")
    return version("max")


def _cpu_features() -> list[str]:
    if not (flags := cpu_flags()):  # With no list to compare, only the machine that compiled is trusted.
        return [f"host {platform.node()}"]
    return [flag for flag in flags if platform.machine() != "x86_64" or _INSTRUCTIONS.match(flag)]


@cache
def machine(architecture: str) -> dict[str, Any]:
    """This machine, with "cpu" or a GPU such as "sm_90". A GPU's build holds code for the host too."""
    host = f"{platform.system()} {platform.machine()}"
    return {"max": _max_version(), "host": host, "features": _cpu_features(), "architecture": architecture}


def mismatch(built: dict[str, Any], here: dict[str, Any]) -> str | None:
    if built["max"] != here["max"]:
        return f"it was compiled by MAX {built['max']}, and this is MAX {here['max']}"
    for key in ("host", "architecture"):
        if built[key] != here[key]:
            return f"it was compiled for {built[key]}, and this is {here[key]}"
    if lacking := sorted(set(built["features"]) - set(here["features"])):
        return f"it was compiled for a CPU with {', '.join(lacking[:4])}"
    return None
