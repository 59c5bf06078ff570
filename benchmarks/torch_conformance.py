"""Run ONNX's node tests through the importer and the PyTorch side, and count the outcomes.

    python benchmarks/torch_conformance.py [PART_OF_NAME...]

Exits with 1 if one of our PyTorch functions, or the importer's shapes, gave a wrong answer.
"""

import sys
import warnings
from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir
from onnx.backend.test.loader import load_model_tests

from porttui.checking.compare import compare
from porttui.errors import PorttuiError
from porttui.graph.model import Model
from porttui.graph.nodes import dtype_of
from porttui.importing.inference import dims_of
from porttui.importing.specialising import specialise
from porttui.importing.specs import InputSpec
from porttui.reference import walk
from porttui.reference.coverage import engine_for


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def is_plain(case):
    values = (*case.model.graph.input, *case.model.graph.output)
    tensors = all(v.type.tensor_type.elem_type not in (0, onnx.TensorProto.STRING) for v in values)
    return tensors and "_expanded" not in case.name


def outcome(case):
    """The engine, the verdict and the detail."""
    given, wanted = ([as_array(value) for value in side] for side in case.data_sets[0])
    inputs = dict(zip((value.name for value in case.model.graph.input), given, strict=True))
    names = [value.name for value in case.model.graph.output]
    specs = {name: InputSpec.of(array) for name, array in inputs.items()}
    try:
        model = Model(
            specialise(ir.from_proto(case.model), specs, case.name), "onnx", "", inputs, False, names
        )
    except PorttuiError as error:
        return "importer", "refused", error.message
    engine = min((engine_for(node, model.opset) for node in model.nodes), default="torch")
    for value, expected in zip(model.graph.outputs, wanted, strict=True):
        stated = InputSpec(dtype_of(value), dims_of(value))
        if stated.dtype != expected.dtype or not stated.allows_shape(expected.shape):
            return "importer", "wrong", f"{stated} for {InputSpec.of(expected)}"
    try:
        outputs = walk.outputs(model, inputs)
    except PorttuiError as error:
        return engine, "refused", error.message
    for actual, expected in zip(outputs.values(), wanted, strict=True):
        result = compare(actual, expected)
        if not result.match and result.error != 0:
            return engine, "wrong", result.note
    return engine, "passed", ""


def main():
    warnings.simplefilter("ignore")
    counts = Counter()
    for case in filter(is_plain, load_model_tests(kind="node")):
        if not sys.argv[1:] or any(part in case.name for part in sys.argv[1:]):
            engine, verdict, detail = outcome(case)
            counts[engine, verdict] += 1
            if verdict != "passed":
                print(f"{engine} {verdict}: {case.name}: {detail[:200]}", flush=True)
    for (engine, verdict), count in sorted(counts.items()):
        print(f"{count:6} {engine} {verdict}")
    sys.exit(bool(counts["torch", "wrong"] or counts["importer", "wrong"]))


if __name__ == "__main__":
    main()
