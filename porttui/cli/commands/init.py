import sys
from typing import Any

import click

from porttui.cli.printing import say, show_table, stderr
from porttui.cli.running import finish, project_command, run_job, user_path, wants_json
from porttui.errors import PorttuiError
from porttui.project.reading import split_factory
from porttui.records.project import Started
from porttui.text import plural, printable


@project_command("init")
@click.argument("model", required=False)
@click.option(
    "--inputs", metavar="FILE", help="Real example inputs: .npz, .npy, safetensors, an image or a folder."
)
@click.option(
    "--input", "specs", metavar="SPEC", multiple=True, help="An input's shape, as in 'x=f32[1,3,224,224]'."
)
@click.option(
    "--import",
    "imports",
    metavar="MODULE",
    multiple=True,
    help="A module or .py file that registers custom ops.",
)
@click.option("--demo", is_flag=True, help="Start from the demo model.")
def command(
    model: str | None, inputs: str | None, specs: tuple[str, ...], imports: tuple[str, ...], demo: bool
) -> None:
    """Start a project from MODEL: ONNX, TorchScript, .pt2 or file.py:function.

    Loading any of the last three runs the code in it.
    """
    if model is not None:
        path, factory = split_factory(model)
        model = f"{user_path(path)}:{factory}" if factory else user_path(path)
    modules = [user_path(name) if name.endswith(".py") else name for name in imports]
    arguments = {"model": model, "inputs": user_path(inputs), "imports": modules, "demo": demo}
    try:
        result = run_job("init", input_specs=specs, **arguments)
    except PorttuiError as error:
        needed: Any = error.details.get("needs_inputs")
        if not needed or not sys.stdin.isatty() or wants_json():
            raise
        stderr.print(printable(error.message), soft_wrap=True)
        result = run_job("init", input_specs=[*specs, *(_ask(**item) for item in needed)], **arguments)
    finish(result, Started, _show)


def _ask(name: str, suggestion: str) -> str:
    return f"{name}={click.prompt(printable(name), default=suggestion, err=True)}"


def _show(result: Started) -> None:
    say(f"Wrote {result.path}: {result.name}, {plural(result.nodes, 'node')}.", "bold")
    sides = (("in", result.inputs), ("out", result.outputs))
    show_table(
        ["", "name", "type"], [(side, item.name, item.spec) for side, items in sides for item in items]
    )
    if result.inputs_are_generated:
        say("The inputs are generated. Real ones test better: set `inputs` in port.toml.")
    say("Next: `porttui` opens the screen, and `porttui report` lists the ops.")
