"""Time and peak memory of importing large ONNX files, each in a fresh process.

python benchmarks/import_scale.py
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from porttui.importing import load_model
from porttui.project.reading import parse_project


def save(folder, nodes, weights, width):
    x, y = (
        helper.make_tensor_value_info(f"v{i}", onnx.TensorProto.FLOAT, [1, width]) for i in (0, len(nodes))
    )
    graph = helper.make_graph(nodes, "large", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def chain(folder, count):
    """Add and Tanh in turn, each Add with a weight of its own."""
    weights = [onnx.numpy_helper.from_array(np.full(8, i, np.float32), f"w{i}") for i in range(0, count, 2)]
    nodes = [
        helper.make_node(*(("Tanh", [f"v{i}"]) if i % 2 else ("Add", [f"v{i}", f"w{i}"])), [f"v{i + 1}"])
        for i in range(count)
    ]
    save(folder, nodes, weights, 8)


def heavy(folder, count, width=4096):
    """Layers of 64 MB each, in a sparse file."""
    size, weights = width * width * 4, []
    for i in range(count):
        weight = onnx.TensorProto(name=f"w{i}", data_type=onnx.TensorProto.FLOAT, dims=[width, width])
        weight.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": "weights.bin", "offset": i * size, "length": size}.items():
            weight.external_data.add(key=key, value=str(value))
        weights.append(weight)
    with (folder / "weights.bin").open("wb") as file:
        file.truncate(count * size)
    save(
        folder,
        [helper.make_node("MatMul", [f"v{i}", f"w{i}"], [f"v{i + 1}"]) for i in range(count)],
        weights,
        width,
    )


def measure(folder):
    started = time.process_time()
    model = load_model(parse_project(folder, '[model]\npath = "model.onnx"'))
    # getrusage would count the parent's peak as well.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    print(f"{len(model.nodes):8,} nodes {time.process_time() - started:6.2f} CPU s {peak:6.0f} MB")


def main():
    cases = [
        ("10,000 nodes", chain, 10_000),
        ("100,000 nodes", chain, 100_000),
        ("2.5 GB of weights", heavy, 40),
    ]
    for label, write, count in cases:
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), count)
            for state in ("first", "cached"):
                print(f"{label:18} {state:7}", end="", flush=True)
                subprocess.run([sys.executable, __file__, folder], check=True)


if __name__ == "__main__":
    measure(Path(sys.argv[1])) if sys.argv[1:] else main()
