"""porttui's own timer: a small C library that takes NVTX's place, and so gets MAX's and Mojo's ranges."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from porttui import progress
from porttui.profiling.nsight import last_words
from porttui.toolchain import TEMPLATES


def c_compiler() -> str | None:
    named = shlex.split(os.environ.get("CC", ""))[:1] or ["cc", "gcc", "clang"]
    return next(filter(None, map(shutil.which, named)), None)


def build_recorder(scratch: Path) -> Path | None:
    """None, with a notice, if it cannot be built."""
    library, cause = scratch / "recorder.so", "there is no C compiler"
    if compiler := c_compiler():
        # MAX asks for NVTX by this name first, and gets the library that is already loaded.
        flags = ["-O2", "-shared", "-fPIC", "-Wl,-soname,libnvToolsExt.so", "-o", str(library)]
        command = [compiler, *flags, "-x", "c", str(TEMPLATES / "timer" / "recorder.c.tmpl")]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if not done.returncode:
            return library
        cause = last_words(done)
    progress.notice(
        f"The timer that sees inside MAX cannot be built ({cause}), so only whole calls are timed."
    )
    return None
