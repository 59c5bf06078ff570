"""Run the screen's jobs one at a time, each in a worker process followed by a thread."""

import shlex
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.text import Text
from textual.message import Message

from porttui.errors import CANCELLED, PorttuiError
from porttui.progress import Event
from porttui.project.trust import UNASKED, is_trusted
from porttui.records import Json
from porttui.tui.look import bar, line

if TYPE_CHECKING:
    from porttui.worker.client import Job

_SPINNER = "◜◠◝◞◡◟"
_FLAGS = {
    "input_specs": "--input",
    "name": "--name",
    "png": "--png",
    "modules": "--module",
    "only_list": "--list",
}
_NOT_TYPED = ("args", "cwd", "parts")


@dataclass
class Request:
    job: str
    arguments: dict[str, Any] = field(default_factory=dict)
    on_result: Callable[[Json], None] | None = field(default=None, compare=False)
    on_error: Callable[[PorttuiError], None] | None = field(default=None, compare=False)

    def command(self) -> str:
        """The same job on the command line."""
        words, args = [self.job], self.arguments.get("args")
        for name, value in self.arguments.items():
            flag = _FLAGS.get(name)
            for item in [] if name in _NOT_TYPED else value if isinstance(value, list) else [value]:
                words += [flag or f"--{name}"] if item is True else [flag, item] if flag else [str(item)]
        return shlex.join([*words, "--", *args] if args else words)


@dataclass
class JobEvent(Message):
    event: Event


@dataclass
class JobEnded(Message):
    request: Request
    outcome: Json | PorttuiError
    seconds: float

    @property
    def was_cancelled(self) -> bool:
        return isinstance(self.outcome, PorttuiError) and self.outcome.exit_code == CANCELLED


class Jobs:
    def __init__(self, folder: Path, post: Callable[[Message], object]) -> None:
        """`post` must be safe to call from a thread. Call `advance` on receiving JobEnded."""
        self.folder, self._post = folder, post
        self._waiting: list[Request] = []
        self._running: tuple[Job, threading.Thread] | None = None
        self._durations: dict[str, float] = {}
        self._started = 0.0
        self._step: Event = {}
        self.current: Request | None = None

    def submit(self, request: Request, restart: bool = False) -> None:
        """With `restart`, the same job gives way if it is running: its input has just changed."""
        if restart and request == self.current and self._running:
            self._running[0].cancel()
        if request not in self._waiting and (restart or request != self.current):
            self._waiting.append(request)
        if self.current is None:
            self.advance()

    def advance(self) -> None:
        from porttui.worker.client import Job  # After the first paint.

        self.current = self._waiting.pop(0) if self._waiting else None
        self._running, self._started, self._step = None, time.monotonic(), {}
        if self.current is not None:
            folders = map(Path, self.current.arguments.get("parts", [self.folder]))
            may_run_code = self.current.job == "init" or all(map(is_trusted, folders))
            job = Job(
                self.current.job, self.folder, self.current.arguments, {} if may_run_code else {UNASKED: "1"}
            )
            self._running = job, threading.Thread(target=self._follow, args=(job, self.current))
            self._running[1].start()

    def _follow(self, job: "Job", request: Request) -> None:
        outcome: Json | PorttuiError
        try:
            outcome = job.run(self._heard)
            self._durations[request.command()] = time.monotonic() - self._started
        except PorttuiError as error:
            outcome = error
        except OSError as error:
            outcome = PorttuiError(f"The job could not start: {error}.", "Check free memory and disk.")
        self._post(JobEnded(request, outcome, time.monotonic() - self._started))

    def _heard(self, event: Event) -> None:
        if event["event"] == "step":  # Read on the next tick, so that a flood of steps costs nothing.
            self._step = event
        else:
            self._post(JobEvent(event))

    def cancel(self, wait: bool = False) -> None:
        self._waiting.clear()
        if self._running:
            job, thread = self._running
            job.cancel()
            if wait:
                thread.join()

    def progress(self) -> Text | None:
        if self.current is None:
            return None
        seconds, step = time.monotonic() - self._started, self._step
        last = self._durations.get(self.current.command())
        return line(
            (f"{_SPINNER[int(seconds * 5) % len(_SPINNER)]} {self.current.job}", "max"),
            f": {step.get('text', 'starting')} ",
            line(bar((step["done"] or 0) / step["total"], 12, "max"), f" {step['done']}/{step['total']} ")
            if step.get("total")
            else "",
            (f" {seconds:.0f} s" + (f", last time {last:.0f} s" if last else ""), "faint"),
            (f", {len(self._waiting)} waiting" if self._waiting else "", "faint"),
            "  ",
            ("x", "key"),
            " cancels",
        )
