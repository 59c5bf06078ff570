"""Run the hybrid and compare it with the reference: the step behind every green mark and every time."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from porttui import progress
from porttui.checking.compare import worst_of
from porttui.errors import PorttuiError
from porttui.graph.model import Arrays
from porttui.graph.nodes import draws_freely
from porttui.importing.generating import further_samples, is_telling
from porttui.planning.port import Port, open_port
from porttui.running.hybrid import Hybrid

if TYPE_CHECKING:
    from porttui.reference.original import Original


def open_tested_port(folder: Path, inputs: Arrays | None = None) -> Port:
    """Like `open_port`, after testing the kernels that await a test, since passing decides where they run."""
    port = open_port(folder)
    if any(status.check in ("stale", "untested") for status in port.statuses.values()):
        from porttui.kernel_tests.testing import test_pending

        if test_pending(port.project, port.model):
            return open_port(folder, inputs)
    return port if inputs is None else open_port(folder, inputs)


class ReferenceCall(NamedTuple):
    inputs: Arrays
    # The original's outputs.
    expected: Arrays


def reference_cases(
    port: Port, original: "Original", samples: list[Arrays], further: bool = True
) -> list[ReferenceCall]:
    """The samples and, with `further`, those seeded ones like the first that the original takes."""
    cases = [ReferenceCall(sample, original(sample)) for sample in samples]
    made_up = further_samples(samples[0], port.model.graph) if further else []
    for sample in made_up:
        with suppress(PorttuiError):  # The model may check its inputs' values.
            if is_telling((outputs := original(sample)).values(), cases[0].expected.values()):
                cases.append(ReferenceCall(sample, outputs))
    if made_up and len(cases) == len(samples):
        progress.notice("The original fails or gives NaN on made-up inputs, so only yours were checked.")
    return cases


class CheckedRun(NamedTuple):
    # For the first sample.
    actual: Arrays
    expected: Arrays
    # JSON: `match`, `build`, and under `outputs` each output's worst comparison.
    verdict: dict[str, Any]
    # All that it ran on.
    samples: list[Arrays]


def _run_port(hybrid: Hybrid, samples: list[Arrays]) -> list[Arrays]:
    hybrid.prepare()
    progress.step("running the port")
    for segment in hybrid.segments:
        segment.blame_crashes()
    outputs = [hybrid(sample) for sample in samples]
    for segment in hybrid.segments:
        segment.executable.before_call = None
    progress.if_killed(None)
    return outputs


def checked_run(hybrid: Hybrid, samples: list[Arrays], further: bool = True) -> CheckedRun:
    port, actual = hybrid.port, _run_port(hybrid, samples)
    progress.step("running the reference")
    from porttui.reference.original import load_original

    original = load_original(port.project, port.model)
    cases = reference_cases(port, original, samples, further)
    actual += (
        _run_port(hybrid, [case.inputs for case in cases[len(samples) :]]) if cases[len(samples) :] else []
    )
    judged = [
        original.yardstick(*case).judge(list(ours.values()), port.project.tolerance)
        for case, ours in zip(cases, actual, strict=True)
    ]
    outputs = []
    for name, comparisons in zip(port.model.output_names, zip(*judged, strict=True), strict=True):
        # A failure on the user's own sample is the one that they can look into.
        own = worst_of(comparisons[: len(samples)])
        worst = worst_of(comparisons) if own.match else own
        found = {"name": name, "sample": (at := comparisons.index(worst)), **worst.as_json()}
        if at >= len(samples) and not worst.match:
            found["note"] += ", on seeded inputs like the example"
        outputs.append(found | {"psnr": min(filter(None, (c.psnr for c in comparisons)), default=None)})
        if worst.match and worst.note:
            progress.notice(f"Output {name}: {worst.note}.")
    if port.model.has_streams:
        progress.notice("The model draws random numbers. The reference was given the port's, from seed 0.")
    if any(map(draws_freely, port.model.graph.all_nodes())):
        progress.notice("The fallback draws random numbers, so runs may differ. `verify` allows for that.")
    if port.model.inputs_are_generated and samples[0] is port.model.inputs:
        progress.notice("The inputs are generated. Real ones make a better test: set `inputs` in port.toml.")
    verdict = {
        "match": all(output["match"] for output in outputs),
        "outputs": outputs,
        "reference": original.label,
        "build": hybrid.build,
        "samples": len(samples),
        "seeded_samples": len(cases) - len(samples),
        "tolerance": port.project.tolerance,
    }
    return CheckedRun(actual[0], cases[0].expected, verdict, [case.inputs for case in cases])
