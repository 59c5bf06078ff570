"""Hand tensors to MAX and back."""

from porttui.prims.buffers import to_array, to_buffer

__all__ = ["to_array", "to_buffer"]
