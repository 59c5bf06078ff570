"""Run ONNX's node tests on MAX, through the importer, the planner and the quick build.

    python benchmarks/conformance.py FOLDER [PATTERN...]

The tests are the plain ones: not expanded into a function body, and with only float32, float64, integer
and bool tensors. Each is one of
    pass      every node ran on MAX, and the outputs are within the test's own tolerances
    declined  porttui said that it cannot, and why
    WRONG     it ran on MAX, and an output differs
    ALARM     it is right, and so is onnxruntime, but `run` says that the two differ
    random    it ran on MAX, and the test expects one generator's own draws
    error     anything else
FOLDER keeps a project for each test and the results so far, so an interrupted run resumes.
"""

import fnmatch
import os
import sys
import warnings
from functools import partial
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime
from batching import run_all, summarise
from commands import parser_for
from onnx.backend.test.loader import load_model_tests

from porttui.errors import PorttuiError
from porttui.jobs import init
from porttui.planning.port import open_port
from porttui.running import Hybrid
from porttui.running.checked import checked_run

TYPES = (
    "FLOAT",
    "DOUBLE",
    "BOOL",
    *(f"{kind}{bits}" for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)),
)


def is_plain(test):
    codes = (
        value.type.tensor_type.elem_type for value in (*test.model.graph.input, *test.model.graph.output)
    )
    return "_expanded" not in test.name and all(
        onnx.TensorProto.DataType.Name(code) in TYPES for code in codes
    )


def data_sets(test):
    """Each as inputs by name, and a list of outputs."""

    def arrays(values):
        return [
            onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
            for x in values
        ]

    names = [value.name for value in test.model.graph.input]
    return [
        (dict(zip(names, arrays(given), strict=True)), arrays(wanted)) for given, wanted in test.data_sets
    ]


def difference(test, run):
    """How the outputs of `run` differ from the test's; empty if they do not."""
    for inputs, outputs in data_sets(test):
        for actual, expected in zip(run(inputs), outputs, strict=True):
            try:
                if expected.dtype.kind == "f":
                    np.testing.assert_allclose(actual, expected, test.rtol, test.atol, strict=True)
                else:
                    np.testing.assert_array_equal(actual, expected, strict=True)
            except AssertionError as error:
                return " ".join(str(error).split())[:300]
    return ""


def passes_on_onnxruntime(test):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(test.model.SerializeToString(), options)
        return not difference(test, partial(session.run, None))
    except Exception:  # Its errors share no other base.
        return False


def on_max(test, folder):
    if not (folder / "port.toml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(test.model, folder / "model.onnx")
        inputs = data_sets(test)[0][0]
        np.savez(folder / "inputs.npz", **inputs)
        try:
            init.run(folder, "model.onnx", "inputs.npz" if inputs else None)
        except PorttuiError as error:
            return "declined", error.message
    port = open_port(folder)
    problem = ""
    if not port.counts()["fallback"]:
        hybrid = Hybrid(port)
        problem = difference(test, lambda inputs: hybrid(inputs).values())
    # A node can also be declined while it runs, once its data is known.
    if reasons := [placement.reason for placement in port.plan.values() if not placement.on_max]:
        return "declined", reasons[0]
    if port.model.has_streams:
        return "random", ""
    return "WRONG" if problem else "pass", problem


def check(test, folder):
    verdict, detail = on_max(test, folder)
    has_reference = passes_on_onnxruntime(test)
    if verdict == "pass" and has_reference:
        port = open_port(folder)
        outputs = checked_run(Hybrid(port), [port.model.inputs]).verdict["outputs"]
        # No error without a match is NaN on both sides.
        if notes := [y["note"] for y in outputs if not y["match"] and y["error"] != 0]:
            verdict, detail = "ALARM", notes[0]
    return {"verdict": verdict, "detail": detail, "onnxruntime": has_reference}


def main():
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "patterns", nargs="*", default=["*"], metavar="PATTERN", help="such as 'test_resize_*'"
    )
    parser.add_argument("--retry", action="store_true", help="run again those that did not pass")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    checks = {
        test.name: partial(check, test, arguments.folder / test.name)
        for test in load_model_tests(kind="node")
        if is_plain(test) and any(fnmatch.fnmatch(test.name, pattern) for pattern in arguments.patterns)
    }
    retry = ("declined", "WRONG", "ALARM", "error") if arguments.retry else ()
    results = run_all(checks, arguments.folder / "results.jsonl", retry)
    totals = summarise(results)
    print(f"onnxruntime passes {sum(row.get('onnxruntime', False) for row in results.values())}")
    return int(bool(totals["WRONG"] or totals["ALARM"] or totals["error"]))


if __name__ == "__main__":
    sys.exit(main())
