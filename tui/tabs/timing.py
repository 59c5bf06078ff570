"""The Timing tab: where the time goes."""

from collections.abc import Iterator

from rich.console import RenderableType

from porttui.tui.look import line
from porttui.tui.view import View


def draw(view: View) -> Iterator[RenderableType]:
    yield line(("p", "key"), " profiles the original and the port, op by op.")
