"""Run porttui as a user does."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

# Where the sweeps of primitives and lowerings run.
DEVICE = os.environ.get("PORTTUI_TEST_DEVICE", "cpu")


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def porttui(folder, *arguments, code=0, env=None):
    """Run a command in `folder`, and check its exit code and that it shows no traceback."""
    command = [sys.executable, "-P", "-m", "porttui", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, env=env, stdin=subprocess.DEVNULL
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return Outcome(done.returncode, done.stdout, done.stderr)
