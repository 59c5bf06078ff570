"""The latest result of each whole-model job, for the summary."""

import time
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from porttui.files import read_sealed, write_sealed
from porttui.planning.port import Port

_WRONG_INPUTS = "wrong-inputs.json"


def save_result(port: Port, job: str, result: dict[str, Any]) -> None:
    write_sealed(
        port.project.results / "latest" / f"{job}.json",
        {**result, "state": port.state(), "finished": time.time()},
    )


class WrongInputs(NamedTuple):
    path: Path
    # The port has changed since it was wrong on them.
    is_stale: bool
    # What `verify` found, by node.
    faults: dict[str, str]


def note_inputs(port: Port, inputs: Path, differs: bool, faults: dict[str, str] | None = None) -> None:
    """Remember the inputs on which the port was wrong, since a later check on others would pass."""
    file = port.project.results / _WRONG_INPUTS
    with FileLock(file.with_suffix(".lock")):
        known = read_sealed(file)
        state, earlier = known.pop(str(inputs), ("", {}))
        if differs:
            known[str(inputs)] = port.state(), faults or (earlier if state == port.state() else {})
        write_sealed(file, known)


def wrong_inputs(port: Port) -> list[WrongInputs]:
    """Those that still exist."""
    known = read_sealed(port.project.results / _WRONG_INPUTS).items()
    found = [WrongInputs(Path(name), state != port.state(), faults) for name, (state, faults) in known]
    return [inputs for inputs in found if inputs.path.exists()]


def latest_results(port: Port) -> dict[str, dict[str, Any]]:
    """By job. `stale` says that the model or the plan has changed since."""
    state = port.state()
    stored = {path.stem: read_sealed(path) for path in (port.project.results / "latest").glob("[!.]*.json")}
    return {
        job: {**result, "stale": result.get("state") != state} for job, result in stored.items() if result
    }
