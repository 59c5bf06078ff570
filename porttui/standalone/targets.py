"""What a build was compiled for, and whether it suits this machine. Nothing here imports MAX."""

import platform
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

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
    from importlib.metadata import version

    return version("max")


def _cpu_features() -> list[str]:
    try:
        found = re.search(r"(?m)^(flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text())
    except OSError:
        found = None
    if found is None:  # With no list to compare, only the machine that compiled is trusted.
        return [f"host {platform.node()}"]
    return sorted(flag for flag in found[2].split() if found[1] == "Features" or _INSTRUCTIONS.match(flag))


@cache
def target(architecture: str) -> dict[str, Any]:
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


def architecture_of(device: str) -> str:
    if device == "cpu":
        return device
    from max.driver import accelerator_count

    from ..prims.buffers import device_named
    from .errors import PackageError

    if not re.fullmatch(r"gpu(:\d+)?", device):
        raise PackageError(f"The device {device!r} is not one of 'cpu', 'gpu' and 'gpu:N'.")
    if int(device.partition(":")[2] or 0) >= accelerator_count():
        raise PackageError(f"MAX finds {accelerator_count()} GPUs, so there is no {device!r}. Try 'cpu'.")
    # Such as "sm_90a" and "gfx942:sramecc+".
    return re.sub(r"(?<=^sm_\d\d)a$|(?<=^sm_\d\d\d)a$|:.*", "", str(device_named(device).architecture_name))
