"""The latest result of each whole-model job, for the summary."""

import time
from pathlib import Path
from typing import Any

from filelock import FileLock

from porttui.files import read_sealed, write_sealed
from porttui.planning.port import Port

_WRONG_INPUTS = "wrong-inputs.json"


def save_result(port: Port, job: str, result: dict[str, Any]) -> None:
    write_sealed(
        port.project.results / "latest" / f"{job}.json",
        {**result, "state": port.state(), "finished": time.time()},
    )


def note_inputs(port: Port, inputs: Path, differs: bool) -> None:
    """Remember the inputs on which the port was wrong, since a later run on others would pass."""
    file = port.project.results / _WRONG_INPUTS
    with FileLock(file.with_suffix(".lock")):
        known = {name: state for name, state in read_sealed(file).items() if name != str(inputs)}
        write_sealed(file, known | ({str(inputs): port.state()} if differs else {}))


def wrong_inputs(port: Port) -> dict[Path, bool]:
    """Those that still exist, each with whether the port has changed since."""
    known = read_sealed(port.project.results / _WRONG_INPUTS)
    return {Path(name): state != port.state() for name, state in known.items() if Path(name).exists()}


def latest_results(port: Port) -> dict[str, dict[str, Any]]:
    """By job. `stale` says that the model or the plan has changed since."""
    state = port.state()
    stored = {path.stem: read_sealed(path) for path in (port.project.results / "latest").glob("[!.]*.json")}
    return {
        job: {**result, "stale": result.get("state") != state} for job, result in stored.items() if result
    }
