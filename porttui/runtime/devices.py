"""The target that a device's name stands for on this machine."""

import re
from functools import cache

from ..errors import MISSING_TOOL, PorttuiError
from ..prims.target import CPU, Target


@cache
def target_of(device: str) -> Target:
    if device == "cpu":
        return CPU
    from max.driver import accelerator_count

    from ..prims.buffers import device_named

    if not re.fullmatch(r"gpu(:\d+)?", device):
        raise PorttuiError(f"The device {device!r} is not one of 'cpu', 'gpu' and 'gpu:N'.")
    if int(device.partition(":")[2] or 0) >= accelerator_count():
        hint = 'Set device = "cpu" in port.toml, or see `porttui doctor`.'
        raise PorttuiError(
            f"MAX finds {accelerator_count()} GPUs, so there is no {device!r}.", hint, MISSING_TOOL
        )
    # MAX's names have suffixes, as in "sm_90a" and "gfx942:sramecc+".
    name = str(device_named(device).architecture_name)
    return Target(device, re.sub(r"(?<=^sm_\d\d)a$|(?<=^sm_\d\d\d)a$|:.*", "", name))
