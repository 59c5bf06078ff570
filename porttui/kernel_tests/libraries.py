"""Shim libraries, named by their content. Nothing slow is imported, so a build can start at once."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from porttui.files import digest, file_digest, read_json, replacing, write_json
from porttui.kernel_tests.compiler import Package, ShimSources, mojo_build
from porttui.kernel_tests.stand_ins import is_users_own, lines_of, with_max, with_stand_ins
from porttui.project.settings import results_folder
from porttui.runtime.mojo import BuildFailed, BuildTooLong, mojo_folder
from porttui.toolchain import cache_folder, host_target, version

# Only a quick build may use the stand-ins, as a real graph follows it.
BuildKind = Literal["quick", "exact", "sanitized"]

_SHARED = ["--emit", "shared-lib"]
_SANITIZED = ["--sanitize", "address", "-g1"]
_started: dict[Path, Future[None]] = {}


def start_build(
    source: str, packages: Sequence[Package], kind: BuildKind = "quick", accelerator: str | None = None
) -> tuple[Path, Future[None]]:
    """The library's path, and its build, which may be running already. That raises BuildFailed."""
    flags = _SHARED + _SANITIZED * (kind == "sanitized")
    flags += ["--target-accelerator", accelerator] if accelerator else []
    exact = with_max(source, packages)
    light = with_stand_ins(source, packages) if kind == "quick" and not accelerator else None
    contents = [sorted(package.sources.items()) for package in packages]
    support = [each and each.support for each in (exact, light)]
    # The library finds Mojo's run time by its path, and another environment may be deleted.
    name = digest(source, contents, support, flags, version("mojo"), mojo_folder(), host_target())
    library = cache_folder() / "shims" / f"{name}.so"

    def build() -> None:
        # A damaged library would be blamed on the kernel.
        if library.exists() and read_json(library.with_suffix(".json")).get("digest") == file_digest(library):
            return
        # In the cache, where `porttui clean` finds what a cancelled build leaves.
        with replacing(library) as partial, tempfile.TemporaryDirectory(dir=library.parent) as folder:
            _build(exact, light, Path(folder), partial, flags)
            write_json(library.with_suffix(".json"), {"digest": file_digest(partial)})

    if library in _started:
        return library, _started.pop(library)
    pool = ThreadPoolExecutor(1)
    building = pool.submit(build)
    pool.shutdown(wait=False)
    return library, building


def _build(
    exact: ShimSources, light: ShimSources | None, scratch: Path, output: Path, flags: list[str]
) -> None:
    """With the stand-ins if they fit. A line that they did not fit spares later edits the attempt."""
    lines = lines_of(exact.packages)
    folders = [str(package.folder) for package in exact.packages]
    misfits = cache_folder() / "shims" / f"{digest(folders, light and light.support)}.misfit.json"
    misfit = None
    if light and read_json(misfits).get("line") not in lines.values():
        try:
            mojo_build(light, scratch / "light", output, flags)
            return
        except BuildFailed as failure:
            if isinstance(failure, BuildTooLong) or is_users_own(failure, lines):
                raise
            first = failure.diagnostics[0]
            misfit = lines.get((Path(first["file"]), first["line"]))
    mojo_build(exact, scratch / "max", output, flags)
    if misfit:
        write_json(misfits, {"line": misfit})


def _plans(project_folder: Path) -> Path:
    return project_folder / ".porttui" / "shims"


def remember(project_folder: Path, op: str, source: str, package: Package) -> None:
    """Keep a kernel's shim. Most edits leave it as it is."""
    results_folder(project_folder)
    names = [op, op.rpartition("::")[2], package.folder.name]
    plan = {
        "names": names,
        "folder": str(package.folder),
        "source": source,
        "built": digest(sorted(package.sources.items())),
    }
    write_json(_plans(project_folder) / f"{digest(str(package.folder))}.json", plan)


def start_early(project_folder: Path, op: str | None) -> None:
    """If one kernel was edited, build it with its last shim. If that no longer fits, it goes unused."""
    edited = []
    for plan in map(read_json, _plans(project_folder).glob("*.json")):
        try:
            folder = Path(plan["folder"])
            sources = {
                file.relative_to(folder).as_posix(): file.read_text("utf-8")
                for file in folder.rglob("[!.]*.mojo")
            }
            if sources and op in (None, *plan["names"]) and digest(sorted(sources.items())) != plan["built"]:
                edited.append((plan["source"], Package(folder, sources)))
        except (KeyError, OSError, ValueError):
            continue
    if len(edited) == 1:
        source, package = edited[0]
        library, building = start_build(source, [package])
        _started[library] = building
