"""The results of `launch`."""

from porttui.records import Record
from porttui.text import plural


class Calls(Record):
    """Of one module: those that were timed on both sides."""

    count: int
    seconds: float
    median_ms: float | None


class Unanswered(Record):
    count: int
    # "differs", "changed" or "refused".
    reason_code: str
    reason: str


class ModuleRun(Record):
    module: str
    # Of each call. None where the port did not answer, or first had to record or compile.
    seconds: list[float | None]
    answered: int
    unanswered: list[Unanswered]
    # How many of the port's nodes run in each place. Empty if it was never loaded.
    nodes: dict[str, int]
    # The first thing that the script changed in the module between two calls, and how many came before.
    change: tuple[int, str] | None


class ScriptRun(Record):
    seconds: float
    # Of that, on loading the ports, and on the calls for which they had to record or compile.
    loading_seconds: float
    modules: list[ModuleRun]
    was_stopped: bool
    # The share of our cores that other work took meanwhile.
    busy: float


class LaunchedPort(Record):
    module: str
    path: str
    nodes: dict[str, int]
    answered: int
    port: Calls
    original: Calls
    # Of the median call.
    speed_up: float | None
    unanswered: list[Unanswered]

    def remarks(self) -> list[str]:
        if not self.answered and not self.unanswered:
            return [f"The script never called {self.module}."]
        first = plural(self.answered - self.port.count, "call")
        untimed = [f"{first} of {self.module} had to record or compile, and counted as loading."]
        counted = ((plural(each.count, "call"), each.reason) for each in self.unanswered)
        left = [f"PyTorch answered {calls} of {self.module}: {reason}." for calls, reason in counted]
        return left + untimed * (self.answered > self.port.count)


class Launched(Record):
    ok: bool
    script: str
    args: list[str]
    # How many the ports answered, and how many they left to the originals.
    calls: int
    unanswered: int
    ports: list[LaunchedPort]
    # The whole script's.
    seconds: float
    loading_seconds: float
    original_seconds: float
    is_busy: bool
    summary: str
