"""The detail tabs. Each is a function from the view to what it shows."""

from collections.abc import Callable, Iterator

from rich.console import RenderableType

from porttui.tui.tabs import check, kernel, log, op, timing
from porttui.tui.view import View

TABS: dict[str, Callable[[View], Iterator[RenderableType]]] = {
    "Op": op.draw,
    "Kernel": kernel.draw,
    "Check": check.draw,
    "Timing": timing.draw,
    "Log": log.draw,
}
