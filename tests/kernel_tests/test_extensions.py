"""Kernel folders, fusions and the scaffold's refusals. Nothing here compiles a kernel."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import porttui

from porttui.errors import PorttuiError
from porttui.extensions import apply_fusions, load_extensions
from porttui.extensions.declarations import declarations
from porttui.extensions.naming import identifiers
from porttui.extensions.verdicts import Record, status
from porttui.importing import load_model
from porttui.planning.port import open_port
from porttui.project import load_project
from porttui.project.sources import changed, stamps
from porttui.records.kernels import Verdict
from porttui.reference.walk import outputs
from porttui.runtime.launches import devices

# Tanh then Mul three times: twice alike, once with another constant. A fourth Tanh is also an output.
CHAINS = """
<ir_version: 10, opset_import: ["": 20]>
net (float[2, 5] x, double[4] z) => (float[2, 5] y, float[2, 5] t3, double[4] w)
    <float two = {2.0}, float three = {3.0}>
{
    [t0] t0 = Tanh(x)
    [m0] m0 = Mul(t0, two)
    [t1] t1 = Tanh(m0)
    [m1] m1 = Mul(t1, two)
    [t2] t2 = Tanh(m1)
    [m2] m2 = Mul(t2, three)
    [t3] t3 = Tanh(m2)
    [m3] m3 = Mul(t3, two)
    [soft] y = Softmax(m3)
    [wide] w = Softmax(z)
}
"""


@pytest.fixture
def chains(bench):
    bench.start_onnx(CHAINS)
    return bench


def loaded(bench):
    project = load_project(bench.folder)
    return project, load_model(project), load_extensions(project)


def test_a_fusion_replaces_each_equal_occurrence_and_nothing_else(chains):
    made = chains.scaffold("t0..m0", fuse=True)
    _, model, extensions = loaded(chains)
    fused = apply_fusions(model, extensions)
    assert [node.op_type for node in fused.nodes] == ["tanh_mul"] * 2 + ["Tanh", "Mul"] * 2 + ["Softmax"] * 2
    assert len(list(model.graph)) == 10 and made.nodes == 2
    for name, array in outputs(model, model.inputs).items():
        np.testing.assert_array_equal(outputs(fused, model.inputs)[name], array)
    assert open_port(chains.folder).counts() == {"total": 8, "max": 8, "mojo": 0, "fallback": 0}
    assert chains.scaffold("t1..m1", fuse=True).path == made.path


@pytest.mark.parametrize(
    ("op", "fuse", "cause"),
    [
        ("t3..m3", True, "also used outside"),
        ("m1..t0", True, "does not lead to the last"),
        ("t0", True, "2 to 200 connected nodes"),
        ("*", False, "3 kinds of op"),
        ("Tahn", False, "Did you mean 'Tanh'"),
    ],
)
def test_scaffold_refuses_and_leaves_nothing(chains, op, fuse, cause):
    with pytest.raises(PorttuiError, match=cause):
        chains.scaffold(op, fuse=fuse)
    assert not (chains.folder / "kernels").exists()


def test_a_narrow_selector_limits_a_kernel_and_a_copied_folder_covers_its_op(chains, tmp_path_factory):
    made = Path(chains.scaffold("t1").path)
    _, model, (kernel,) = loaded(chains)
    assert [node.name for node in model.nodes if kernel.covers(node)] == ["t1"]

    chains.folder = tmp_path_factory.mktemp("other")
    chains.start_onnx(CHAINS)
    shutil.copytree(made.parent, chains.folder / "kernels" / "any name")
    _, model, (copy,) = loaded(chains)
    taken = [node.name for node in model.nodes if copy.covers(node) and not copy.declines(node, 20, "cpu")]
    assert taken == ["t0", "t1", "t2", "t3"]


def test_a_folder_that_is_in_the_way_is_left_alone(chains):
    (mine := chains.folder / "kernels" / "tanh").mkdir(parents=True)
    (mine / "kernel.mojo").write_text("mine")
    assert Path(chains.scaffold("Tanh").path).parent.name == "tanh_2"
    assert (mine / "kernel.mojo").read_text() == "mine"


def test_the_declared_types_decide_which_nodes_a_kernel_takes(chains):
    file = Path(chains.scaffold("soft").path)
    _, model, (kernel,) = loaded(chains)
    wide = next(node for node in model.nodes if node.name == "wide")
    assert kernel.declines(wide, 20, "cpu") == "`input` is declared float32, and here it is float64"
    file.write_text(file.read_text().replace("dtype=DType.float32, rank=2, ", ""))
    assert loaded(chains)[2][0].declines(wide, 20, "cpu") is None
    chains.write_body("softmax", "        pass  # foreach[target=target]\n")
    assert loaded(chains)[2][0].declines(wide, 20, "gpu:1") == "the kernel is CPU-only"


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("kernel.toml", "op = ", "cannot be read"),
        ("kernel.toml", 'format = 2\nop = "Tanh"', "format 2"),
        ("kernel.toml", "op = 3", "`op` in kernel.toml cannot be 3"),
        ("kernel.toml", 'op = "Tanh"\npattern = ["{}"]', "damaged"),
        ("kernel.mojo", None, "it is missing"),
        ("__init__.mojo", None, "__init__.mojo is missing"),
    ],
)
def test_a_broken_folder_is_a_failed_check_and_no_error(chains, file, text, cause):
    broken = Path(chains.scaffold("Tanh").path).with_name(file)
    broken.unlink() if text is None else broken.write_text(text)
    port = open_port(chains.folder)
    (found,) = port.statuses.values()
    assert found.check == "fail" and cause in found.detail
    assert port.counts()["max"] == 10


def test_a_check_follows_the_content(chains):
    file = Path(chains.scaffold("Tanh").path)

    def check():
        project, model, (kernel,) = loaded(chains)
        return status(project, model, kernel).check

    project, model, (kernel,) = loaded(chains)
    assert check() == "untested"
    Record(project, model, kernel).store(Verdict(True, stage="graph"))
    assert check() == "pass"
    helper = file.with_name("helper.mojo")
    helper.write_text("# Any file of the package counts.")
    assert check() == "stale"
    helper.unlink()
    assert check() == "pass"
    chains.start_onnx(CHAINS.replace("{3.0}", "{4.0}"))
    assert check() == "stale"


def test_a_signature_is_read_whatever_its_layout():
    source = '''
# @extensibility.register("commented") struct No: def execute(): pass
@register('one')
struct One:
    """def execute(wrong: Int)"""
    @staticmethod
    def execute[dtype: DType, //, mode: StaticString](y: OutputTensor[dtype=dtype, rank = 2, ...],  # (, ]
        xs: InputVariadicTensors[dtype=.int8, rank=y.rank, ...], gain: Float32, ctx: DeviceContext):
        comptime assert target == "cpu", "no"
        foreach[target=target](f, y, ctx)
'''
    (found,) = declarations({"a.mojo": source})
    assert (found.name, found.struct, found.line, list(found.parameters)) == (
        "one",
        "One",
        7,
        ["dtype", "mode"],
    )
    assert [(o.name, o.role, o.dtype, o.rank) for o in found.operands] == [
        ("y", "output", None, 2),
        ("xs", "variadic", "int8", None),
        ("gain", "scalar", "float32", 0),
        ("ctx", "context", None, None),
    ]
    assert devices({"a.mojo": source}) == {"cpu"}


def test_any_names_become_distinct_identifiers():
    names = ["self", "x", "X", "var", "1st", "", "../é\n", "target", "GridSample"]
    assert identifiers(names) == ["x", "x_", "x__", "var_", "x1st", "x___", "x____", "target_", "grid_sample"]


def test_an_op_with_no_kernel_has_its_built_in_lowering_tested(chains):
    (verdict,) = porttui(chains.folder, "test", "Mul", "--json").json["kernels"]
    assert (verdict["kind"], verdict["check"], verdict["cases"]) == ("builtin", "pass", 4)
    rows = porttui(chains.folder, "report", "--json").json["ops"]
    assert {row["op"]: row["check"] for row in rows} == {
        "Mul": "pass",
        "Tanh": "untested",
        "Softmax": "untested",
    }
    assert "porttui scaffold Mul" in porttui(chains.folder, "build", "Mul", code=2).stderr
    assert "sm_90" in porttui(chains.folder, "build", "--target", "sm_1", code=2).stderr


def test_a_package_that_port_toml_names_needs_no_manifest(chains):
    scaffolded = Path(chains.scaffold("Tanh").path)
    (own := chains.folder / "elsewhere").mkdir()
    source = scaffolded.read_text().replace("rank=1", "rank=2").replace("my_tanh", "by_hand")
    (own / "__init__.mojo").write_text(source)
    shutil.rmtree(chains.folder / "kernels")
    port = chains.folder / "port.toml"
    port.write_text(port.read_text().replace("kernels/tanh", "elsewhere"))
    _, model, (kernel,) = loaded(chains)
    (call,) = kernel.calls(kernel.example(model.nodes[0], 20))
    assert call.params["kernel"] == (own, "by_hand")
    assert [node.name for node in model.nodes if kernel.covers(node)] == ["t0", "t1", "t2", "t3"]


def test_a_time_is_set_beside_that_of_the_previous_edit(chains):
    file = Path(chains.scaffold("Tanh").path)

    def previous(shapes, milliseconds, side="kernel"):
        project, model, (kernel,) = loaded(chains)
        return Record(project, model, kernel).previous_time(side, shapes, milliseconds)

    assert previous("f32[2,5]", 3.0) is None
    # A time in a graph includes MAX's cost per call, and one on another device says nothing of the edit.
    assert previous("f32[2,5]", 7.0, "graph") is None
    file.write_text(file.read_text() + "# edited\n")
    project, model, (kernel,) = loaded(chains)
    on_gpu = Record(dataclasses.replace(project, device="gpu"), model, kernel)
    assert on_gpu.previous_time("graph", "f32[2,5]", 0.5) is None
    assert previous("f32[2,5]", 6.0, "graph") == 7.0
    assert [previous("f32[2,5]", 2.0), previous("f32[2,5]", 2.1), previous("f32[9]", 1.0)] == [3.0, 3.0, None]


@pytest.mark.parametrize("named", ["kernels/tanh", "kernels/tanh/kernel.mojo"])
def test_every_file_of_a_kernel_is_watched(chains, named):
    file, settings = Path(chains.scaffold("Tanh").path), chains.folder / "port.toml"
    settings.write_text(settings.read_text().replace("kernels/tanh", named))
    (helper := file.parent / "deep" / "down" / "helper.mojo").parent.mkdir(parents=True)
    helper.write_text("# As it was.")
    before = open_port(chains.folder).sources
    helper.write_text("# Edited.")
    assert changed(before, stamps(before)) == [helper]


def test_compiling_for_a_gpu_vouches_only_for_that_model(chains):
    chains.scaffold("Tanh")
    settings = (chains.folder / "port.toml").read_text()
    chains.trials()["tanh"].record.store_target("sm_90", "ok")
    assert "compiles for sm_90" in chains.trials()["tanh"].record.gpu_label("cpu")
    chains.start_onnx(CHAINS.replace("[2, 5]", "[2, 6]"))
    (chains.folder / "port.toml").write_text(settings)
    assert chains.trials()["tanh"].record.gpu_label("cpu") == "not checked for a GPU"


def test_a_fusion_that_takes_an_old_ones_name_gets_its_own_cases(bench):
    nodes = " ".join(f"[n{i}] v{i + 1} = Neg(v{i})" for i in range(5)) + " [n5] y = Tanh(v5)"
    for first, sign in (("n0", -1), ("n1", 1)):
        shutil.rmtree(bench.folder / "kernels", ignore_errors=True)
        bench.start_onnx(
            f'<ir_version: 10, opset_import: ["": 20]> g (float[5] v0) => (float[5] y) {{ {nodes} }}'
        )
        with pytest.raises(PorttuiError, match="overlaps an earlier copy"):
            bench.scaffold("n3..n4", fuse=True)
        bench.scaffold(f"{first}..n5", fuse=True)
        [x], [y] = bench.trials()["neg_neg_neg_neg"].timed_case.arrays()
        np.testing.assert_array_equal(np.sign(y), np.sign(sign * x))


def test_a_composition_may_start_with_a_byte_order_mark(chains):
    file = Path(chains.scaffold("Tanh", compose=True).path)
    file.write_text(file.read_text(), "utf-8-sig")
    assert loaded(chains)[2][0].function.name == "lower"


def test_an_op_that_takes_no_tensor_cannot_be_composed(bench):
    graph = "g (float[2] x) => (float[2] y) { r = RandomNormal<shape=[2]>() y = Add(x, r) }"
    bench.start_onnx(f'<ir_version: 10, opset_import: ["": 20]> {graph}')
    with pytest.raises(PorttuiError, match="takes no tensor"):
        bench.scaffold("RandomNormal", compose=True)


@pytest.mark.parametrize("seconds", ["1m", "0", "inf"])
def test_a_time_limit_that_makes_no_sense_is_refused(chains, monkeypatch, seconds):
    chains.scaffold("Tanh")
    monkeypatch.setenv("PORTTUI_KERNEL_SECONDS", seconds)
    with pytest.raises(PorttuiError, match=f"PORTTUI_KERNEL_SECONDS is '{seconds}'"):
        _ = chains.trials()["tanh"].seconds
