"""Import the user's Python: the modules that register custom torch ops, and model factories."""

import importlib
import importlib.util
import os
import sys
import sysconfig
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from porttui.errors import PorttuiError, root_cause
from porttui.files import digest, file_digest
from porttui.project import Project
from porttui.project.sources import Stamps, stamp

_INSTALLED = [
    Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib", "purelib", "platlib")
]
_OURS = Path(__file__).resolve().parents[1]
_NATIVE_LOADERS = (("safetensors.torch", "safe_open"), ("safetensors", "safe_open"), ("torch.jit", "load"))

# By model, the files that its code has opened or imported in this process.
_read: dict[Path, set[str]] = defaultdict(set)
_recording: list[set[str]] = []
# The digest that each of the user's modules had when it was imported. Python never imports one again.
_imported: dict[str, str] = {}
# The state of each other file when the user's code last read it, unless that code then wrote it.
_opened: Stamps = {}


@cache
def _listen() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if not _recording or event != "open":
            return
        path, _, flags = arguments
        if not isinstance(path, str | os.PathLike):
            return
        file = str(Path(path).absolute())
        if flags & (os.O_WRONLY | os.O_RDWR):
            _opened[file] = ""
        else:
            _recording[-1].add(file)
            _opened[file] = stamp(Path(file))

    sys.addaudithook(note)


def _audited(function: Any) -> Any:
    """For a loader that opens its file in native code, which no audit hook hears."""

    def load(*args: Any, **kwargs: Any) -> Any:
        sys.audit("open", next(iter((*args, *kwargs.values())), None), "r", os.O_RDONLY)
        return function(*args, **kwargs)

    return load


@contextmanager
def recording(project: Project) -> Iterator[None]:
    """Note which files the user's code reads, as the import depends on them."""
    _listen()
    before = set(sys.modules)
    with ExitStack() as patches:
        for name, attribute in _NATIVE_LOADERS if project.factory else ():
            module = importlib.import_module(name)
            patches.enter_context(mock.patch.object(module, attribute, _audited(getattr(module, attribute))))
        _recording.append(_read[project.model])
        patches.callback(_recording.pop)
        if project.factory or project.imports:
            patches.callback(_note_modules, project, before)
        yield


def _note_modules(project: Project, before: set[str]) -> None:
    """The new ones; and those beside the model, which a caller of the Python API may have imported first."""
    nearby = f"{project.folder}{os.sep}", f"{project.model.parent}{os.sep}"
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and (name not in before or (file.startswith(nearby) and name != "__main__")):
            _read[project.model].add(file)
            if file not in _imported and is_users(Path(file)) and Path(file).is_file():
                _imported[file] = file_digest(Path(file))


def files_read(project: Project) -> list[Path]:
    """Refuses if one has been edited, since an import of its old content would be kept as the new."""
    named = [file for name in project.imports if (file := module_file(project, name))]
    files = (
        Path(name)
        for name in _read[project.model]
        if not name.startswith(("/proc/", "/sys/", "/dev/", "/etc/"))
    )
    read = [file for file in files if is_users(file) and file.suffix != ".pyc" and file.is_file()]
    for file in read:
        if str(file) in _imported:
            is_edited = _imported[str(file)] != file_digest(file)
        else:
            is_edited = _opened.get(str(file), "") not in ("", stamp(file))
        if is_edited:
            hint = "Try again. If you called porttui from Python, restart that first."
            raise PorttuiError(f"{file} was edited after this process read it.", hint)
    return named + read


def register(project: Project) -> None:
    """Import `project.imports`. A second call does nothing."""
    with recording(project):
        _import_modules(project)


def _import_modules(project: Project) -> None:
    for name in project.imports:
        if (file := module_file(project, name)) is not None:
            import_file(file)
            continue
        sys.path += [str(f) for f in (project.folder, project.model.parent) if str(f) not in sys.path]
        try:
            importlib.import_module(name)
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
                places = f"{project.folder}, beside the model, or among the installed packages"
                hint = "Install it, or give the path of its .py file."
                raise PorttuiError(f"There is no module {name!r} in {places}.", hint) from None
            raise user_code_error(f"Importing {name}", error) from None


def module_file(project: Project, name: str) -> Path | None:
    """The file that an entry of `imports` names; None for a package or an installed module."""
    if name.endswith(".py"):
        return project.folder / Path(name.replace("\\", "/")).expanduser()
    files = (folder / f"{name}.py" for folder in (project.folder, project.model.parent))
    return next((file for file in files if file.is_file()), None)


def import_file(file: Path) -> ModuleType:
    """Import a file once, under its own name, so that it is the module that its neighbours import."""
    file = file.resolve()
    if not file.is_file():
        raise PorttuiError(f"{file} does not exist.", "Check the path.")
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    for name in (file.stem, f"{file.stem}_{digest(str(file))}"):
        loaded = sys.modules.get(name)
        if loaded is None:
            break
        if Path(getattr(loaded, "__file__", None) or "").resolve() == file:
            return loaded
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Compiled afresh: Python's own cache misses an edit that keeps the size within one second.
        exec(compile(file.read_bytes(), file, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise user_code_error(f"Importing {file.name}", error) from None
    return module


def is_users(file: Path) -> bool:
    """False for Python itself, installed packages and porttui's own source."""
    ours = file.is_relative_to(_OURS) and "project_templates" not in file.parts
    installed = "site-packages" in file.parts or any(file.is_relative_to(folder) for folder in _INSTALLED)
    return file.is_absolute() and not ours and not installed


def torch_cause(error: BaseException, limit: int = 400) -> str:
    """TorchScript puts the cause after a traceback of its own."""
    is_script = "Traceback of TorchScript" in str(error)
    return str(error).strip().rpartition("\n")[2] if is_script else root_cause(error, limit)


def user_code_error(doing: str, error: BaseException, hint: str = "") -> PorttuiError:
    """Names the last line of the user's own code that ran."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    own = [f" at {file}:{line}" for file, line in places if is_users(Path(file))]
    return PorttuiError(
        f"{doing} failed{own[-1] if own else ''}: {torch_cause(error)}", hint or "Mend that and try again."
    )
