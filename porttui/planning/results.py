"""The latest result of each whole-model job, for the summary."""

import time
from typing import Any

from porttui.files import read_sealed, write_sealed
from porttui.planning.port import Port


def save_result(port: Port, job: str, result: dict[str, Any]) -> None:
    write_sealed(
        port.project.results / "latest" / f"{job}.json",
        {**result, "state": port.state(), "finished": time.time()},
    )


def latest_results(port: Port) -> dict[str, dict[str, Any]]:
    """By job. `stale` says that the model or the plan has changed since."""
    state = port.state()
    stored = {path.stem: read_sealed(path) for path in (port.project.results / "latest").glob("[!.]*.json")}
    return {
        job: {**result, "stale": result.get("state") != state} for job, result in stored.items() if result
    }
