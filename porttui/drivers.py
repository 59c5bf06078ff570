"""What is wrong with a GPU or its driver, in the user's terms. Exports ship this file."""

import ctypes
import os
import re

from .errors import CHECK_FAILED, MISSING_TOOL, PorttuiError

_REQUIREMENTS = "docs.modular.com/max/packages lists the GPUs and drivers that MAX supports."
_FAULT = re.compile(
    "LAUNCH_FAILED|ILLEGAL_|MISALIGNED|ERROR_ASSERT|STACK_ERROR|hipErrorIllegal|LaunchFailure"
)
_LIMITS = re.compile(
    "ERROR_INVALID_VALUE|OUT_OF_RESOURCES|InvalidConfiguration|(grid|block)_dim|beyond the limits"
)


def _loads(*names: str) -> bool:
    for name in names:
        try:
            ctypes.CDLL(name)
        except OSError:
            continue
        return True
    return False


def assembler() -> list[str]:
    """The `ptxas` that MAX has been told to use in place of its own, if any. It decides what is compiled."""
    return [path] if (path := os.environ.get("MODULAR_NVPTX_COMPILER_PATH")) else []


def has_cublas() -> bool:
    """MAX's wheels do not install it, and MAX's own product kills the process if it is wanted and missing."""
    return _loads(*(f"{at}libcublas.so.{n}" for at in ("", "/usr/local/cuda/lib64/") for n in (13, 12)))


def no_gpu(device: str, count: int) -> PorttuiError:
    """For a device beyond the `count` that MAX finds."""
    hint = 'Set device = "cpu" in port.toml, or see `porttui doctor`.'
    missing = [name for name in ("libcuda.so.1", "libnvidia-ml.so.1") if not _loads(name)]
    cause = ""
    if count:
        hint = "GPUs are numbered from 0."
    elif len(missing) == 1:
        cause = f" NVIDIA's driver lacks the library {missing[0]}."
        hint = "Install the whole driver; a container needs its `compute` and `utility` capabilities."
    elif missing and not _loads("libamdhip64.so"):
        cause = " No driver is installed: neither libcuda.so.1 nor libamdhip64.so loads."
    found = f"only {count}" if count else "none"
    return PorttuiError(f"There is no GPU {device!r}: MAX finds {found}.{cause}", hint, MISSING_TOOL)


def unusable(device: str, error: Exception) -> PorttuiError:
    """For a device that MAX finds, and cannot open."""
    if found := re.search(r"Required: driver version >= (\d+).*Detected: (\S+)", str(error), re.DOTALL):
        message = f"NVIDIA's driver is too old for MAX: it is {found[2]}, and {found[1]} or later is needed."
        hint = "Update it, or set MODULAR_NVPTX_COMPILER_PATH to a `ptxas` of the driver's CUDA version."
        return PorttuiError(message, hint, MISSING_TOOL)
    return PorttuiError(f"MAX cannot open {device!r}: {plain(error)}", _REQUIREMENTS, MISSING_TOOL)


def plain(error: Exception | str) -> str:
    """The cause, without the frame and the advice that MAX puts round it."""
    text = re.split("\nFusion info|\nTo see the Python|\nTo get more accurate", str(error))[0]
    lines = (
        line for line in text.splitlines() if line and not line.startswith("An error occurred in kernel")
    )
    return re.sub(r"\bAt \S+\.mojo:\d+:\d+: ", "", " ".join(lines))


def is_fault(cause: str) -> bool:
    return bool(_FAULT.search(cause))


def diagnosed(cause: str) -> tuple[str, str] | None:
    """What kind of failure on a GPU this is, and the next step."""
    if re.search("OUT_OF_MEMORY|OutOfMemory|out of memory", cause, re.IGNORECASE):
        return "the GPU has too little memory", "Use smaller inputs, or end other programs that use the GPU."
    if is_fault(cause):
        return "a kernel faulted on the GPU", "Check that its indices are in range, or run `porttui verify`."
    if _LIMITS.search(cause):
        return "a launch is beyond the GPU's limits", "Use smaller inputs, or smaller blocks and grids."
    return None


def failed_copy(what: str, error: Exception) -> PorttuiError:
    kind, hint = diagnosed(plain(error)) or ("the driver refused", "`porttui doctor` checks the GPU.")
    return PorttuiError(f"Copying {what} failed, as {kind}: {plain(error)}", hint, CHECK_FAILED)
