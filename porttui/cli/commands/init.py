import sys
from pathlib import Path
from typing import Any

import click

from porttui.cli.printing import say, show_table, stderr
from porttui.cli.running import finish, project_command, run_job, user_path, wants_json
from porttui.errors import PorttuiError
from porttui.profiling.figures import milliseconds
from porttui.project.reading import split_factory
from porttui.project.settings import SCRIPT_SECONDS
from porttui.records.project import CalledModule, Listed, Started
from porttui.text import plural, printable


@project_command("init")
@click.argument("model", required=False)
@click.argument("args", metavar="[-- ARGS]", nargs=-1)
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
@click.option("--opaque", metavar="NAME", multiple=True, help="A function or class to keep as one op.")
@click.option(
    "--stand-in",
    "stand_ins",
    metavar="NAME=FILE.py:FUNCTION",
    multiple=True,
    help="A PyTorch function in place of one that cannot run here, such as a CUDA kernel.",
)
@click.option("--demo", is_flag=True, help="Start from the demo model.")
@click.option(
    "--module",
    "modules",
    metavar="NAME",
    multiple=True,
    help="A script's module, by class or path; by default the costliest. Several get a subfolder each.",
)
@click.option(
    "--list", "only_list", is_flag=True, help="Only list the script's modules, by share of the time."
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.IntRange(1, 10**7),
    help=f"Stop the script after this long, and take what it has called. By default {SCRIPT_SECONDS}.",
)
def command(
    model: str | None, inputs: str | None, specs: tuple[str, ...], imports: tuple[str, ...], **options: Any
) -> None:
    """Start a project from MODEL: ONNX, TorchScript, .pt2, file.py:function or a script.

    Loading any but ONNX runs the code in it. A script runs unedited, with ARGS, and its calls are recorded.
    """
    if model is not None:
        path, factory = split_factory(model)
        model = f"{user_path(path)}:{factory}" if factory else user_path(path)
    modules = [user_path(name) if name.endswith(".py") else name for name in imports]
    pairs = (text.partition("=") for text in options["stand_ins"])
    options["stand_ins"] = [f"{name}={function and user_path(function)}" for name, _, function in pairs]
    arguments = {
        "model": model,
        "inputs": user_path(inputs),
        "imports": modules,
        "cwd": str(Path.cwd()),
        **options,
    }
    try:
        result = run_job("init", input_specs=specs, **arguments)
    except PorttuiError as error:
        needed: Any = error.details.get("needs_inputs")
        if not needed or not sys.stdin.isatty() or wants_json():
            raise
        stderr.print(printable(error.message), soft_wrap=True)
        result = run_job("init", input_specs=[*specs, *(_ask(**item) for item in needed)], **arguments)
    if options["only_list"]:
        finish(result, Listed, _show_list)
    else:
        finish(result, Started, _show_projects if "projects" in result else _show)


def _ask(name: str, suggestion: str) -> str:
    return f"{name}={click.prompt(printable(name), default=suggestion, err=True)}"


def _show_modules(modules: list[CalledModule]) -> None:
    rows = (
        [
            m.name if m.is_outermost else (f"  {m.name}", "dim"),
            m.class_name,
            f"{m.calls:,}",
            milliseconds(1000 * m.seconds),
            f"{m.share:.0%}",
        ]
        for m in modules
    )
    show_table(["module", "class", "calls", "time", "share"], rows, right=(2, 3, 4))


def _show_list(result: Listed) -> None:
    _show_modules(result.modules)
    say("Next: the same command, with --module NAME in place of --list.")


def _show_projects(result: Started) -> None:
    _show_modules(result.modules)
    for made in result.projects:
        recorded = f"{plural(made.recorded_calls, 'call')} recorded"
        say(f"Wrote {made.path}: {made.module}, {plural(made.nodes, 'node')}, {recorded}.", "bold")
    say("Next: `porttui` opens the screen, and `porttui launch` runs the script on MAX.")


def _show(result: Started) -> None:
    say(f"Wrote {result.path}: {result.name}, {plural(result.nodes, 'node')}.", "bold")
    sides = (("in", result.inputs), ("out", result.outputs))
    show_table(
        ["", "name", "type"], [(side, item.name, item.spec) for side, items in sides for item in items]
    )
    if result.inputs_are_generated:
        say("The inputs are generated. Real ones test better: set `inputs` in port.toml.")
    say("Next: `porttui` opens the screen, and `porttui report` lists the ops.")
