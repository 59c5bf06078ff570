"""Use an exported package as a user would, in a process that cannot import porttui, torch or onnx."""

import json
import os
import subprocess
import sys
import textwrap

_ABSENT = ["ml_dtypes", "onnx", "onnx_ir", "onnxruntime", "porttui", "safetensors", "torch"]
_START = f"import sys; sys.modules.update(dict.fromkeys({_ABSENT}))\n"


def python(folder, code, *arguments, returns=0):
    """Run `code` beside the package in `folder`, with a cache of its own."""
    command = [sys.executable, "-B", "-c", _START + textwrap.dedent(code), *map(str, arguments)]
    caches = {
        f"{package.parent.name.upper()}_CACHE": str(folder.parent / "cache")
        for package in folder.glob("*/model.py")
    }
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, env=os.environ | caches)
    assert done.returncode == returns, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def module(folder, name, *arguments, returns=0):
    """`python -m NAME`."""
    done = python(
        folder, f"import runpy; runpy.run_module({name!r}, run_name='__main__')", *arguments, returns=returns
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def answer(folder, code):
    """The JSON that `code` prints."""
    return json.loads(python(folder, code).stdout)
