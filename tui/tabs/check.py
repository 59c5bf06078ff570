"""The Check tab: how close the port is to the reference."""

from collections.abc import Iterator

from rich.console import RenderableType

from porttui.tui.look import check_mark, grid, heading, line, text
from porttui.tui.view import View


def draw(view: View) -> Iterator[RenderableType]:
    if node := view.node:
        yield line((node["name"], "title"), "  ", check_mark(node["check"]), f"  {node['detail']}")
    if not (run := view.snapshot.result("run")):
        yield line("\n", ("r", "key"), " runs the hybrid and compares its outputs with the reference.")
        return
    yield heading("Outputs") + text(f"  against {run['reference']}, {run['build']} build", "faint")
    yield grid(
        [
            check_mark("stale" if run["stale"] else "pass" if output["match"] else "fail"),
            output["name"],
            output["note"],
        ]
        for output in run["outputs"]
    )
