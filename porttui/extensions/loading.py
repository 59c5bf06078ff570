"""Find a project's extensions: those that port.toml names, and those in its kernel folder."""

from pathlib import Path

from porttui.extensions.composition import Composition
from porttui.extensions.extension import Extension
from porttui.extensions.fusion import check_pattern
from porttui.extensions.kernel import MojoKernel
from porttui.extensions.manifest import Manifest, read_manifest
from porttui.project.settings import MANIFEST_NAME, Project

MAX_SOURCE_BYTES = 4 * 2**20


def load_extensions(project: Project) -> list[Extension]:
    """In order of precedence: limited to some nodes, then named in port.toml, then Mojo before Python."""
    named: dict[Path, list[str]] = {}
    for selector, choice in project.ops.items():
        for path in filter(None, (choice.kernel, choice.lowering)):
            named.setdefault(path.resolve(), []).append(selector)
    manifests = sorted(project.kernel_folder.glob(f"[!.]*/{MANIFEST_NAME}"))
    by_file: dict[Path, Extension] = {}
    for path in dict.fromkeys([*named, *(manifest.parent.resolve() for manifest in manifests)]):
        extension = load_extension(path, named.get(path, []))
        if (first := by_file.setdefault(extension.file, extension)) is not extension:
            first.selectors += extension.selectors
    found = sorted(
        by_file.values(), key=lambda e: (e.selectors in ([], [e.op]), not e.selectors, e.kind != "mojo")
    )
    owners: dict[str, MojoKernel] = {}
    for kernel in found:
        if isinstance(kernel, MojoKernel):
            for name in kernel.declarations:
                if (owner := owners.setdefault(name, kernel)) is not kernel:
                    kernel.problem = (
                        f"{project.shown(owner.folder)} registers the name {name!r} too; rename one"
                    )
    return found


def load_extension(path: Path, selectors: list[str]) -> Extension:
    """`path` is a folder, or the file to edit in it."""
    is_file = path.suffix in (".py", ".mojo") and not path.is_dir()
    folder, problem = path.parent if is_file else path, None
    try:
        manifest = read_manifest(folder)
        check_pattern(manifest.steps if manifest else [])
    except ValueError as error:
        manifest, problem = None, str(error)
    if manifest and path.suffix == ".py" and manifest.file != path.name:
        manifest = None
    names = [path.name] if is_file else [file.name for file in folder.glob("[!.]*.mojo")]
    main = (
        Manifest.file if Manifest.file in names or not names else min(names, key=lambda n: (n[0] == "_", n))
    )
    described = manifest or Manifest(op=selectors[0] if selectors else folder.name, file=main)
    kind = Composition if described.file.endswith(".py") else MojoKernel
    extension = kind(folder / described.file, described, {}, list(selectors), bool(manifest or not selectors))
    try:
        extension.sources = _sources(extension)
    except (OSError, ValueError) as error:
        problem = problem or f"{extension.file} cannot be read: {getattr(error, 'strerror', None) or error}"
    extension.problem = problem
    return extension


def _sources(extension: Extension) -> dict[str, str]:
    files = {extension.file}
    if extension.kind == "mojo":
        files |= {extension.folder / "__init__.mojo", *extension.folder.rglob("[!.]*.mojo")}
    if missing := sorted(file.name for file in files if not file.is_file()):
        raise ValueError("it is missing" if extension.file.name in missing else f"{missing[0]} is missing")
    if sum(file.stat().st_size for file in files) > MAX_SOURCE_BYTES:
        raise ValueError(f"its sources are over the limit of {MAX_SOURCE_BYTES >> 20} MB")
    return {file.relative_to(extension.folder).as_posix(): file.read_text("utf-8") for file in sorted(files)}
