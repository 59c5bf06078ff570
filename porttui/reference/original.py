"""The model as the user gave it, which every port is compared with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from porttui.errors import PorttuiError, root_cause
from porttui.graph.model import Arrays, Model
from porttui.project import Project
from porttui.reference.custom_ops import register, user_code_error


@dataclass(frozen=True)
class Original:
    # "PyTorch" or "onnxruntime".
    label: str
    # Takes the input tensors in order and returns a tuple of the outputs; None for an ONNX file.
    module: Any
    _run: Callable[[Arrays], Arrays]

    def __call__(self, inputs: Arrays) -> Arrays:
        return self._run(inputs)


def load_original(project: Project, model: Model) -> Original:
    register(project)
    return _on_onnxruntime(project, model) if model.kind == "onnx" else _on_pytorch(project, model)


def _on_onnxruntime(project: Project, model: Model) -> Original:
    from porttui.reference.runtime import open_session, run_session

    def failure(error: Exception) -> PorttuiError:
        hint = "It is the reference for ONNX files. Check the inputs, or import the PyTorch model itself."
        return PorttuiError(f"onnxruntime cannot run {project.model}: {root_cause(error)}", hint)

    try:
        session = open_session(project.model, project.device, optimise=True)
    except Exception as error:
        raise failure(error) from None

    def run(inputs: Arrays) -> Arrays:
        try:
            results = run_session(session, {name: inputs[name] for name in model.inputs})
        except Exception as error:
            raise failure(error) from None
        return dict(zip((output.name for output in session.get_outputs()), results, strict=True))

    return Original("onnxruntime", None, run)


def _on_pytorch(project: Project, model: Model) -> Original:
    import torch
    from torch.export.passes import move_to_device_pass

    from porttui.reference.programs import load_program
    from porttui.reference.tensors import to_numpy, to_torch, torch_device

    device = torch_device(project.device)
    program = load_program(project, model.kind)
    if program.exported is not None and device.type != "cpu":
        program.net = move_to_device_pass(program.exported, device).module()
    program.to(device)

    def run(inputs: Arrays) -> Arrays:
        # Copies, as a model may write to its inputs.
        tensors = [to_torch(inputs[name]).to(device, copy=True) for name in model.inputs]
        try:
            with torch.no_grad():
                results = program(*tensors)
        except Exception as error:
            raise user_code_error(f"Running {project.model.name}", error, "Check the inputs.") from None
        return dict(zip(model.output_names, map(to_numpy, results), strict=True))

    return Original("PyTorch", program, run)
