"""Port a PyTorch or ONNX model to MAX, one op at a time. Only `__all__` is public."""

from typing import TYPE_CHECKING

from porttui.errors import PorttuiError

if TYPE_CHECKING:
    from porttui.api import PortedModule, load

__version__ = "0.1.0"
__all__ = ["PortedModule", "PorttuiError", "load"]


def __getattr__(name: str) -> object:
    """On first use, as the API imports torch, onnx and MAX, and the screen must start without them."""
    if name not in __all__:
        raise AttributeError(f"module 'porttui' has no attribute {name!r}")
    from porttui import api

    return getattr(api, name)
