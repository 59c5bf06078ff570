"""onnxruntime as a side. Imports no torch."""

from pathlib import Path

import onnxruntime

from porttui.errors import PorttuiError
from porttui.importing import load_model
from porttui.profiling.marks import Marks
from porttui.profiling.side import Json, Side
from porttui.project import load_project
from porttui.reference.runtime import open_session, run_session


def load(request: Json, marks: Marks | None) -> Side:
    project = load_project(Path(request["folder"]))
    model = load_model(project)
    session = open_session(Path(request["onnx"]), project.device, optimise=True, threads=request["threads"])
    label = "onnxruntime" if model.kind == "onnx" else "onnxruntime (the imported graph)"
    # A file's inputs have the model's names; the imported graph's are only in the same order.
    names = model.inputs if model.kind == "onnx" else [value.name or "" for value in model.graph.inputs]
    feeds = dict(zip(names, model.inputs.values(), strict=True))
    if project.device == "cpu":
        return Side(label, lambda: run_session(session, feeds))
    if "CUDAExecutionProvider" not in session.get_providers():
        raise PorttuiError("this onnxruntime has no GPU support; `pip install onnxruntime-gpu` adds it")
    binding, index = session.io_binding(), int(project.device.partition(":")[2] or 0)
    for name, array in feeds.items():
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda", index))
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda", index)
    return Side(label, lambda: (session.run_with_iobinding(binding), binding.synchronize_outputs()))
