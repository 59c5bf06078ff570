"""A script's several modules have a project each, side by side in subfolders."""

from contextlib import suppress
from pathlib import Path

from porttui.errors import PorttuiError
from porttui.project.reading import parse_project, read_text
from porttui.project.settings import FILE_NAME, Project


def _of_script(folder: Path) -> Project | None:
    with suppress(PorttuiError):  # Opening a broken one says what is wrong with it.
        project = parse_project(folder, read_text(folder / FILE_NAME)[0])
        return project if project.script else None
    return None


def parts_in(folder: Path) -> list[Project]:
    """The script projects in the subfolders of `folder`. They are only read: none of their code runs."""
    found = (_of_script(file.parent) for file in sorted(folder.glob(f"[!.]*/{FILE_NAME}")))
    return [project for project in found if project]


def pipeline_of(folder: Path) -> list[Project]:
    """The project in `folder`, among those beside it with the same script. None unless it has one."""
    if (own := _of_script(folder)) is None:
        return []
    if own.model.is_relative_to(folder):
        return [own]
    by_module = {project.name: project for project in parts_in(folder.parent) if project.model == own.model}
    return list((by_module | {own.name: own}).values())
