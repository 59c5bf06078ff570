"""Mark stretches of a run: as NVTX ranges for nsys, or with our own clock."""

import ctypes
import time
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple

from porttui.errors import MISSING_TOOL, PorttuiError
from porttui.profiling.names import PREFIX
from porttui.text import printable

# The oldest nsys that is known to keep the `nvtx` package's ranges. 2022.4 silently drops them all.
_KEEPS_PACKAGE_RANGES = (2026, 1)


class Range(NamedTuple):
    """In nanoseconds. As in nsys, a thread's number is its process's, followed by 24 bits of its own."""

    start: int
    end: int
    name: str
    thread: int = 0

    @property
    def process(self) -> int:
        return self.thread >> 24


def load_nvtx() -> ctypes.CDLL:
    """Loaded globally, which is how MAX and Mojo kernels find it. Call before importing max."""
    try:
        path = metadata.distribution("nvidia-nvtx-cu12").locate_file("nvidia/nvtx/lib/libnvtx3interop.so.1")
        return ctypes.CDLL(str(path), mode=ctypes.RTLD_GLOBAL)
    except (metadata.PackageNotFoundError, OSError):
        hint = "Run: pip install -U nvidia-nvtx-cu12"
        raise PorttuiError("The NVTX library, libnvtx3interop, was not found.", hint, MISSING_TOOL) from None


class Marks:
    """A unit is a piece of a side's work. Units follow one another inside an iteration, and never nest."""

    def __init__(self, nsys: str | None, recorder: str | None = None) -> None:
        """They go to NVTX for that version of nsys, to the recorder library, or else to a clock in Python."""
        self.units: list[dict[str, Any]] = []
        # How many ranges a whole trace must hold.
        self.count = 0
        self._timed: list[Range] = []
        self._recorder = ctypes.CDLL(recorder, mode=ctypes.RTLD_GLOBAL) if recorder else None
        self._open: list[tuple[bytes, int]] = []
        self._in_unit = False
        self._push: Any = self._start_timer
        self.pop: Any = self._stop_timer
        if library := load_nvtx() if nsys else self._recorder:
            self._push, self.pop = library.nvtxRangePushA, library.nvtxRangePop
        if nsys and tuple(map(int, nsys.split("."))) >= _KEEPS_PACKAGE_RANGES:
            import nvtx

            domain = nvtx.get_domain()
            attributes = cache(lambda name: domain.get_event_attributes(name.decode()))
            self._push, self.pop = lambda name: domain.push_range(attributes(name)), domain.pop_range

    def unit(self, title: str, kind: str, nodes: list[str], **facts: object) -> bytes:
        """Declare a unit that works for the named nodes. Returns what to pass to `switch`."""
        self.units.append({"title": title, "kind": kind, "nodes": nodes, **facts})
        return f"{PREFIX}{len(self.units) - 1} {printable(title)[:120]}".encode()

    def push(self, name: bytes) -> None:
        self.count += 1
        self._push(name)

    def switch(self, name: bytes) -> None:
        self.count += 1
        if self._in_unit:
            self.pop()
        self._push(name)
        self._in_unit = True

    def leave(self) -> None:
        if self._in_unit:
            self._in_unit = False
            self.pop()

    def ranges(self) -> list[Range]:
        """All but those that went to NVTX."""
        if self._recorder is None:
            return self._timed
        text = ctypes.c_void_p()
        self._recorder.porttui_records.restype = ctypes.c_size_t
        length = self._recorder.porttui_records(ctypes.byref(text))
        records = ctypes.string_at(text, length).decode(errors="replace").split("\0")[:-1]
        fields = (record.split(" ", 3) for record in records)
        return [Range(int(start), int(end), name, int(thread)) for start, end, thread, name in fields]

    def _start_timer(self, name: bytes) -> None:
        self._open.append((name, time.perf_counter_ns()))

    def _stop_timer(self) -> None:
        end = time.perf_counter_ns()
        name, start = self._open.pop()
        self._timed.append(Range(start, end, name.decode()))
