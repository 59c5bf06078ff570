"""What the benchmarks share: running porttui as a user does, and a command line of named steps."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

PORTTUI = (sys.executable, "-P", "-m", "porttui")


def porttui(folder, *arguments, check=True):
    """The command's JSON. Unless `check` is false, a result that is not ok ends the benchmark."""
    command = [*PORTTUI, "--json", *map(str, arguments)]
    result = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=False).stdout)
    if check and not result["ok"]:
        cause = result.get("error") or result.get("summary") or "a check failed"
        sys.exit(f"{folder}: porttui {arguments[0]}: {cause}")
    return result


def parser_for(description):
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)


def run_steps(description, *steps):
    """For `MODELS WORK [STEP...]`: call each step that is named, or all of them, with the two folders."""
    by_name, parser = {step.__name__: step for step in steps}, parser_for(description)
    parser.add_argument("models", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("steps", nargs="*", metavar="STEP")
    arguments = parser.parse_args()
    if unknown := set(arguments.steps) - set(by_name):
        parser.error(f"unknown steps: {', '.join(sorted(unknown))}")
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.steps or by_name:
        by_name[name](arguments.models.resolve(), arguments.work.resolve())
