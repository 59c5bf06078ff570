"""Start a project: import the model, and only then write port.toml."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from string import Template
from typing import Any

import tomlkit

from porttui import progress
from porttui.errors import PorttuiError
from porttui.files import write_atomically
from porttui.graph.nodes import describe
from porttui.importing import load_model
from porttui.importing.specs import InputSpec, parse_named_spec
from porttui.project import FILE_NAME
from porttui.project.reading import from_home, parse_project, split_factory
from porttui.records.project import NamedSpec, Started
from porttui.toolchain import TEMPLATES

_DEMO = TEMPLATES / "demo"


def run(
    folder: Path,
    model: str | None = None,
    inputs: str | None = None,
    input_specs: Sequence[str] = (),
    imports: Sequence[str] = (),
    demo: bool = False,
) -> Started:
    """Relative paths start from `folder`."""
    folder = from_home(folder).resolve()
    _refuse_existing([folder / FILE_NAME])
    if demo and (model or inputs or input_specs or imports):
        raise PorttuiError(
            "--demo takes no model, inputs or imports.", "Run `porttui init --demo` by itself."
        )
    if not demo and not model:
        raise PorttuiError("No model is named.", "Run `porttui init MODEL`, or `porttui init --demo`.")
    copies = _demo_files(folder) if demo else {}
    _refuse_existing(list(copies))
    text = (
        _settings(folder, model, inputs, input_specs, imports) if model else (_DEMO / FILE_NAME).read_text()
    )
    project = parse_project(folder, text)
    new_folders = {p for file in (*copies, folder / FILE_NAME) for p in file.parents if not p.exists()}
    had_results = (folder / ".porttui").exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for target, source in copies.items():
            write_atomically(target, source.read_bytes())
        imported = load_model(project)
    except BaseException:
        _undo(list(copies), new_folders, None if had_results else folder / ".porttui")
        raise
    _refuse_existing([project.file])
    write_atomically(project.file, text)
    for note in imported.notes:
        progress.notice(note)
    outputs = zip(imported.output_names, imported.graph.outputs, strict=True)
    return Started(
        ok=True,
        path=str(project.file),
        name=project.name,
        format=imported.kind,
        nodes=len(imported.nodes),
        inputs=[NamedSpec(name, str(InputSpec.of(array))) for name, array in imported.inputs.items()],
        outputs=[NamedSpec(name, describe(value)) for name, value in outputs],
        inputs_are_generated=imported.inputs_are_generated,
        notes=imported.notes,
    )


def _refuse_existing(paths: list[Path]) -> None:
    for path in paths:
        if path.exists() or path.is_symlink():
            hint = "Start the new project in another folder, with -C DIR."
            raise PorttuiError(f"{path} already exists, and is left as it is.", hint)


def _demo_files(folder: Path) -> dict[Path, Path]:
    names = (file.relative_to(_DEMO) for file in sorted(_DEMO.rglob("*")) if file.is_file())
    wanted = (name for name in names if not any(part.startswith((".", "__pycache__")) for part in name.parts))
    return {folder / name: _DEMO / name for name in wanted if name != Path(FILE_NAME)}


def _undo(files: list[Path], folders: set[Path], results: Path | None) -> None:
    for file in files:
        file.unlink(missing_ok=True)
    if results is not None:
        shutil.rmtree(results, ignore_errors=True)
    for made in sorted(folders, reverse=True):
        with suppress(OSError):
            made.rmdir()


def _portable(folder: Path, path: str) -> str:
    """Relative if the file is in or next to the project, so that the two can move together."""
    given = folder / from_home(path)
    full = given.parent.resolve() / given.name
    near = full.is_relative_to(folder) or (len(folder.parts) > 3 and full.is_relative_to(folder.parent))
    return Path(os.path.relpath(full, folder) if near else full).as_posix()


def _settings(
    folder: Path, model: str, inputs: str | None, input_specs: Sequence[str], imports: Sequence[str]
) -> str:
    path, factory = split_factory(model)
    settings: dict[str, Any] = {"path": _portable(folder, path) + (f":{factory}" if factory else "")}
    if inputs:
        settings["inputs"] = _portable(folder, inputs)
    if imports:
        settings["imports"] = [_portable(folder, name) if name.endswith(".py") else name for name in imports]
    if input_specs:
        settings["shapes"] = tomlkit.inline_table()
        settings["shapes"].update({name: str(spec) for name, spec in map(parse_named_spec, input_specs)})
    unset = {
        "inputs": '"inputs.npz" # Real inputs: .npz, .npy, safetensors, an image or a folder of frames.',
        "imports": '["my_ops"] # Modules that register custom torch ops.',
    }
    lines = [
        tomlkit.dumps(settings).strip(),
        *(f"# {k} = {text}" for k, text in unset.items() if k not in settings),
    ]
    return Template((TEMPLATES / "new_project" / "port.toml.tmpl").read_text()).substitute(
        model="\n".join(lines)
    )
