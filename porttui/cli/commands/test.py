import linecache
import threading
import time
from pathlib import Path

import click

from porttui.cli.printing import say, show_error
from porttui.cli.running import finish, follow, project_command, project_folder, wants_json
from porttui.cli.wording import kernel_times
from porttui.errors import CANCELLED, PorttuiError
from porttui.project import FILE_NAME, load_project
from porttui.project.sources import Stamps, source_files, stamps
from porttui.records import read
from porttui.records.kernels import KernelResults
from porttui.worker.client import Job

_POLL_SECONDS = 0.1


@project_command("test")
@click.argument("op", required=False)
@click.option("--watch", is_flag=True, help="Test again whenever a kernel is saved.")
@click.option("--sanitize", is_flag=True, help="Run under AddressSanitizer, which names an overrun's line.")
def command(op: str | None, watch: bool, sanitize: bool) -> None:
    """Check OP's kernel, or all kernels, against PyTorch. With no kernel, check OP's built-in lowering."""
    if watch and wants_json():
        raise click.UsageError("--watch prints many results, and --json promises one.")
    folder, arguments = project_folder(), {"op": op, "sanitize": sanitize}
    while watch:
        _test_until_saved(folder, Job("test", folder, arguments))
    finish(follow(Job("test", folder, arguments)), KernelResults, show)


def _test_until_saved(folder: Path, job: Job) -> None:
    """A save ends the test that is running, since its answer is no longer wanted."""
    before = _stamps(folder)

    def wait_for_save() -> None:
        while _stamps(folder) == before:
            time.sleep(_POLL_SECONDS)
        job.cancel()

    watcher = threading.Thread(target=wait_for_save, daemon=True)
    watcher.start()
    try:
        show(read(KernelResults, follow(job)))
    except PorttuiError as error:
        if not (folder / FILE_NAME).exists():
            raise
        if error.exit_code != CANCELLED:
            show_error(error)
    if watcher.is_alive():
        say("Waiting for a save. Ctrl-C stops.", "dim")
    watcher.join()


def _stamps(folder: Path) -> Stamps:
    try:
        return stamps(source_files(load_project(folder)))
    except PorttuiError:  # The test says what is wrong with port.toml.
        return stamps([folder / FILE_NAME])


def show(result: KernelResults) -> None:
    linecache.clearcache()
    for kernel in result.kernels:
        word, style = ("ok", "bold green") if kernel.ok else ("FAILS", "bold red")
        say(f"{word}  {kernel.op}: {kernel.detail}", style)
        for found in kernel.diagnostics:
            say(f"{found['file']}:{found['line']}:{found['column']}: {found['message']}")
            if source := linecache.getline(found["file"], found["line"]).rstrip():
                say(f"  {source[:200]}\n  {'^':>{min(found['column'], 200)}}", "dim")
        lines = [kernel_times(kernel), kernel.gpu and f"GPU: {kernel.gpu}", *kernel.notes]
        if smallest := kernel.smallest:
            lines.append(f"smallest failing input: {smallest['inputs']}, saved in {smallest['file']}")
            lines += [f"  {name} = {values}" for name, values in smallest["values"].items()]
            lines.append(f"  there, {smallest['detail']}")
        if printed := kernel.output.strip().splitlines()[:12]:
            lines += ["it printed:", *(f"  {line[:200]}" for line in printed)]
        for line in filter(None, [*lines, kernel.next_step]):
            say(f"    {line}")
