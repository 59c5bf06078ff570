"""Compile extensions for the signatures that the model uses."""

from collections.abc import Sequence
from pathlib import Path

from porttui import prims as px
from porttui.extensions.composition import Composition
from porttui.extensions.kernel import MojoKernel
from porttui.kernel_tests.direct import Shim
from porttui.kernel_tests.libraries import BuildKind
from porttui.kernel_tests.shim import build_shim, launches_on
from porttui.kernel_tests.trial import Trial
from porttui.records.kernels import Verdict
from porttui.runtime.mojo import BuildFailed, Diagnostic, diagnostic
from porttui.runtime.packages import precompiled
from porttui.targets import target_of
from porttui.toolchain import cache_folder


def compile_failure(diagnostics: list[Diagnostic]) -> Verdict:
    first = diagnostics[0]
    place = f"{Path(first['file']).name}:{first['line']}"
    cause = first["message"].partition("\n")[0][:200]
    detail = f"it does not compile: {place}: {cause}"
    return Verdict(False, "compile", detail, f"Mend {place} and test again.", diagnostics=diagnostics)


def unusable(trial: Trial) -> Verdict | None:
    """The verdict if it can take none of its nodes. Where its source is broken, the compiler says so."""
    extension = trial.extension
    if extension.problem:
        return Verdict(False, "folder", extension.problem, f"Mend or delete {extension.folder}.")
    refusals = [(node, refusal) for node, refusal in trial.refusals.items() if refusal]
    if trial.nodes:
        trial.notes += [
            f"it does not take nodes like {node.name}: {refusal}" for node, refusal in refusals[:5]
        ]
        return None
    if verdict := unreadable(trial):
        return verdict
    place = diagnostic(extension.file, extension.line, 1, refusals[0][1])
    hint = "Make its signature fit the op's; `porttui report` shows what the model uses."
    return Verdict(False, "signature", f"it fits no node: {refusals[0][1]}", hint, diagnostics=[place])


def unreadable(trial: Trial) -> Verdict | None:
    """Of all its source: building a call of the kernel reads only the part that the call reaches."""
    diagnostics = _syntax_errors(trial)
    return compile_failure(diagnostics) if diagnostics else None


def _syntax_errors(trial: Trial) -> list[Diagnostic]:
    extension = trial.extension
    if isinstance(extension, Composition):
        try:
            _ = extension.function
        except px.Declined as reason:
            if isinstance(error := reason.__cause__, SyntaxError):
                return [diagnostic(extension.file, error.lineno or 1, error.offset or 1, error.msg)]
        return []
    try:
        precompiled(extension.folder, cache_folder())
    except BuildFailed as failure:
        return [
            found if found["line"] else found | {"file": str(extension.file)} for found in failure.diagnostics
        ]
    return []


def has_shim(trial: Trial, sanitize: bool = False) -> bool:
    """The sanitizer checks a kernel on the CPU, whatever the project's device."""
    device = "cpu" if sanitize else trial.project.device.partition(":")[0]
    return isinstance(trial.extension, MojoKernel) and device in trial.extension.devices


def build_shims(trials: Sequence[Trial], kind: BuildKind, vary: bool = True) -> dict[Trial, Shim | Verdict]:
    """One build for all, as most of its cost is fixed. If that fails, each is built alone."""
    instances = {trial: trial.instances(vary) for trial in trials}
    if not trials:
        return {}
    everything = [instance for found in instances.values() for instance in found]
    target = target_of("cpu" if kind == "sanitized" else trials[0].project.device)
    try:
        accelerator = target.architecture if target.is_gpu else None
        library = build_shim(trials[0].project.folder, everything, kind, accelerator)
    except BuildFailed as failure:
        if len(trials) > 1:
            return {trial: build_shims([trial], kind)[trial] for trial in trials}
        (trial,) = trials
        if "constraint failed" in str(failure) and instances[trial] != trial.instances(vary=False):
            # It may assert on an attribute that only the test varies.
            return build_shims(trials, kind, vary=False)
        return {trial: compile_failure(failure.diagnostics)}
    return {
        trial: Shim(library, found, kind == "sanitized", target.gpu_number)
        for trial, found in instances.items()
    }


def build_for_gpu(trial: Trial, architecture: str) -> Verdict | None:
    """None if the kernel compiles, and has code that runs on the GPU."""
    try:
        if "gpu" in trial.extension.devices and launches_on(trial.instances(vary=False), architecture):
            return None
    except BuildFailed as failure:
        return compile_failure(failure.diagnostics)
    hint = "Write it with `foreach`, `scatter` or `tiled`, or add a branch that calls `ctx.enqueue_function`."
    return Verdict(False, "cpu-only", f"it is CPU-only: it launches nothing on {architecture}", hint)
