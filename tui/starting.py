"""Before the tree: start a project where there is none, and ask before running a stranger's code."""

from typing import TYPE_CHECKING, Any

from rich.console import Group

from porttui.errors import PorttuiError
from porttui.project.reading import from_home
from porttui.project.trust import trust
from porttui.tui.dialogs import Choice, Option, Question
from porttui.tui.jobs import Request
from porttui.tui.look import line, text

if TYPE_CHECKING:
    from porttui.tui.app import PortApp


def ask_consent(app: "PortApp", code: list[str]) -> None:
    def answered(answer: str | None) -> None:
        if answer == "yes":
            trust(app.view.folder)
            app.begin()
        else:
            app.exit()

    body = Group(
        text("This project was not made on this machine. Opening it runs the code in:\n"),
        *(text(f"  {name}", "warn") for name in code[:8]),
        text(f"  and {len(code) - 8} more\n" if len(code) > 8 else ""),
    )
    options = [Option("n", "no", "quit"), Option("y", "yes", "I trust it; do not ask again")]
    app.push_screen(Choice("Run this project's code?", body, options), answered)


def offer_project(app: "PortApp", model: str, error: PorttuiError | None = None) -> None:
    def answered(answer: str | None) -> None:
        if answer is None:
            app.exit()
        else:
            _start(app, {"model": str(from_home(answer).absolute())} if answer else {"demo": True})

    body = Group(
        line((error.message, "bad"), f" {error.hint}\n")
        if error
        else line("There is no port.toml in ", (app.view.folder, "title"), ".\n"),
        text("Name a model: ONNX, TorchScript, .pt2 or file.py:function."),
        text("Leave it empty for the demo. Loading any but ONNX runs its code.\n", "faint"),
    )
    app.push_screen(Question("Start a project", body, model), answered)


def _start(app: "PortApp", arguments: dict[str, Any]) -> None:
    def started(result: object) -> None:
        trust(app.view.folder)
        app.begin()

    def failed(error: PorttuiError) -> None:
        if isinstance(needs := error.details.get("needs_inputs"), list):
            _ask_shapes(app, arguments, needs)
        else:
            offer_project(app, arguments.get("model", ""), error)

    app.jobs.submit(Request("init", arguments, started, failed))
    app.show_rows()


def _ask_shapes(app: "PortApp", arguments: dict[str, Any], needs: list[dict[str, str]]) -> None:
    if not needs:
        _start(app, arguments)
        return
    name = needs[0]["name"]

    def answered(answer: str | None) -> None:
        if not answer:
            offer_project(app, arguments["model"])
        else:
            specs = [*arguments.get("input_specs", []), answer if "=" in answer else f"{name}={answer}"]
            _ask_shapes(app, {**arguments, "input_specs": specs}, needs[1:])

    body = line(
        "The file does not fix the shape of ", (name, "title"), ". Give one, such as f32[1,3,224,224].\n"
    )
    app.push_screen(Question("Input shape", body, needs[0]["suggestion"]), answered)
