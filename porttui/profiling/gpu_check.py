"""Run a kernel and a matmul on a GPU, for `doctor`. As a program, it prints what it finds as JSON."""

import json
import sys

import numpy as np

from porttui import prims as px
from porttui.drivers import has_cublas
from porttui.errors import CHECK_FAILED, PorttuiError
from porttui.prims.buffers import device_named, to_array, to_buffer
from porttui.runtime.executable import KernelError
from porttui.runtime.session import Session
from porttui.targets import target_of
from porttui.toolchain import cache_folder


def check(device: str) -> str:
    # Not the projects' session, whose first compile takes many more graphs.
    session = Session(target := target_of(device), cache_folder())
    arrays = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ((70, 96), (96, 50))]
    a, b = (px.placeholder(x.dtype, x.shape) for x in arrays)
    session.prepare([executable := session.build([a, b], [a + a, a @ b])])
    try:
        results = executable(*(to_buffer(x, device) for x in arrays))
    except KernelError as error:
        hint = "Check the driver with `nvidia-smi` or `rocm-smi`."
        raise PorttuiError(f"{device} cannot run a kernel: {error}", hint, CHECK_FAILED) from None
    wide = arrays[0].astype(np.float64)
    expected = {"an addition": wide + wide, "a matmul": wide @ arrays[1]}
    for (name, wanted), result in zip(expected.items(), results, strict=True):
        if not np.allclose(to_array(result), wanted, rtol=0, atol=1e-4):
            raise PorttuiError(
                f"{device} gives wrong values for {name}.", "Report this as a bug.", CHECK_FAILED
            )
    lacks = target.vendor == "nvidia" and not has_cublas()
    note = "; the library libcublas is missing, which only the `builtin` variant needs" * lacks
    return f"{device_named(device).model_name} ({target.architecture}) runs a kernel and a matmul{note}"


if __name__ == "__main__":
    try:
        print(json.dumps({"summary": check(sys.argv[1])}))
    except PorttuiError as failure:
        print(json.dumps({"error": failure.as_json()}))
