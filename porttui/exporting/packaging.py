"""An export from start to end. The package compiles and tests itself, as it would on another machine."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import UNSET

from porttui import progress
from porttui.errors import CHECK_FAILED, PorttuiError, describe_exit
from porttui.exporting.cases import selftest_cases
from porttui.exporting.contents import write_code, write_data, write_text
from porttui.exporting.destination import move_in, staging
from porttui.exporting.documents import write_documents
from porttui.exporting.serving import Serving, write_serving
from porttui.planning.port import Port
from porttui.records.export import Build, Package
from porttui.running.dynamic import compiled_per_size
from porttui.toolchain import cache_folder

# As `python -m NAME.MODULE` in an environment that has none of these.
_ISOLATED = """
import runpy, sys
sys.modules.update(dict.fromkeys(["onnx", "onnx_ir", "onnxruntime", "porttui", "safetensors", "torch"]))
sys.path.insert(0, sys.argv.pop(1))
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def _in_package(package: Path, module: str, *arguments: str) -> Any:
    """The command's JSON, even if it reports a failed check."""
    # Under `packages`, `porttui clean` and the cache's limit cover it.
    cache = {f"{package.name.upper()}_CACHE": str(cache_folder() / "packages" / "exports")}
    command = [sys.executable, "-BP", "-c", _ISOLATED, str(package.parent), f"{package.name}.{module}"]
    command += [*arguments, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=os.environ | cache)
    if done.returncode and not (done.returncode == CHECK_FAILED and done.stdout.endswith("}\n")):
        cause = (
            done.stderr.strip().rpartition("\n")[2] if done.returncode > 0 else describe_exit(done.returncode)
        )
        raise _failure(module, cause.removeprefix("error: "))
    return json.loads(done.stdout.splitlines()[-1])


def _failure(module: str, cause: str) -> PorttuiError:
    hint = "Nothing was written. `porttui verify` finds a faulty op."
    return PorttuiError(f"The package's {module} failed: {cause}", hint, CHECK_FAILED)


def _compile(package: Path, manifest: dict[str, Any], build: str, targets: Sequence[str]) -> None:
    manifest["build"] = build
    write_text(package / "manifest.json", json.dumps(manifest, indent=1) + "\n")
    progress.step(f"compiling the package's {build} build")
    if not (built := _in_package(package, "build"))["ok"]:
        failure = _failure("build", built["message"])
        if build == "quick":
            raise failure
        progress.notice(f"The package uses the quick build, as the optimised one failed. {failure.message}")
        _compile(package, manifest, "quick", targets)
        return
    for target in targets:
        if not (package / "compiled" / target).exists():
            progress.step(f"compiling for {target}")
            if not (built := _in_package(package, "build", "--target", target))["ok"]:
                raise _failure("build", built["message"])


def export(
    port: Port,
    exported: Port,
    destination: Path,
    name: str,
    quick: bool,
    targets: Sequence[str],
    serving: Serving | None,
) -> Package:
    """`exported` is `port` with its dynamic dimensions open. Only a package that passes is written."""
    follows_data = any(placement.is_dynamic for placement in port.plan.values())
    build = "quick" if quick or follows_data or port.project.dynamic else "optimised"
    cases, reference = selftest_cases(port)
    with staging(destination) as staged:
        package = staged / name
        progress.step("writing the package")
        manifest = write_data(package, exported, write_code(package, port, exported), cases, reference)
        section = write_serving(package, manifest, serving) if serving else ""
        _compile(package, manifest, build, targets)
        progress.step("running the package's self-test")
        verdict = _in_package(package, "selftest")

        builds = [
            Build(file.parent.name, not json.loads(file.read_bytes())["cross_compiled"])
            for file in sorted(package.glob("compiled/*/build.json"))
        ]
        untried = (build.target for build in builds if not build.ran)
        notes = [f"The {gpu} build was compiled with no such GPU, and has not been run." for gpu in untried]
        if follows_data:
            notes.append("Its shapes or branches depend on the data, so model.py is traced on every call.")
        if port.project.dynamic:
            notes += compiled_per_size(port)
        if match := verdict["match"]:
            for note in notes:
                progress.notice(note)
            write_documents(staged, name, manifest, notes, section)
            move_in(staged, destination)
    wrote = f"wrote {name} to {port.project.shown(destination)}, and it matches {reference}"
    return Package(
        ok=match,
        path=str(destination) if match else None,
        name=name,
        nodes=port.counts(),
        fallback=[],
        summary=wrote if match else f"not exported: the package differs from {reference}",
        match=match,
        outputs=verdict["outputs"],
        reference=reference,
        build=manifest["build"],
        builds=builds,
        dynamic=list(manifest["dynamic"]),
        serves=(serving.protocols if serving else []) if match else UNSET,
    )
