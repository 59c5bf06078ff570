"""Run the hybrid and compare it with the reference: the step behind every green mark and every time."""

from pathlib import Path
from typing import Any, NamedTuple

from porttui import progress
from porttui.checking.compare import compare, worst_of
from porttui.graph.model import Arrays
from porttui.graph.nodes import RANDOM_OPS
from porttui.planning.port import Port, open_port
from porttui.running.hybrid import Hybrid


def open_tested_port(folder: Path, inputs: Arrays | None = None) -> Port:
    """Like `open_port`, after testing the kernels that await a test, since passing decides where they run."""
    port = open_port(folder)
    if any(status.check in ("stale", "untested") for status in port.statuses.values()):
        from porttui.workbench.testing import test_pending

        if test_pending(port.project, port.model):
            return open_port(folder, inputs)
    return port if inputs is None else open_port(folder, inputs)


class CheckedRun(NamedTuple):
    # For the first sample.
    actual: Arrays
    expected: Arrays
    # JSON: `match`, `build`, and under `outputs` each output's worst comparison.
    verdict: dict[str, Any]


def checked_run(hybrid: Hybrid, samples: list[Arrays]) -> CheckedRun:
    hybrid.prepare()
    progress.step("running the port")
    for segment in hybrid.segments:
        segment.blame_crashes()
    actual = [hybrid(sample) for sample in samples]
    for segment in hybrid.segments:
        segment.executable.before_call = None
    progress.if_killed(None)

    progress.step("running the reference")
    from porttui.reference.original import load_original

    port = hybrid.port
    original = load_original(port.project, port.model)
    expected = [original(sample) for sample in samples]
    outputs = []
    for name in port.model.output_names:
        comparisons = [compare(got[name], wanted[name]) for got, wanted in zip(actual, expected, strict=True)]
        worst = worst_of(comparisons)
        outputs.append({"name": name, "sample": comparisons.index(worst), **worst.as_json()})
        if worst.match and worst.note:
            progress.notice(f"Output {name}: {worst.note}.")
    if any(node.op_type in RANDOM_OPS for node in port.plan):
        progress.notice("The model draws random numbers, so runs may differ. `verify` allows for that.")
    if port.model.inputs_are_generated and samples[0] is port.model.inputs:
        progress.notice("The inputs are generated. Real ones make a better test: set `inputs` in port.toml.")
    verdict = {
        "match": all(output["match"] for output in outputs),
        "outputs": outputs,
        "reference": original.label,
    }
    return CheckedRun(actual[0], expected[0], {**verdict, "build": hybrid.build, "samples": len(samples)})
