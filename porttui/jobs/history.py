"""List the kept runs, show one, or compare two."""

from collections.abc import Sequence
from pathlib import Path

from porttui.profiling import history, reports
from porttui.project import load_project
from porttui.records import Record
from porttui.records.timing import History, Profile


def run(folder: Path, runs: Sequence[int] = (), save: Sequence[str] = (), force: bool = False) -> Record:
    load_project(folder)
    records = [history.load(folder, number) for number in runs]
    if len(records) == 2:
        return history.compare(*records)
    if not records:
        return History(True, history.trend(folder))
    [record] = records
    reports.check_destinations(save, force, has_timeline=isinstance(record, Profile))
    if isinstance(record, Profile) and record.trace and not (folder / record.trace).exists():
        record.trace = None
    return reports.saved(record, save)
