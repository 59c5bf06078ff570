"""The model as the user gave it, which every port is compared with."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from porttui.errors import PorttuiError, root_cause
from porttui.graph.model import Arrays, Model
from porttui.project import Project
from porttui.reference.custom_ops import user_code_error
from porttui.reference.namespaces import users_code
from porttui.reference.yardstick import Yardstick

if TYPE_CHECKING:
    from porttui.reference.flat import FlatModule, Outcome


@dataclass(frozen=True)
class Original:
    # "PyTorch" or "onnxruntime".
    label: str
    _model: Model
    _device: str
    _run: Callable[[Arrays], Arrays]

    def __call__(self, inputs: Arrays) -> Arrays:
        return self._run(inputs)

    def yardstick(self, inputs: Arrays, outputs: Arrays, model: Model | None = None) -> Yardstick:
        """To judge a port's outputs by those that it gave for these inputs, which `model` is shaped for."""
        model = model or self._model

        def run(arrays: Sequence[Any]) -> list[Any]:
            return list(self(dict(zip(self._model.inputs, arrays, strict=True))).values())

        given = [inputs[name] for name in model.inputs]
        return Yardstick(model, self._device, model.graph, given, list(outputs.values()), run)


def load_original(project: Project, model: Model) -> Original:
    return _on_onnxruntime(project, model) if model.kind == "onnx" else _on_pytorch(project, model)


def _on_onnxruntime(project: Project, model: Model) -> Original:
    from porttui.reference.draws import fed_with_draws
    from porttui.reference.runtime import open_session, run_session, threads_for

    def failure(error: Exception) -> PorttuiError:
        hint = "It is the reference for ONNX files. Check the inputs, or import the PyTorch model itself."
        return PorttuiError(f"onnxruntime cannot run {project.model}: {root_cause(error)}", hint)

    def runner_for(source: bytes | Path) -> Callable[[Arrays], Arrays]:
        # Not optimised: some of its fusions, such as that of 4-bit weights, change the values.
        threads = threads_for(model.graph.all_nodes())
        session = open_session(source, project.device, threads=threads, folder=project.model.parent)
        names = [output.name for output in session.get_outputs()]
        return lambda feeds: dict(zip(names, run_session(session, feeds), strict=True))

    try:
        path = project.model
        runner = fed_with_draws(path, model.graph, runner_for) if model.has_streams else runner_for(path)
    except Exception as error:
        raise failure(error) from None

    def run(inputs: Arrays) -> Arrays:
        try:
            return runner({name: inputs[name] for name in model.inputs})
        except Exception as error:
            raise failure(error) from None

    return Original("onnxruntime", model, project.device, run)


def _on_pytorch(project: Project, model: Model) -> Original:
    from porttui.reference.programs import load_program

    return original_of(project, model, load_program(project, model))


def original_of(project: Project, model: Model, program: "FlatModule") -> Original:
    from porttui.reference.tensors import torch_device

    program.move_to(torch_device(project.device))
    return Original(
        "PyTorch", model, project.device, lambda inputs: outcome_of(project, model, program, inputs)[1]
    )


def outcome_of(
    project: Project, model: Model, program: "FlatModule", inputs: Arrays
) -> tuple["Outcome", Arrays]:
    """One call of the original, and what `model` should give for it."""
    import torch

    from porttui.reference.structure import as_tensor
    from porttui.reference.tensors import to_numpy, to_torch, torch_device
    from porttui.reference.torch_draws import SameDraws

    # Copies, as a model may write to its inputs.
    tensors = [
        to_torch(inputs[name]).to(torch_device(project.device), copy=True) for name in program.examples
    ]
    try:
        with torch.no_grad(), users_code(project), SameDraws() if model.has_streams else nullcontext():
            outcome = program.outcome(tensors)
    except Exception as error:
        raise user_code_error(f"Running {project.model.name}", error, "Check the inputs.") from None
    # Copies, as a model may write its next result over this one.
    wanted = {name: leaf for name, leaf in outcome.outputs().items() if name in model.output_names}
    return outcome, model.picked(
        {n: to_numpy(as_tensor(x)).copy() for n, x in wanted.items() if x is not None}
    )
