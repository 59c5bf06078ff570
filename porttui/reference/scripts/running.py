"""Run a script in this process as `python SCRIPT ARGS` would, and leave the process as it was."""

import contextlib
import os
import random
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any
from unittest import mock

import numpy as np
import torch

from porttui import progress
from porttui.errors import PorttuiError
from porttui.reference.custom_ops import user_code_error
from porttui.reference.watching import is_users

_AGAIN_SECONDS = 0.5


class Stop(BaseException):
    """Ends a script early. Its own `except Exception` does not catch this."""


def run_script(file: Path, args: Sequence[str], folder: Path, seconds: float | None = None) -> str | None:
    """In the working directory `folder`. Says so if it had to be stopped after `seconds`."""
    if not folder.is_dir():
        hint = "Set `folder` under [script] in port.toml."
        raise PorttuiError(f"{folder}, where {file.name} is to run, is not a folder.", hint)
    main = ModuleType("__main__")
    main.__file__ = str(file)
    if str(file.resolve().parent) not in sys.path:
        sys.path.insert(0, str(file.resolve().parent))
    # Every process runs the script anew, and weights drawn at random must come out the same.
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    progress.if_killed(f"{file} ended its process", "Check that Python runs it by itself.")
    try:
        with _as_main(main, args, folder), _torch_settings_kept(), _limited(file, seconds):
            exec(compile(file.read_bytes(), file, "exec"), vars(main))
    except Stop as stop:
        return str(stop) or None
    except SystemExit as ending:
        if ending.code not in (0, None):
            how = f"status {ending.code}" if isinstance(ending.code, int) else repr(str(ending.code))
            hint = "Its own arguments go after `--`, or in `args` under [script] in port.toml."
            raise user_code_error(f"Running {file.name}", ending, hint, f"it exited with {how}") from None
    except PorttuiError:
        raise
    except Exception as error:
        hint = "It has no terminal to read from." if isinstance(error, EOFError) else ""
        raise user_code_error(f"Running {file.name}", error, hint) from None
    finally:
        progress.if_killed(None)
    return None


@contextlib.contextmanager
def _limited(file: Path, seconds: float | None) -> Iterator[None]:
    """By a signal, which also ends a wait. It comes again, as a bare `except` may swallow one."""

    def ring(number: int, frame: FrameType | None) -> None:
        stack = traceback.extract_stack(frame)
        if any(entry.filename == str(file) for entry in stack):
            *_, last = (e for e in stack if e.filename == str(file) or is_users(Path(e.filename)))
            raise Stop(f"was stopped after {seconds:g} s, at {last.filename}:{last.lineno}")

    with contextlib.ExitStack() as undo:
        if seconds:
            undo.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, ring))
            undo.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            signal.setitimer(signal.ITIMER_REAL, seconds, _AGAIN_SECONDS)
        yield


@contextlib.contextmanager
def outside_the_limit() -> Iterator[None]:
    """For porttui's own work while a script runs."""
    left = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *left)


@contextlib.contextmanager
def _as_main(main: ModuleType, args: Sequence[str], folder: Path) -> Iterator[None]:
    real, paths, streams = sys.modules["__main__"], set(sys.path), (sys.stdout, sys.stderr)
    sys.modules["__main__"] = main
    with contextlib.chdir(folder), mock.patch.object(sys, "argv", [main.__file__, *args]):
        try:
            yield
        finally:
            sys.modules["__main__"], (sys.stdout, sys.stderr) = real, streams
            sys.path[:] = [entry if entry in paths else str(Path(entry).absolute()) for entry in sys.path]
            # So that naming one of its functions does not run it again.
            sys.modules.setdefault(Path(str(main.__file__)).stem, main)


@contextlib.contextmanager
def _torch_settings_kept() -> Iterator[None]:
    dtype, device, threads = torch.get_default_dtype(), torch.get_default_device(), torch.get_num_threads()
    try:
        with torch.enable_grad(), mock.patch.object(torch, "compile", _eager(torch.compile)):
            yield
    finally:
        torch.set_default_dtype(dtype)
        if torch.get_default_device() != device:
            torch.set_default_device(None if device.type == "cpu" else device)
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)


def _eager(real: Any) -> Any:
    """A `torch.compile` that does nothing for the script: a compiled module hides its calls."""

    def compile_nothing(model: Any = None, **options: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.startswith(("torch.", "porttui.")) and not caller.startswith("torch.nn."):
            return real(model, **options)
        progress.notice("torch.compile is switched off while porttui runs the script.")
        return (lambda function: function) if model is None else model

    return compile_nothing


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    # Left open: the script may have given it to a logger.
    sink = open(os.devnull, "w")  # noqa: PTH123, SIM115
    with contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
        yield
