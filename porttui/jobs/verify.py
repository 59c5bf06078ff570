"""Check every node, and name the first wrong one."""

from pathlib import Path
from typing import Any

from porttui import progress
from porttui.importing.inputs import samples
from porttui.planning.report import publish
from porttui.planning.results import latest_results, save_result
from porttui.running.checked import open_tested_port
from porttui.verifying.verification import Verification


def run(folder: Path, optimised: bool = False) -> dict[str, Any]:
    port = open_tested_port(folder)
    for job, result in latest_results(port).items():
        went_wrong = result.get("build") == "partly optimised" or not result.get("match", result.get("ok"))
        if went_wrong and not result["stale"] and "optimised" in result.get("build", "") and not optimised:
            progress.notice(f"Checking the optimised build, in which `{job}` went wrong.")
            optimised = True
    for note in port.model.notes:
        progress.notice(note)
    for extension, status in port.statuses.items():
        if status.check == "fail" and all(p.extension is not extension for p in port.plan.values()):
            progress.notice(f"Your {extension.op} is left out, as it fails its own test: {status.detail}")
    verification = Verification(port, "optimised" if optimised else "quick")
    for sample in samples(port.project, port.model):
        verification.add(sample)
    result = {**verification.result(), "inputs_are_generated": port.model.inputs_are_generated}
    save_result(port, "verify", result)
    publish(port)
    return result
