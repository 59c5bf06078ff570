"""One-node models, and three ways to run them: onnxruntime, the primitives in numpy, and MAX."""

import inspect
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from helpers import DEVICE
from onnx import helper, numpy_helper
from onnx_models import project_of

from porttui import prims as px
from porttui import tracing
from porttui.checking.compare import compare
from porttui.importing import load_model
from porttui.prims.buffers import to_buffer
from porttui.prims.evaluation import evaluating
from porttui.prims.in_numpy import evaluate
from porttui.prims.tensor import in_order
from porttui.reference import walk
from porttui.reference.yardstick import Yardstick
from porttui.sessions import session_for

onnxruntime.set_default_logger_severity(4)


@dataclass
class Fixed:
    """An input that is stored in the model."""

    array: np.ndarray


def fixed(values, dtype=np.int64):
    return Fixed(np.asarray(values, dtype))


class Case:
    """`expected` comes from onnxruntime unless it is given. An input or attribute of None is absent.

    `outputs` is their number, or the positions of those wanted. `settings` are more attributes.
    """

    def __init__(self, op, *inputs, opset=22, outputs=1, expected=None, settings=None, **attributes):
        wanted = range(outputs) if isinstance(outputs, int) else outputs
        results = [f"out{i}" if i in wanted else "" for i in range(max(wanted) + 1)]
        names = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
        self.feeds = {
            n: np.asarray(x) for n, x in zip(names, inputs, strict=True) if n and not isinstance(x, Fixed)
        }
        weights = [
            numpy_helper.from_array(x.array, n)
            for n, x in zip(names, inputs, strict=True)
            if isinstance(x, Fixed)
        ]
        node = helper.make_node(op, names, results, **attributes, **settings or {})
        typed = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        graph = helper.make_graph(
            [node], op, typed, [onnx.ValueInfoProto(name=n) for n in results if n], weights
        )
        opsets = [helper.make_opsetid(*entry) for entry in ({node.domain: 1} | {"": opset}).items()]
        self.proto = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        self.opset, self.given = opset, expected

    def __repr__(self):
        return f"opset {self.opset}: {onnx.printer.to_text(self.proto.graph)[-700:]}"

    def expected(self):
        if self.given is not None:
            return [np.asarray(x) for x in (self.given if isinstance(self.given, list) else [self.given])]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(self.proto.SerializeToString(), options).run(None, self.feeds)

    def trace(self, inputs):
        return tracing.lower_graph(ir.from_proto(self.proto).graph, self.opset, {}, *inputs)

    def in_numpy(self):
        return evaluate(self.trace([px.constant(x) for x in self.feeds.values()]))

    def run_with(self, evaluator, convert):
        with evaluating(evaluator):
            outputs = self.trace([px.placeholder(x.dtype, x.shape, convert(x)) for x in self.feeds.values()])
        return [evaluator.to_numpy(y) for y in evaluator.compute(outputs)]

    def on_max(self):
        return self.run_with(session_for(DEVICE), lambda x: to_buffer(x, DEVICE))

    def check(self, results):
        found = [compare(*pair) for pair in zip(results, self.expected(), strict=True)]
        if any(comparison.differs for comparison in found):
            found = self.judged_as_by_run(results)
        for comparison in found:
            assert comparison.match and comparison.limit_from == "dtype", f"{comparison.note}\n{self}"
            assert not comparison.ties, self

    def judged_as_by_run(self, results):
        """Only the reference's noise tells a small channel from one whose terms cancel."""
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(self.proto, Path(folder) / "m.onnx")
            model = load_model(project_of(Path(folder), "m.onnx", **self.feeds))
            plain = list(walk.outputs(model, model.inputs).values())
            yardstick = Yardstick(model, "cpu", model.graph, list(model.inputs.values()), plain)
            yardstick.take_reference(self.expected())
            return yardstick.judge(results)


def contrib(op, *inputs, **keywords):
    while inputs[-1] is None:  # As the importer leaves them.
        inputs = inputs[:-1]
    return Case(op, *inputs, domain="com.microsoft", **keywords)


def sweeps_in(*modules):
    return [
        function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    ]


def drawn(sweep, count):
    return [
        sweep(np.random.default_rng([zlib.crc32(sweep.__name__.encode()), seed])) for seed in range(count)
    ]


class _Rehearsal:
    """Stands in for MAX while a case is traced, to learn what the real run will compile."""

    def __init__(self):
        self.executables = []

    def compute(self, tensors):
        steps = in_order(tensors)
        inputs = [t for t in steps if t.op == "input"]
        self.executables.append(session_for(DEVICE).build(inputs, tensors))
        known = {t: t.data for t in inputs}
        known |= {t: np.zeros(t.shape, t.dtype) for t in steps if t.op == "result"}
        return [px.placeholder(x.dtype, x.shape, x) for x in evaluate(tensors, known)]

    def to_numpy(self, computed):
        return computed.data


def compile_together(cases):
    """One compile for all that `on_max` will need, as each compile has a large fixed cost."""
    rehearsal = _Rehearsal()
    for case in cases:
        case.run_with(rehearsal, np.asarray)
    session_for(DEVICE).prepare(rehearsal.executables)
