"""Run a model partly on MAX and partly on the fallback."""

from porttui.planning.port import Port, open_port
from porttui.running.hybrid import Hybrid

__all__ = ["Hybrid", "Port", "open_port"]
