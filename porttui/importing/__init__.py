"""From a model file to a `porttui.graph.model.Model`."""

from porttui.importing.loading import load_model

__all__ = ["load_model"]
