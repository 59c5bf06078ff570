"""Help and shell completion, for every command there is."""

import os
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from onnx_models import save_onnx

from porttui.cli import cli
from porttui.jobs import report

COMMANDS = cli.list_commands(click.Context(cli))


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_the_command_and_each_option(name):
    command = cli.get_command(click.Context(cli), name)
    shown = CliRunner().invoke(cli, [name, "--help"])
    assert (shown.exit_code, command.help.split()[0] in shown.output) == (0, True)
    assert all(option.help for option in command.params if isinstance(option, click.Option))
    listed = CliRunner().invoke(cli, ["--help"], terminal_width=80).output
    assert f"\n  {name} " in listed
    assert "...\n" not in listed.partition("Commands:")[2]


def completions(folder, line):
    """Through a real bash. It completes paths itself, when the script asks it to with `compopt`."""
    script = f"""
        eval "$(_PORTTUI_COMPLETE=bash_source porttui)"
        compopt() {{ echo "$2"; }}
        COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _porttui_completion porttui; echo "${{COMPREPLY[@]}}"
    """
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    return subprocess.check_output(["bash", "-c", script], cwd=folder, env=env, text=True).split()


def test_bash_completes_commands_options_ops_and_paths(tmp_path):
    save_onnx(tmp_path / "m.onnx", "g (float[2] x) => (float[2] y) { a = Relu(x) y = com.microsoft.Gelu(a) }")
    (tmp_path / "port.toml").write_text('[model]\npath = "m.onnx"')
    report.run(tmp_path)
    assert completions(tmp_path, "porttui ''") == COMMANDS
    assert completions(tmp_path, "porttui run --req") == ["--require-max"]
    assert completions(tmp_path, "porttui scaffold ''") == ["Gelu", "Relu"]
    assert completions(tmp_path.parent, f"porttui -C {tmp_path} use re") == ["Relu"]
    assert completions(tmp_path, "porttui use Relu t") == ["torch"]
    assert completions(tmp_path, "porttui -C ''") == ["dirnames"]
    for line in ("porttui m.o", "porttui init ''", "porttui run --inputs ''"):
        assert completions(tmp_path, line) == ["default"]
