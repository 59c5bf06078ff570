"""The second stage of a test: the same cases in a real MAX graph. Only this can turn a check green."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from porttui import progress
from porttui.extensions import Extension
from porttui.extensions.kernel import MojoKernel
from porttui.kernel_tests import graph_runs
from porttui.kernel_tests.building import compile_failure
from porttui.kernel_tests.cases import Case
from porttui.kernel_tests.graph_runs import Run
from porttui.kernel_tests.judging import Finding, gpu_fault, judge
from porttui.kernel_tests.sandbox import Died, Raised, Sandbox
from porttui.kernel_tests.trial import Trial
from porttui.records.kernels import Verdict
from porttui.runtime.mojo import diagnostic

COMPILE_SECONDS = 1800


def _run(trial: Trial, case: Case, builtin: bool = False) -> Run:
    return Run(trial.project.folder, trial.project.device, None if builtin else trial.extension, case)


def _cases(trial: Trial) -> list[Case]:
    """Those that are free, or nearly: a composition compiles for each shape, a kernel for each attribute."""
    if isinstance(trial.extension, MojoKernel):
        return [case for case in trial.cases if case.kind != "attributes" or trial.verdict is None]
    odd = [case for case in trial.cases if case.kind == "sizes"][3:4]
    return [case for case in trial.cases if case.kind != "sizes" or any(case is other for other in odd)]


def compile_graphs(trials: Sequence[Trial], sandbox: Sandbox, builtins: bool) -> dict[Trial, Verdict]:
    """One compile for all of them. Returns a verdict for each that fails."""
    runs = [(trial, _run(trial, case)) for trial in trials for case in _cases(trial)]
    rivals = [_run(trial, trial.timed_case, builtin=True) for trial in trials if builtins]
    try:
        errors = sandbox.call(COMPILE_SECONDS, graph_runs.compile_all, [*(run for _, run in runs), *rivals])
    except (Died, Raised) as cause:
        if len(trials) > 1:
            return {t: v for trial in trials for t, v in compile_graphs([trial], sandbox, builtins).items()}
        errors = {
            position: f"the compile {cause}"
            for position, (_, run) in enumerate(runs)
            if run.case.kind == "real"
        }
    failures: dict[Trial, Verdict] = {}
    for position, (trial, run) in enumerate(runs):
        if position in errors and run.case.kind != "attributes":
            failures.setdefault(trial, graph_error(trial.extension, errors[position]))
    return failures


def graph_error(extension: Extension, error: str) -> Verdict:
    """MAX's error, on the user's line where it names one."""
    names = "|".join(re.escape(Path(name).name) for name in extension.sources)
    if found := re.search(rf"(?<![^/\s])({names}):(\d+):(?:(\d+):)? *(?:error: )?(.*)", error):
        place = diagnostic(extension.folder / found[1], int(found[2]), int(found[3] or 1), found[4])
    else:
        place = diagnostic(extension.file, extension.line, 1, " ".join(error.split()))
    verdict = compile_failure([place])
    verdict.stage, verdict.output = "graph", error[:4000]
    return verdict


def compile_for_gpu(trial: Trial, architecture: str, sandbox: Sandbox) -> Verdict | None:
    runs = [
        Run(trial.project.folder, "gpu", trial.extension, case) for case in trial.cases if case.kind == "real"
    ]
    try:
        error = sandbox.call(COMPILE_SECONDS, graph_runs.compile_for, runs, architecture)
    except (Died, Raised) as cause:
        error = f"the compile {cause}"
    return None if error is None else graph_error(trial.extension, error)


def confirm(trial: Trial, sandbox: Sandbox) -> Verdict:
    progress.step(f"running {trial.extension.op} in a MAX graph")
    findings = []
    for case in _cases(trial):
        try:
            # MAX may have to start, and to load the graph.
            outputs = sandbox.call(3 * trial.seconds + 30, graph_runs.outputs_of, _run(trial, case))
        except Died as death:
            findings.append(Finding(case, death.reason, str(death), printed=sandbox.output))
            break
        except Raised as error:
            if fault := gpu_fault(case, str(error)):
                findings.append(fault)
                break
            if case.kind not in ("sizes", "attributes"):
                findings.append(Finding(case, "raised", f"raised an error: {error}"))
            continue
        if outputs is not None:
            names = ["the output"] if len(outputs) == 1 else [f"output {i}" for i in range(len(outputs))]
            findings.append(judge(case, names, outputs, case.arrays()[1], trial.tolerance(case)))
    if not any(finding.reason or finding.case.kind == "real" for finding in findings):
        findings.append(Finding(trial.timed_case, "raised", "could not be put in a graph"))
    verdict, direct = trial.conclude(findings, "graph"), trial.verdict
    if not verdict.ok:
        verdict.notes += ["it passed when called directly, and fails in a graph"] if direct else []
        return verdict
    if direct:  # It saw more cases.
        verdict = replace(direct, stage="graph", times=dict(direct.times))
    for side in ("graph", "builtin"):
        try:
            run = _run(trial, trial.timed_case, builtin=side == "builtin")
            if milliseconds := sandbox.call(COMPILE_SECONDS, graph_runs.time_of, run):
                verdict.times[side] = milliseconds
        except (Died, Raised) as cause:
            trial.notes.append(f"the {side} side could not be timed: {cause}")
    return verdict
