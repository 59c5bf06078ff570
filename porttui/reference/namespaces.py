"""Give each project its own modules: in one process, two of them may each have a `utils.py`."""

import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from unittest import mock

from porttui.project import Project
from porttui.reference.watching import file_of, is_users, watching


@dataclass
class _Namespace:
    # What the project's code has added to `sys.path` and `sys.modules`.
    paths: list[str] = field(default_factory=list)
    modules: dict[str, ModuleType] = field(default_factory=dict)
    # Its modules, while another project's are in their place.
    hidden: dict[str, ModuleType] = field(default_factory=dict)

    def present(self) -> list[str]:
        return [name for name, module in self.modules.items() if sys.modules.get(name) is module]


_namespaces: dict[tuple[Path, Path], _Namespace] = defaultdict(_Namespace)
_lock = threading.RLock()


def _devices(project: Project) -> AbstractContextManager[object]:
    if project.device == "cpu" or project.model.suffix == ".onnx":
        return nullcontext()
    from porttui.reference.devices import if_no_gpu_is_seen  # Imports torch.

    return if_no_gpu_is_seen(project)


@contextmanager
def users_code(project: Project) -> Iterator[None]:
    """Where the project's code runs. Its modules stay importable afterwards, unless they hid the caller's."""
    if not project.runs_python:
        yield
        return
    # The projects of one script share its modules.
    own = _namespaces[project.model.parent if project.script else project.folder, project.model]
    folders = list(dict.fromkeys([str(project.model.parent), str(project.folder), *own.paths]))
    # Python's own cache misses an edit that keeps a file's size within one second.
    with _lock, mock.patch.object(sys, "dont_write_bytecode", True):
        for other in _namespaces.values():
            if other is not own:
                other.hidden |= _take(name for name in other.present() if not _is_found_in(folders, name))
                sys.path[:] = [entry for entry in sys.path if entry not in other.paths]
        callers = _take(name for name in _users_modules(sys.modules) if _is_shadowed_in(folders, name))
        sys.modules.update(own.hidden)
        own.hidden = {}
        names, paths = set(sys.modules), list(sys.path)
        sys.path[:] = [*own.paths, folders[0], *(p for p in sys.path if p not in (*own.paths, folders[0]))]
        sys.path += [folder for folder in folders if folder not in sys.path]
        try:
            with watching(project), _devices(project):
                yield
        finally:
            own.modules |= {name: sys.modules[name] for name in _users_modules(sys.modules.keys() - names)}
            own.paths = [p for p in dict.fromkeys(sys.path) if p in own.paths or p not in paths]
            own.paths = [p for p in own.paths if is_users(Path(p).absolute())]
            if callers:
                tops = {name.partition(".")[0] for name in callers}
                own.hidden = _take(name for name in own.present() if name.partition(".")[0] in tops)
                sys.modules.update(callers)


def _take(names: Iterable[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(names) if name in sys.modules}


def _place(name: str) -> str | None:
    """The file of the module's top package, or the folder of one that has no `__init__.py`."""
    top = sys.modules.get(name.partition(".")[0])
    folders = getattr(top, "__dict__", {}).get("__path__")
    return file_of(top) or next(iter(getattr(folders, "_path", ())), None)


def _users_modules(names: Iterable[str]) -> list[str]:
    tops = {name.partition(".")[0] for name in names} - {"__main__"}
    users = {top for top in tops if (place := _place(top)) and is_users(Path(place))}
    return [name for name in list(names) if name.partition(".")[0] in users]


def _found(folders: list[str], name: str) -> str | None:
    spec = PathFinder.find_spec(name.partition(".")[0], folders)
    return spec.origin or next(iter(spec.submodule_search_locations or ()), None) if spec else None


def _is_found_in(folders: list[str], name: str) -> bool:
    found, place = _found(folders, name), _place(name)
    return bool(found and place and Path(found).resolve() == Path(place).resolve())


def _is_shadowed_in(folders: list[str], name: str) -> bool:
    """By a module; a plain folder of that name hides nothing."""
    return str(_found(folders, name)).endswith(".py") and not _is_found_in(folders, name)
