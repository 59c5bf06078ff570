"""The last plan, kept so that the next job need not trace every node again."""

from contextlib import suppress
from dataclasses import replace
from functools import cache

from porttui.extensions import Extension
from porttui.extensions.verdicts import Status
from porttui.files import digest, folder_digest, read_sealed, write_sealed
from porttui.graph.model import Model
from porttui.planning.placement import Placement, Placer
from porttui.project import Project
from porttui.toolchain import PACKAGE, versions


@cache
def _code_digest() -> str:
    return digest(versions(), folder_digest(PACKAGE, "*.py"))


def placements(project: Project, model: Model, statuses: dict[Extension, Status]) -> list[Placement]:
    """One for each node. They are made again if the stored ones are damaged or out of date."""
    users = [
        (project.shown(e.file), e.digest, e.selectors, s.check, s.detail, s.verdict and s.verdict.reason)
        for e, s in statuses.items()
    ]
    key = digest(_code_digest(), model.fingerprint, project.device, project.precision, project.ops, users)
    path, extensions = project.results / "plans" / "latest.json", [None, *statuses]
    if (stored := read_sealed(path)).get("key") == key:
        kinds = [
            replace(kind := Placement(**fields), extension=extensions[user], becomes=tuple(kind.becomes))
            for fields, user in stored["kinds"]
        ]
        return [kinds[number] for number in stored["nodes"]]
    made = list(map(Placer(project, model.opset, statuses).place, model.nodes))
    numbers = {kind: number for number, kind in enumerate(dict.fromkeys(made))}
    listed = [({**vars(kind), "extension": None}, extensions.index(kind.extension)) for kind in numbers]
    with suppress(OSError):  # It is only a cache.
        write_sealed(path, {"key": key, "kinds": listed, "nodes": [numbers[kind] for kind in made]})
    return made
