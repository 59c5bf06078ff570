"""What the command line offers, and the layout of a result, in forms that can be stored and compared."""

import click

from porttui.cli import cli


def flags():
    """A line for each command, argument, spelling of an option and choice."""
    context = click.Context(cli)
    commands = {"porttui": cli} | {n: cli.get_command(context, n) for n in cli.list_commands(context)}
    for name, command in commands.items():
        for position, parameter in enumerate(command.params):
            if isinstance(parameter, click.Argument):
                words = [f"argument {position}"]
            else:
                words = [option + " VALUE" * (not parameter.is_flag) for option in parameter.opts]
            choices = [f"{words[0]} = {choice}" for choice in getattr(parameter.type, "choices", ())]
            yield from (f"{name} {word}" for word in (*words, *choices))


def missing(layout, value, path=""):
    """The paths that `value` lacks, or has with another type. In `layout`, a leaf is the name of a type."""
    if layout is None or value is None:  # A figure that was not measured.
        return []
    if isinstance(layout, str):
        kind = "number" if type(value) in (int, float) else type(value).__name__
        return [] if kind == layout else [path]
    if type(value) is not type(layout):
        return [path]
    if isinstance(layout, list):
        return [found for each in layout for item in value for found in missing(each, item, f"{path}[]")]
    lacking = [f"{path}.{key}" for key in layout if key not in value]
    return lacking + [
        found for key in layout for found in missing(layout[key], value.get(key), f"{path}.{key}")
    ]
