"""What still runs on the host when the rest of a trace is on a GPU."""

from collections.abc import Sequence

import numpy as np

from ..elementwise import APPROXIMATED, FUNCTIONS
from ..tensor import Tensor
from .gpu import FUNCTIONS as GPU_FUNCTIONS
from .rewriting import function_of, run_time_order


def host_work(outputs: Sequence[Tensor]) -> tuple[str, ...]:
    """The names of those primitives and kernels, for a trace that no pass has touched."""
    names = (_on_host(t) for t in run_time_order(outputs) if not t.is_constant)
    return tuple(dict.fromkeys(name for name in names if name))


def _on_host(t: Tensor) -> str | None:
    if t.op in ("argsort", "scatter"):
        return t.op
    if t.op == "custom" and t.inputs and len(t.params["on_host"]) == len(t.inputs):
        return str(t.params["kernel"].name).removeprefix("porttui_")
    if (function := function_of(t)) is None or t.dtype.kind != "f":
        return None
    if t.dtype == np.float64:
        return f"float64 {function}" if function in APPROXIMATED or not FUNCTIONS[function].in_max else None
    return function if not FUNCTIONS[function].in_max and function not in GPU_FUNCTIONS else None
