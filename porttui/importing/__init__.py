"""From a model file to a `porttui.graph.model.Model`."""

from porttui.importing.dynamic import load_dynamic
from porttui.importing.for_inputs import load_model

__all__ = ["load_dynamic", "load_model"]
