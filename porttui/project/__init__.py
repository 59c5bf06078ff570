"""port.toml: the user's choices."""

from porttui.project.reading import load_project
from porttui.project.settings import FILE_NAME, OpChoice, Project

__all__ = ["FILE_NAME", "OpChoice", "Project", "load_project"]
