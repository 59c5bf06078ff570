"""Compile and run cases in real MAX graphs, on the quick build. This runs in the sandbox."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import onnx_ir as ir

from porttui import prims as px
from porttui.extensions import Extension, apply_fusions, load_extensions
from porttui.extensions.extension import declared_type, results
from porttui.graph.model import Model
from porttui.importing import load_model
from porttui.kernel_tests.cases import Case
from porttui.kernel_tests.guarded import Array
from porttui.kernel_tests.signatures import builtin_outputs
from porttui.prims.buffers import device_named, to_array, to_buffer
from porttui.prims.evaluation import evaluating
from porttui.prims.passes.rewriting import inputs_of
from porttui.project import load_project
from porttui.runtime.compiler import CompileError
from porttui.runtime.executable import Executable
from porttui.runtime.session import Session
from porttui.sessions import session_for
from porttui.targets import Target
from porttui.timer import median_milliseconds


@dataclass(frozen=True)
class Run:
    folder: Path
    device: str
    # None for the built-in lowering.
    extension: Extension | None
    case: Case


@cache
def _model(folder: Path) -> tuple[Model, dict[str | None, ir.Node]]:
    project = load_project(folder)
    model = apply_fusions(load_model(project), load_extensions(project))
    return model, {node.name: node for node in model.nodes}


def _trace(run: Run, arrays: Sequence[Array | None] = ()) -> tuple[list[px.Tensor], list[px.Tensor]]:
    """The placeholders, which hold `arrays`, and the outputs."""
    model, nodes = _model(run.folder)
    node = run.case.node(nodes)
    inputs = run.case.placeholders(node)
    for x, array in zip(inputs, arrays, strict=False):
        if x is not None and x.op == "input":
            x.data = to_buffer(array, run.device)
    if run.extension is None:
        outputs = builtin_outputs(node, inputs, model.opset)
    else:
        # A size that depends on the data is left to the kernel's shape function, so that it is tested.
        types = []
        for value, (dtype, shape) in zip(results(node), run.case.outputs, strict=True):
            sizes = zip(declared_type(value).shape, shape, strict=True)
            types.append(px.Type(dtype, tuple(None if stated is None else size for stated, size in sizes)))
        outputs = run.extension.lower(node, inputs, model.opset, types)
    return [x for x in inputs if x is not None and x.op == "input"], outputs


@dataclass
class _Interrupt:
    """Stops a trace where it needs data, and keeps what it would have run."""

    session: Session
    executable: Executable | None = None

    def compute(self, tensors: Sequence[px.Tensor]) -> list[px.Tensor]:
        self.executable = self.session.build(inputs_of(tensors), tensors)
        raise px.NeedsData

    def to_numpy(self, computed: px.Tensor) -> Array:
        raise px.NeedsData


def _executable(session: Session, run: Run, label: int) -> Executable | None:
    interrupt = _Interrupt(session)
    with px.labelled(label), evaluating(interrupt), contextlib.suppress(px.NeedsData, px.Declined):
        return session.build(*_trace(run))
    return interrupt.executable


def compile_all(runs: Sequence[Run]) -> dict[int, str]:
    """One compile for all of them. Returns MAX's error by the position of each run that has one."""
    session = session_for(runs[0].device if runs else "cpu")
    executables = [_executable(session, run, position) for position, run in enumerate(runs)]
    try:
        session.prepare(filter(None, executables))
    except CompileError as error:
        return error.causes or dict.fromkeys(range(len(runs)), error.cause)
    return {}


def compile_for(runs: Sequence[Run], architecture: str) -> str | None:
    """MAX's error, if they do not compile for a GPU that need not be here."""
    session = session_for(Target.virtual(architecture))
    executables = filter(None, (_executable(session, run, 0) for run in runs))
    programs = dict.fromkeys(
        program for executable in executables for program in executable.schedule.programs()
    )
    named = {f"graph_{i}": program for i, program in enumerate(programs)}
    with session.compiled_once(named) as (_, errors):
        return next(iter(errors.values()), None)


def outputs_of(run: Run) -> list[Array] | None:
    """None if the lowering declines this case."""
    with evaluating(session_for(run.device)):
        try:
            _, outputs = _trace(run, run.case.arrays()[0])
        except px.Declined:
            return None
    return [to_array(y.data).copy() for y in session_for(run.device).compute(outputs)]


def time_of(run: Run) -> float | None:
    """Median milliseconds; None if the run cannot be traced ahead of its data."""
    try:
        inputs, outputs = _trace(run, run.case.arrays()[0])
    except (px.Declined, px.NeedsData):
        return None
    session = session_for(run.device)
    session.prepare([executable := session.build(inputs, outputs)])
    buffers, device = [x.data for x in inputs], device_named(run.device)
    return median_milliseconds(lambda: (executable(*buffers), device.synchronize()))
