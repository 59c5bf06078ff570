"""Start a project: import the model, and only then write port.toml."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import tomlkit

from porttui import progress
from porttui.errors import PorttuiError
from porttui.files import write_atomically
from porttui.graph.model import Model
from porttui.graph.nodes import describe
from porttui.importing import load_model
from porttui.importing.formats import detect
from porttui.importing.specs import InputSpec, parse_named_spec
from porttui.project import FILE_NAME, Project
from porttui.project.pipelines import parts_in
from porttui.project.reading import from_home, parse_project, split_factory
from porttui.project.settings import CALLS, SCRIPT_SECONDS, Script
from porttui.project.trust import trust
from porttui.records.project import Listed, NamedSpec, ScriptProject, Started
from porttui.text import numbered
from porttui.toolchain import TEMPLATES

_DEMO = TEMPLATES / "demo"


class _Code(NamedTuple):
    """What the command says about the model's own code."""

    imports: Sequence[str]
    opaque: Sequence[str]
    # Each is NAME=FILE.py:FUNCTION.
    stand_ins: Sequence[str]


def run(
    folder: Path,
    model: str | None = None,
    inputs: str | None = None,
    input_specs: Sequence[str] = (),
    imports: Sequence[str] = (),
    demo: bool = False,
    *,
    args: Sequence[str] = (),
    modules: Sequence[str] = (),
    cwd: str = ".",
    timeout: float | None = None,
    only_list: bool = False,
    opaque: Sequence[str] = (),
    stand_ins: Sequence[str] = (),
) -> Started | Listed:
    """Relative paths start from `folder`. The keywords are for a script, which runs in `cwd`."""
    folder = from_home(folder).resolve()
    code = _Code(imports, opaque, stand_ins)
    is_script = bool(model and model.endswith(".py"))
    if not is_script and (args or modules or timeout or only_list):
        hint = "Run `porttui init SCRIPT.py -- ARGS`, or leave them out."
        raise PorttuiError("Arguments, --module, --list and --timeout are only for a script.", hint)
    if not only_list:
        _refuse_existing([folder / FILE_NAME])
    if demo and (model or inputs or input_specs or any(code)):
        raise PorttuiError(
            "--demo takes no model, inputs or imports.", "Run `porttui init --demo` by itself."
        )
    if model and is_script:
        if inputs or input_specs:
            hint = "Give it other arguments after `--`; or set `inputs` in port.toml afterwards."
            raise PorttuiError("A script gives its modules their inputs, so init takes none.", hint)
        script = Script("", folder / cwd, tuple(args))
        return _from_script(folder, model, code, script, None if only_list else modules, timeout)
    if not demo and not model:
        raise PorttuiError("No model is named.", "Run `porttui init MODEL`, or `porttui init --demo`.")
    copies = _demo_files(folder) if demo else {}
    _refuse_existing(list(copies))
    text = _settings(folder, model, inputs, input_specs, code) if model else (_DEMO / FILE_NAME).read_text()
    project = parse_project(folder, text)
    with _undone_on_failure(folder, list(copies)):
        for target, source in copies.items():
            write_atomically(target, source.read_bytes())
        imported = load_model(project)
    return _written(project, text, imported)


def _from_script(
    folder: Path,
    model: str,
    code: _Code,
    script: Script,
    wanted: Sequence[str] | None,
    timeout: float | None,
) -> Started | Listed:
    """A project for each of the `wanted` modules; with None, only their list."""
    from porttui.reference.scripts.recording import keep
    from porttui.reference.scripts.survey import Survey

    def settings(place: Path, script: Script) -> tuple[Project, str]:
        files = [str(folder / name) if name.endswith(".py") else name for name in code.imports]
        text = _settings(
            place, str(folder / from_home(model)), None, (), code._replace(imports=files), script
        )
        return parse_project(place, text), text

    whole, _ = settings(folder, script)
    detect(whole)
    survey = Survey(whole, wanted, timeout or SCRIPT_SECONDS)
    if wanted is None:
        return Listed(True, survey.modules())
    chosen, present = survey.chosen(), [part for part in parts_in(folder) if part.model == whole.model]
    for part in present:
        if part.name in (timed.site.name for timed in chosen):
            raise PorttuiError(
                f"{part.folder} already holds the project of {part.name}.", "Name another with --module."
            )
    made = []
    with ExitStack() as undoing:
        for timed in chosen:
            place = _free_folder(folder, timed.site.name) if chosen[1:] or present else folder
            calls = min(timed.calls, CALLS)
            project, text = settings(place, replace(script, module=timed.site.name, calls=calls))
            undoing.enter_context(_undone_on_failure(place, []))
            if timed.recording:
                keep(project, replace(timed.recording, calls=timed.recording.calls[:calls]))
            try:
                made.append((project, text, load_model(project), calls))
            except PorttuiError as error:
                others = [module.name for module in survey.modules() if module.name != project.name]
                error.message = f"{project.name}: {error.message}"
                error.hint += f" Or take another with --module: {', '.join(others)}." * bool(others)
                raise
    [first, *_] = [_written(project, text, imported) for project, text, imported, _ in made]
    for project, _, imported, calls in made:
        trust(project.folder)  # The user named the script.
        first.projects.append(ScriptProject(str(project.file), project.name, len(imported.nodes), calls))
    first.modules = survey.modules(chosen)
    return first


def _free_folder(parent: Path, module: str) -> Path:
    """`vae_decode` for "pipe.vae.decode". It takes no name that the script may import."""
    stem = re.sub(r"\W+", "_", module.partition(".")[2] or module, flags=re.ASCII).strip("_")[-60:]
    places = (parent / name for name in numbered(stem if stem[:1].isalpha() else f"module_{stem}"))
    return next(p for p in places if not os.path.lexists(p) and not p.with_suffix(".py").exists())


def _written(project: Project, text: str, imported: Model) -> Started:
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


@contextmanager
def _undone_on_failure(folder: Path, files: list[Path]) -> Iterator[None]:
    """Makes the folder. `files` are about to be written."""
    new_folders = {p for file in (*files, folder / FILE_NAME) for p in file.parents if not p.exists()}
    had_results = (folder / ".porttui").exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for file in files:
            file.unlink(missing_ok=True)
        if not had_results:
            shutil.rmtree(folder / ".porttui", ignore_errors=True)
        for made in sorted(new_folders, reverse=True):
            with suppress(OSError):
                made.rmdir()
        raise


def _portable(folder: Path, path: str) -> str:
    """Relative if the file is in or next to the project, so that the two can move together."""
    given = folder / from_home(path)
    full = given.parent.resolve() / given.name
    near = full.is_relative_to(folder) or (len(folder.parts) > 3 and full.is_relative_to(folder.parent))
    return Path(os.path.relpath(full, folder) if near else full).as_posix()


def _settings(
    folder: Path,
    model: str,
    inputs: str | None,
    input_specs: Sequence[str],
    code: _Code,
    script: Script | None = None,
) -> str:
    path, factory = split_factory(model)
    settings: dict[str, Any] = {"path": _portable(folder, path) + (f":{factory}" if factory else "")}
    if inputs:
        settings["inputs"] = _portable(folder, inputs)
    if code.imports:
        settings["imports"] = [_portable(folder, n) if n.endswith(".py") else n for n in code.imports]
    if code.opaque:
        settings["opaque"] = list(code.opaque)
    for name, _, function in (text.partition("=") for text in code.stand_ins):
        file, factory = split_factory(function)
        if not factory:
            raise PorttuiError(
                f"{function or name!r} is no stand-in.", "Write it like package.function=file.py:function."
            )
        settings.setdefault("stand_ins", tomlkit.inline_table())[name] = (
            f"{_portable(folder, file)}:{factory}"
        )
    if input_specs:
        settings["shapes"] = tomlkit.inline_table()
        settings["shapes"].update({name: str(spec) for name, spec in map(parse_named_spec, input_specs)})
    unset = {
        "inputs": '"inputs.npz" # Real inputs: .npz, .npy, safetensors, an image, frames or a video.',
        "imports": '["my_ops"] # Modules that register custom torch ops.',
    }
    lines = [
        tomlkit.dumps(settings).strip(),
        *(f"# {k} = {text}" for k, text in unset.items() if k not in settings and not script),
    ]
    if script:
        lines += ["", _script_table(folder, script)]
    return Template((TEMPLATES / "new_project" / "port.toml.tmpl").read_text()).substitute(
        model="\n".join(lines)
    )


def _script_table(folder: Path, script: Script) -> str:
    table = tomlkit.table()
    table["module"], table["args"] = script.module, list(script.args)
    table["folder"], table["calls"] = _portable(folder, str(script.folder.resolve())), script.calls
    table["folder"].comment("Where the script runs.")
    table["calls"].comment("Its first calls of the module are the inputs.")
    return tomlkit.dumps({"script": table}).strip()
