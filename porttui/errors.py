"""Errors meant for the user: a cause, a next step and an exit code. Exports ship this file."""

import errno
import re
import signal
import textwrap

CHECK_FAILED = 1
BAD_INPUT = 2
MISSING_TOOL = 3
CANCELLED = 130
FREE_SPACE = "Free some space; `porttui clean` empties the caches."
_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|File too large")


class PorttuiError(Exception):
    """`message` names the file and the cause; `hint` is the next step."""

    def __init__(self, message: str, hint: str = "", exit_code: int = BAD_INPUT, **details: object) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.exit_code = exit_code
        self.details = details

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".strip()

    def as_json(self) -> dict[str, object]:
        return {"message": self.message, "hint": self.hint, "exit_code": self.exit_code, **self.details}


def from_os_error(error: OSError) -> PorttuiError:
    hint = FREE_SPACE if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "Check it and retry."
    return PorttuiError(f"{error.filename or 'A file'}: {error.strerror or error}.", hint)


def root_cause(error: BaseException, limit: int = 400) -> str:
    """One line for the innermost cause, which exporters and compilers bury under pages of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    text = " ".join(str(error)[: 8 * limit].split())
    if len(text) > limit:
        sentences, found, _ = text[:limit].rpartition(". ")
        text = f"{sentences}." if found else textwrap.shorten(text, limit, placeholder=" ...")
    return f"{type(error).__name__}: {text}"


def raise_if_interrupted(tool: str, status: int, printed: str) -> None:
    """A tool that was killed or had no room to write says nothing about its input, so no failure is kept."""
    if status and (cause := _NO_ROOM.search(printed)):
        raise PorttuiError(f"{tool} could not write its files: {cause[0]}.", FREE_SPACE)
    if -status in (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGXFSZ):
        message = f"{tool} was stopped ({describe_exit(status)})."
        raise PorttuiError(message, "Check free memory and disk, and try again.", CHECK_FAILED)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exit code {status}"
    names = {sign.value: sign.name for sign in signal.Signals}  # The real-time ones have none.
    return f"{names.get(-status, f'signal {-status}')}: {signal.strsignal(-status)}"
