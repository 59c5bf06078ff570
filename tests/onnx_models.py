"""Small ONNX files and projects, made on the spot."""

import numpy as np
import onnx

from porttui.project.reading import parse_project


def save_onnx(path, text, weights=None, opset=18, **options):
    """Save a graph written in ONNX's text syntax."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1, "ai.onnx.ml": 3]>'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    for name, array in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, path, **options)
    return path


def project_of(folder, model, settings="", **inputs):
    """`settings` are more lines of port.toml, from [model] on. `inputs` become inputs.npz."""
    if inputs:
        np.savez(folder / "inputs.npz", **inputs)
        settings = f'inputs = "inputs.npz"\n{settings}'
    return parse_project(folder, f'[model]\npath = "{model}"\n{settings}')


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)
