"""Call functions in a child process that may crash, hang or print without end."""

import os
import resource
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any, Self, TypeVar

from porttui import progress
from porttui.errors import describe_exit

MAX_OUTPUT_BYTES = 2**20
KEPT_OUTPUT_BYTES = 2**15
T = TypeVar("T")


class Died(Exception):
    """`reason` is "crash", "hang" or "output"; the text completes "The kernel ..."."""

    def __init__(self, reason: str, text: str) -> None:
        super().__init__(text)
        self.reason = reason


class Raised(Exception):
    """What the function raised, as text."""


class Sandbox:
    """The child starts at once, and again after each death."""

    def __init__(self, environment: dict[str, str] | None = None) -> None:
        self._environment = os.environ | (environment or {})
        # The start of what the last call printed.
        self.output = ""
        self._start()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env=self._environment,
            )
        assert self._child.stdout is not None
        self._printed = self._child.stdout
        os.set_blocking(self._printed.fileno(), False)
        self._connection = Connection(ours.detach())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._child.kill()
        self._child.wait()
        self._printed.close()
        self._connection.close()

    def call(self, seconds: float, function: Callable[..., T], *arguments: object) -> T:
        """The clock starts once the child has imported the function. Raises Died or Raised."""
        if self._connection.closed:
            self._start()
        printed = bytearray()
        try:
            self._connection.send((function, arguments))
            kind, value = self._reply(seconds, printed)
        except (EOFError, ConnectionError):
            how = describe_exit(self._child.wait())
            printed += self._printed.read(KEPT_OUTPUT_BYTES) or b""
            self.stop()
            raise Died("crash", f"crashed ({how})") from None
        except Died:
            self.stop()
            raise
        finally:
            self.output = printed[:KEPT_OUTPUT_BYTES].decode(errors="replace")
        if kind == "raised":
            raise Raised(value)
        result: T = value
        return result

    def _reply(self, seconds: float, printed: bytearray) -> tuple[str, Any]:
        deadline = None
        while True:
            left = None if deadline is None else deadline - time.monotonic()
            if left is not None and left <= 0:
                raise Died("hang", f"did not return within {seconds:.0f} s")
            ready = wait([self._connection, self._printed.fileno()], left)
            printed += self._printed.read(MAX_OUTPUT_BYTES) or b""
            if len(printed) > MAX_OUTPUT_BYTES:
                raise Died("output", f"printed over {MAX_OUTPUT_BYTES >> 20} MB, and was stopped")
            if self._connection in ready:
                kind, value = self._connection.recv()
                if kind == "started":
                    deadline = time.monotonic() + seconds
                elif kind == "event":
                    progress.emit(value.pop("event"), **value)
                else:
                    return kind, value


def serve(descriptor: int) -> None:
    """The child's side."""
    import numpy  # noqa: F401  Every call needs it, and the child has time to spare before the first.

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    progress.listen(lambda event: connection.send(("event", event)))
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            os._exit(0)
        connection.send(("started", None))
        try:
            reply = "result", function(*arguments)
        except (Exception, SystemExit) as error:
            reply = "raised", " ".join(str(error).split())[:600] or type(error).__name__
        sys.stdout.flush()
        connection.send(reply)
