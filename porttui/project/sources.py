"""The files that a project's results are made from, and a quick way to see that one has changed."""

import sysconfig
from collections.abc import Iterable
from pathlib import Path

from porttui.project.settings import Project

# By path; empty for a file that is missing.
Stamps = dict[str, str]
_IN_KERNELS = [f"{depth}[!.]*.{suffix}" for depth in ("", "[!.]*/") for suffix in ("mojo", "py", "toml")]


def stamps(paths: Iterable[Path | str]) -> Stamps:
    return {str(path): _stamp(Path(path)) for path in paths}


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return ""
    return f"{status.st_mtime_ns} {status.st_size} {status.st_ino}"


def changed(before: Stamps, after: Stamps) -> list[Path]:
    return [Path(name) for name in before | after if before.get(name, "") != after.get(name, "")]


def sample_files(samples: Iterable[Path | dict[str, Path]]) -> list[Path]:
    return [path for s in samples for path in (s.values() if isinstance(s, dict) else [s])]


def source_files(project: Project) -> list[Path]:
    """Those that port.toml leads to. Only an import can tell which others the model reads."""
    imports = [project.folder / (name if name.endswith(".py") else f"{name}.py") for name in project.imports]
    named = [path for choice in project.ops.values() for path in (choice.kernel, choice.lowering) if path]
    folders = dict.fromkeys([project.kernel_folder, *(path for path in named if not path.suffix)])
    kernels = [file for folder in folders for pattern in _IN_KERNELS for file in folder.glob(pattern)]
    # Installing another MAX or PyTorch touches the folder of packages.
    packages = Path(sysconfig.get_path("purelib"))
    files = [project.file, project.model, *sample_files(project.samples), *imports, packages]
    return [*files, *(path for path in named if path.suffix), *kernels]
