"""Compile kernels for the signatures that the model uses, on this machine or for a GPU."""

from pathlib import Path

from porttui import progress
from porttui.errors import PorttuiError
from porttui.extensions.kernel import MojoKernel
from porttui.extensions.verdicts import status
from porttui.kernel_tests.building import build_for_gpu, build_shims, has_shim, unreadable, unusable
from porttui.kernel_tests.choosing import choose, summary
from porttui.kernel_tests.compiler import check_architecture
from porttui.kernel_tests.sandbox import Sandbox
from porttui.kernel_tests.trial import Trial
from porttui.planning.report import refresh
from porttui.records.kernels import KernelResults, Verdict


def run(folder: Path, op: str | None = None, target: str | None = None) -> KernelResults:
    architecture = None if target in (None, "cpu") else check_architecture(str(target))
    choice = choose(folder, op)
    if op and not choice.extensions:
        raise PorttuiError(f"{op} has no kernel of yours to build.", f"Run: porttui scaffold {op}")
    trials = [Trial(choice.project, choice.model, extension) for extension in choice.extensions]
    if not trials:
        progress.notice("This project has no kernel to build. `porttui scaffold OP` makes one.")
    failures = {trial: verdict for trial in trials if (verdict := unusable(trial) or unreadable(trial))}
    usable = [trial for trial in trials if trial not in failures]
    failures |= _for_gpu(usable, architecture) if architecture else _for_this_machine(usable)
    for trial, verdict in failures.items():
        if not architecture:
            trial.record.store(verdict)
    kernels = []
    for trial in trials:
        built = Verdict(True, detail=f"it compiles for {architecture or 'this machine'}", notes=trial.notes)
        # `check` is still that of its test: building proves nothing about its results.
        kernels.append(status(trial.project, trial.model, trial.extension).record(failures.get(trial, built)))
    refresh(folder)
    return summary(kernels, architecture or "cpu")


def _for_this_machine(trials: list[Trial]) -> dict[Trial, Verdict]:
    progress.step("building")
    built = build_shims([trial for trial in trials if has_shim(trial)], "exact")
    failures = {trial: result for trial, result in built.items() if isinstance(result, Verdict)}
    if in_graphs := [trial for trial in trials if trial not in built]:
        from porttui.kernel_tests.confirming import compile_graphs

        with Sandbox() as sandbox:
            failures |= compile_graphs(in_graphs, sandbox, builtins=False)
    return failures


def _for_gpu(trials: list[Trial], architecture: str) -> dict[Trial, Verdict]:
    failures = {}
    for trial in trials:
        progress.step(f"building {trial.extension.op} for {architecture}")
        if isinstance(trial.extension, MojoKernel):
            verdict = build_for_gpu(trial, architecture)
        else:
            from porttui.kernel_tests.confirming import compile_for_gpu

            with Sandbox() as sandbox:
                verdict = compile_for_gpu(trial, architecture, sandbox)
        outcome = "ok" if verdict is None else "cpu-only" if verdict.reason == "cpu-only" else "fails"
        trial.record.store_target(architecture, outcome)
        if verdict:
            failures[trial] = verdict
    return failures
