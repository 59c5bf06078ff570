"""The user's Mojo kernels, Python compositions and fusions, as things that can lower a node.

Nothing here compiles, or imports torch or max.
"""

from porttui.extensions.extension import Extension
from porttui.extensions.fusion import apply_fusions
from porttui.extensions.loading import load_extensions

__all__ = ["Extension", "apply_fusions", "load_extensions"]
