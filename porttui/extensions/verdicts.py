"""An extension's check, derived from verdicts stored under a hash of everything that they depend on."""

from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir
from msgspec import UNSET
from msgspec.structs import asdict

from porttui.drivers import assembler
from porttui.extensions.extension import Extension
from porttui.files import digest, read_sealed, write_sealed
from porttui.graph.model import Model
from porttui.graph.selection import Selectors
from porttui.project import Project
from porttui.records import Json
from porttui.records.kernels import Kernel, Verdict
from porttui.toolchain import versions

# Raise this when the test gets stricter, so that its earlier passes go stale.
_JUDGE = 2


@dataclass(frozen=True)
class Status:
    # "untested", "pass", "fail" or "stale".
    check: str
    detail: str
    extension: Extension
    gpu: str
    # The verdict for the kernel as it is now, if there is one.
    verdict: Verdict | None

    def record(self, verdict: Verdict | None = None) -> Kernel:
        """With a job's own `verdict` in place of the stored one, if it is given."""
        extension, file = self.extension, str(self.extension.file)
        stored = asdict(self.verdict or Verdict(False, stage=None)) | {"ok": UNSET, "detail": self.detail}
        found: Json = asdict(verdict) if verdict else stored
        return Kernel(
            **found,
            op=extension.op,
            kind=extension.kind,
            file=file,
            line=next((d["line"] for d in found["diagnostics"] if d["file"] == file), extension.line),
            check=self.check,
            gpu=self.gpu,
            unwritten=extension.is_unwritten,
        )


def covered(model: Model, extension: Extension) -> list[ir.Node]:
    return [node for node in model.nodes if extension.covers(node)]


def tolerance_for(project: Project, node: ir.Node) -> float | None:
    limits = {selector: choice.tolerance for selector, choice in project.ops.items() if choice.tolerance}
    return next((limits[selector] for selector in Selectors(limits).covering(node)), None)


class Record:
    """The stored results of one extension. `model` has its fusions applied."""

    def __init__(self, project: Project, model: Model, extension: Extension) -> None:
        self.extension = extension
        self._device = project.device
        self.folder: Path = project.results / "kernels" / digest(project.shown(extension.file))
        limited = any(choice.tolerance for choice in project.ops.values())
        nodes = [(n.name, tolerance_for(project, n) if limited else None) for n in covered(model, extension)]
        tools = [] if project.device == "cpu" else assembler()
        self.key = digest(
            extension.digest, model.fingerprint, nodes, project.device, versions(), _JUDGE, *tools
        )
        self._targets = (
            self.folder / f"targets-{digest(extension.digest, model.fingerprint, versions())}.json"
        )

    def verdict(self) -> Verdict | None:
        try:
            return Verdict(**read_sealed(self.folder / f"{self.key}.json"))
        except TypeError:
            return None

    def store(self, verdict: Verdict) -> None:
        """Only a failure, or a pass in a real graph, is final."""
        if not verdict.ok or verdict.stage == "graph":
            write_sealed(self.folder / f"{self.key}.json", asdict(verdict))
            write_sealed(self.folder / "latest.json", {"ok": verdict.ok})

    def previous_time(self, side: str, timed_on: str, milliseconds: float) -> float | None:
        """Note this edit's time, and return that of the last edit timed the same way on the same shapes."""
        file = self.folder / f"times-{digest(side, self._device)}.json"
        times = read_sealed(file)
        if times.get("timed_on") != timed_on:
            times = {}
        previous = times.get("previous" if times.get("digest") == self.extension.digest else "now")
        now = {
            "digest": self.extension.digest,
            "timed_on": timed_on,
            "now": milliseconds,
            "previous": previous,
        }
        write_sealed(file, now)
        return previous

    def targets(self) -> dict[str, str]:
        """What `build --target` found for the kernel and model as they are: "ok", "cpu-only" or "fails"."""
        return read_sealed(self._targets)

    def store_target(self, target: str, outcome: str) -> None:
        write_sealed(self._targets, self.targets() | {target: outcome})

    def gpu_label(self, device: str) -> str:
        targets = self.targets()
        if "gpu" not in self.extension.devices or "cpu-only" in targets.values():
            return "CPU only"
        if device != "cpu" and (verdict := self.verdict()) and verdict.ok:
            return "passed on the GPU"
        if failing := [target for target, outcome in targets.items() if outcome != "ok"]:
            return f"does not compile for {', '.join(failing)}"
        return f"compiles for {', '.join(targets)}; not run on a GPU" if targets else "not checked for a GPU"


def status(project: Project, model: Model, extension: Extension) -> Status:
    record = Record(project, model, extension)
    if verdict := record.verdict():
        check, detail = "pass" if verdict.ok else "fail", verdict.detail
    elif extension.problem:
        check, detail = "fail", extension.problem
    elif extension.is_unwritten:
        check, detail = "untested", "scaffolded, and not written yet"
    elif read_sealed(record.folder / "latest.json").get("ok"):
        check, detail = "stale", "it passed, and it or its inputs have changed since"
    else:
        check, detail = "untested", "not tested since it was last changed"
    return Status(check, detail, extension, record.gpu_label(project.device), verdict)
