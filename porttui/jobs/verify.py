"""Check every node, and name the first wrong one."""

from pathlib import Path

from porttui import progress
from porttui.importing import load_model
from porttui.importing.inputs import load_inputs, samples
from porttui.planning.port import at_the_examples_shapes
from porttui.planning.report import publish
from porttui.planning.results import latest_results, note_inputs, save_result
from porttui.project import load_project
from porttui.records import as_json
from porttui.records.checks import Verified
from porttui.reference.original import load_original
from porttui.running.checked import open_tested_port, reference_cases
from porttui.verifying.verification import Verification


def run(folder: Path, optimised: bool = False, inputs: str | None = None) -> Verified:
    project = load_project(folder)
    given = load_inputs(project, load_model(project), Path(inputs), any_shape=True) if inputs else None
    port = open_tested_port(folder, given)
    reported = at_the_examples_shapes(port) if given else port
    for job, last in latest_results(reported).items():
        went_wrong = last.get("build") == "partly optimised" or not last.get("match", last.get("ok"))
        if went_wrong and not last["stale"] and "optimised" in last.get("build", "") and not optimised:
            progress.notice(f"Checking the optimised build, in which `{job}` went wrong.")
            optimised = True
    for note in port.model.notes:
        progress.notice(note)
    for extension, status in port.statuses.items():
        if status.check == "fail" and all(p.extension is not extension for p in port.plan.values()):
            progress.notice(f"Your {extension.op} is left out, as it fails its own test: {status.detail}")
    progress.step("running the reference")
    own = [given] if given else samples(project, port.model)
    cases = reference_cases(port, load_original(project, port.model), own, further=not given)
    verification = Verification(port, "optimised" if optimised else "quick", is_kept=reported is port)
    verification.check(cases)
    result = verification.result(port.model.inputs_are_generated and not given)
    if inputs:
        faults = {wrong.node: wrong.detail for wrong in result.wrong}
        note_inputs(reported, Path(inputs), not result.ok, faults)
    if reported is port:
        save_result(port, "verify", as_json(result))
    publish(reported)
    return result
