"""Port a PyTorch or ONNX model to MAX, one op at a time. Only `__all__` is public."""

import os
from typing import TYPE_CHECKING

from porttui.errors import PorttuiError

if TYPE_CHECKING:
    from porttui.api import PortedModule, load

# MAX and onnxruntime send reports unless these are set before they are imported.
os.environ.setdefault("MODULAR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("MODULAR_CRASH_REPORTING_ENABLED", "0")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
__all__ = ["PortedModule", "PorttuiError", "load"]


def __getattr__(name: str) -> object:
    """On first use, as the API imports torch, onnx and MAX, and the screen must start without them."""
    if name not in __all__:
        raise AttributeError(f"module 'porttui' has no attribute {name!r}")
    from porttui import api

    return getattr(api, name)
