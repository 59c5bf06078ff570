import shlex

import click

from porttui.cli.printing import say
from porttui.cli.running import finish, new_path, project_command, run_job, user_path
from porttui.cli.wording import compared
from porttui.records.export import Export, Package
from porttui.text import plural


@project_command("export")
@click.argument("destination", metavar="DIR")
@click.option("--name", required=True, help="The package's name, as it is imported.")
@click.option("--quick", is_flag=True, help="Ship the quick build rather than the optimised one.")
@click.option("--target", "targets", metavar="GPU", multiple=True, help="Also compile for sm_90, gfx942...")
@click.option("--part", "parts", metavar="DIR", multiple=True, help="Export these projects as one package.")
@click.option("--fixed-size", is_flag=True, help="Do not open a picture's height and width.")
@click.option("--serve", is_flag=True, help="Add a KServe v2 server and, for embeddings, `max serve`.")
@click.option("--tokenizer", metavar="DIR", help="With --serve: a text encoder's Hugging Face tokenizer.")
@click.option(
    "--pooling",
    type=click.Choice(["mean", "cls"]),
    default="mean",
    help="With --serve: how tokens become one embedding (default: mean).",
)
def command(destination: str, tokenizer: str | None, parts: tuple[str, ...], **options: object) -> None:
    """Write a package that needs only MAX, and test it."""
    paths = {"destination": new_path(destination), "tokenizer": user_path(tokenizer)}
    result = run_job("export", **paths, parts=list(map(user_path, parts)), **options)
    finish(result, Export if result["fallback"] else Package, _show)


def _show(result: Export) -> None:
    if not isinstance(result, Package):
        say("Nothing was exported, as these still run on the fallback:", "bold red")
        for op in result.fallback:
            say(f"  {op.op} ({plural(op.count, 'node')}): {op.reason}")
        say("Next: `porttui scaffold OP` starts a kernel for one.")
        return
    for output in result.outputs:
        words = compared(f"{output['name']} {output['shape']}", output, result.reference)
        say(words, "green" if output["match"] else "bold red")
    if result.path is None:
        if any(output["case"] == 0 and not output["match"] for output in result.outputs):
            say("Nothing was exported. Next: `porttui verify` finds the first wrong op.")
        else:
            say("Nothing was exported. Next: `porttui run --inputs FILE` tries other inputs or sizes.")
        return
    builds = ", ".join(build.target + ("" if build.ran else " (not run)") for build in result.builds)
    dynamic = f"; dynamic in {', '.join(result.dynamic)}" if result.dynamic else ""
    dynamic += "; takes pictures of any size" * result.any_size
    dynamic += f"; parts {', '.join(result.parts)}" if result.parts else ""
    say(f"Wrote {result.path}: the {result.build} build for {builds}{dynamic}.")
    say(f"Next: `pip install {shlex.quote(result.path)}`, then `python -m {result.name}.selftest`.")
