"""The model of a script project: a module that the user's script calls, found by running that script."""

from porttui.reference.scripts.recording import subject_of

__all__ = ["subject_of"]
