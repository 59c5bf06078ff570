"""From traced primitives to something that runs on MAX, compiling as rarely as possible."""

from porttui.compiling.builds import MaxEvaluator, build, compile_ahead, prepare
from porttui.compiling.failures import CompileError
from porttui.prims.builds import MODES
from porttui.prims.executable import Executable

__all__ = ["MODES", "CompileError", "Executable", "MaxEvaluator", "build", "compile_ahead", "prepare"]
