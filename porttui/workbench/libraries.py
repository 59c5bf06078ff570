"""Shim libraries, named by their content. Nothing slow is imported, so a build can start at once."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from porttui.files import digest, file_digest, read_json, replacing, write_json
from porttui.project.settings import results_folder
from porttui.toolchain import cache_folder, host_target, version
from porttui.workbench.compiler import BuildFailed, Package, mojo_build
from porttui.workbench.light_foreach import lightened, may_have_caused

_SHARED = ["--emit", "shared-lib"]
_SANITIZED = ["--sanitize", "address", "-g1"]
_started: dict[Path, Future[None]] = {}


def start_build(
    source: str, packages: Sequence[Package], sanitize: bool = False
) -> tuple[Path, Future[None]]:
    """The library's path, and its build, which may be running already. That raises BuildFailed."""
    flags = _SHARED + _SANITIZED * sanitize
    tried = list(packages) if sanitize else lightened(packages)
    contents = [sorted(package.sources.items()) for package in tried]
    library = (
        cache_folder() / "shims" / f"{digest(source, contents, flags, version('mojo'), host_target())}.so"
    )

    def build() -> None:
        # A damaged library would be blamed on the kernel.
        if library.exists() and read_json(library.with_suffix(".json")).get("digest") == file_digest(library):
            return
        # In the cache, where `porttui clean` finds what a cancelled build leaves.
        with replacing(library) as partial, tempfile.TemporaryDirectory(dir=library.parent) as folder:
            try:
                mojo_build(source, tried, Path(folder), partial, flags)
            except BuildFailed as failure:
                if tried == list(packages) or not may_have_caused(failure, packages):
                    raise
                mojo_build(source, packages, Path(folder), partial, flags)
            write_json(library.with_suffix(".json"), {"digest": file_digest(partial)})

    if library in _started:
        return library, _started.pop(library)
    pool = ThreadPoolExecutor(1)
    building = pool.submit(build)
    pool.shutdown(wait=False)
    return library, building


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
