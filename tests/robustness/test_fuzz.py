"""Our own parsers give a result or a message, whatever they are fed."""

import contextlib
import json
import random
import re
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_models import normal, project_of, save_onnx
from PIL import Image
from robustness import subject

from porttui.errors import PorttuiError
from porttui.extensions.declarations import declarations
from porttui.extensions.manifest import Manifest, read_manifest
from porttui.graph.nodes import MODULE_KEY
from porttui.graph.selection import Selectors, resolve
from porttui.importing import load_model
from porttui.importing.inputs import load_inputs
from porttui.jobs import report
from porttui.runtime.mojo import read_diagnostics
from porttui.toolchain import TEMPLATES

many = settings(max_examples=200)


def node_in(module):
    return ir.Node("", "Relu", [], name="node", metadata_props={MODULE_KEY: module})


@many
@given(st.text("ab.*[?", min_size=1, max_size=6), st.text("ab.[?", min_size=1, max_size=8))
def test_a_selector_covers_what_a_regular_expression_would(selector, module):
    pattern = ".*".join(map(re.escape, selector.split("*"))) + r"(\..*)?"
    assert bool(Selectors([selector]).covering(node_in(module))) == bool(re.fullmatch(pattern, module))


@many
@given(st.text() | st.just("*a" * 5000 + "b"))
def test_any_selector_names_nodes_or_is_refused(selector):
    try:
        assert resolve(selector, [node_in("a" * 5000)])[1]
    except PorttuiError as error:
        assert "porttui report" in error.hint


FIELDS = st.sampled_from(["kind", "message", "diagnostic", "file", "location", "line", "column"])
anything = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=3),
    max_leaves=4,
)
location = st.fixed_dictionaries({"line": st.just(3) | anything, "column": st.just(0) | anything})
place = st.fixed_dictionaries({"file": st.just("/built/k.mojo") | anything, "location": location | anything})
record = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(["error", "note"]),
        "message": st.text(max_size=5) | anything,
        "diagnostic": place | anything,
    }
)


@many
@given(st.lists((record | anything).map(json.dumps) | st.text(), max_size=3).map("\n".join))
def test_any_compiler_output_gives_diagnostics(output):
    found = read_diagnostics(output, {Path("/built"): Path("/mine")})
    assert found
    assert all(list(map(type, entry.values())) == [str, int, int, str] for entry in found)


def mutants(whole, count):
    draw = random.Random(0)
    for trial in range(count):
        at = draw.randrange(len(whole))
        put = draw.choice([draw.randbytes(1), whole[draw.randrange(len(whole)) :][: draw.randrange(9)]])
        yield whole[:at] if trial % 4 == 0 else whole[:at] + put + whole[at + draw.choice([1, len(put)]) :]


def test_a_mutated_kernel_folder_is_read_or_refused(tmp_path):
    folder = TEMPLATES / "demo" / "kernels" / "correlate"
    found = [
        declarations({"k.mojo": m.decode(errors="replace")})
        for m in mutants((folder / "kernel.mojo").read_bytes(), 500)
    ]
    assert 0 < sum(map(bool, found)) < 500
    read = 0
    for data in mutants((folder / "kernel.toml").read_bytes(), 300):
        (tmp_path / "kernel.toml").write_bytes(data)
        with contextlib.suppress(ValueError):
            read += isinstance(read_manifest(tmp_path), Manifest)
    assert 0 < read < 300


WRITERS = {
    "npz": lambda path, x: np.savez_compressed(path, x=x),
    "npy": np.save,
    "safetensors": lambda path, x: safetensors.numpy.save_file({"x": x}, path),
    "png": lambda path, x: Image.new("RGB", (4, 4), "red").save(path),
    "jpg": lambda path, x: Image.new("RGB", (4, 4), "red").save(path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_mutated_inputs_are_read_or_refused(tmp_path, suffix):
    save_onnx(tmp_path / "m.onnx", "g (float[1,3,4,4] x) => (float[1,3,4,4] y) { y = Relu(x) }")
    model = load_model(project := project_of(tmp_path, "m.onnx"))
    WRITERS[suffix](path := tmp_path / f"x.{suffix}", normal(1, 3, 4, 4))
    refused = 0
    for data in mutants(path.read_bytes(), 200):
        path.write_bytes(data)
        try:
            assert load_inputs(project, model, path)["x"].shape == (1, 3, 4, 4)
        except PorttuiError as error:
            assert path.name in error.message
            refused += 1
    assert 0 < refused < 200


def test_a_mutated_model_is_reported_on_or_refused(tmp_path):
    """Past the importer too: what it lets through must not trip the planner."""
    text = """g (float[1,2,6,6] x, bool c) => (float[1,8] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w)  p = MaxPool<kernel_shape = [3, 3], strides = [3, 3]>(a)
        s = Softmax<axis = 1>(p)  t = Transpose<perm = [0, 1, 3, 2]>(s)  f = Flatten(t)
        y = If(c) <then_branch = t () => (float[1,8] u) { u = LeakyRelu<alpha = 0.1>(f) },
                   else_branch = e () => (float[1,8] v) { v = Neg(f) }> }"""
    path = save_onnx(tmp_path / "m.onnx", text, {"w": normal(2, 2, 1, 1)})
    (tmp_path / "port.toml").write_text('[model]\npath = "m.onnx"')
    whole, draw, refused = path.read_bytes(), random.Random(0), 0
    for data in [*mutants(whole, 40), *(subject.DAMAGE["one bit"](whole, draw) for _ in range(80))]:
        path.write_bytes(data)
        try:
            assert report.run(tmp_path).ok
        except PorttuiError as error:
            assert (error.exit_code, bool(error.hint)) == (2, True)
            refused += 1
    assert 0 < refused < 120
