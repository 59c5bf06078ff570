"""Leave no process behind, however a job ends."""

import contextlib
import os
import signal
import time

import psutil

GRACE_SECONDS = 2.0
_MARK = "PORTTUI_JOB"


def marked_environment(mark: str) -> dict[str, str]:
    """Descendants inherit the mark, so they are found even after they leave the session."""
    return {**os.environ, _MARK: mark}


def end_job(mark: str, session: int) -> None:
    """Ask every process of the job to stop, then insist. nsys must be asked: SIGKILL strands its agent."""
    for sign in (signal.SIGTERM, signal.SIGKILL):
        members = _members(mark, session)
        for process in members:
            with contextlib.suppress(psutil.Error):
                process.send_signal(sign)
        deadline = time.monotonic() + GRACE_SECONDS
        while any(map(_is_alive, members)) and time.monotonic() < deadline:
            time.sleep(0.02)
        if not members:
            return


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def _members(mark: str, session: int) -> list[psutil.Process]:
    members = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            ours = os.getsid(process.pid) == session or process.environ().get(_MARK) == mark
            if ours and process.pid != os.getpid() and _is_alive(process):
                members.append(process)
    return members


def guard_descendants(lifeline: int) -> None:
    """Fork a guard that ends the job when the pipe closes: when the parent cancels, finishes or dies.

    A thread would not do, as a kernel that never returns may hold the interpreter's lock.
    """
    session = os.getsid(0)
    if os.fork() == 0:
        os.closerange(0, lifeline)
        os.closerange(lifeline + 1, 1024)
        os.read(lifeline, 1)
        end_job(os.environ[_MARK], session)
        os._exit(0)
    os.close(lifeline)
