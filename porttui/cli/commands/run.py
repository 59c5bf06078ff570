from pathlib import Path

import click

from porttui.cli.printing import say
from porttui.cli.running import Result, finish, project_command, run_job, user_path
from porttui.cli.wording import counts
from porttui.text import plural


@project_command("run")
@click.option("--inputs", metavar="FILE", help="Run on these inputs rather than the project's.")
@click.option("--outputs", metavar="F.npz", help="Save the port's outputs here.")
@click.option("--require-max", is_flag=True, help="Fail if any node runs on the fallback.")
@click.option("--optimised", "--optimized", is_flag=True, help="Use the optimised build: slower to compile.")
def command(inputs: str | None, outputs: str | None, require_max: bool, optimised: bool) -> None:
    """Run the hybrid and compare it with the reference."""
    saved = outputs and str(Path(outputs).expanduser().absolute())
    finish(
        run_job("run", inputs=user_path(inputs), outputs=saved, require_max=require_max, optimised=optimised),
        _show,
    )


def _show(result: Result) -> None:
    say(
        f"{counts(result['nodes'])}, in {plural(result['segments'], 'MAX segment')} ({result['build']} build)."
    )
    for op in result["fallback"]:
        say(f"  {op['op']} is on the fallback: {op['reason']}", "red" if result["require_max"] else "")
    # Green is for what ran on MAX.
    good = "green" if result["nodes"]["fallback"] < result["nodes"]["total"] else ""
    for output in result["outputs"]:
        figures = (
            "" if output["error"] is None else f": error {output['error']:.1e}, limit {output['limit']:.0e}"
        )
        if output["match"]:
            say(f"{output['name']} matches {result['reference']}{figures}", good)
        else:
            say(f"{output['name']} DIFFERS from {result['reference']}{figures}; {output['note']}", "bold red")
    if result["saved"]:
        say(f"Saved {result['saved']}")
    if not result["match"]:
        say("Next: `porttui verify` finds the first wrong op.")
    elif not result["ok"]:
        say("--require-max is not met. Next: `porttui report` says what each op needs.", "bold red")
