import re

import pytest

from porttui.jobs import build
from porttui.kernel_tests import compiler, libraries
from porttui.kernel_tests.compiler import Package
from porttui.kernel_tests.stand_ins import is_users_own, lines_of, with_max, with_stand_ins
from porttui.kernel_tests.testing import first_stage, second_stage
from porttui.runtime import mojo
from porttui.runtime.mojo import BuildFailed, diagnostic
from porttui.toolchain import TEMPLATES

CONTEXT = "from max.gpu.host import DeviceContext\n"


@pytest.mark.parametrize(
    ("source", "replaced"),
    [
        ("from extensibility import InputTensor, foreach as each", 1),
        ("from extensibility import (\n    InputTensor,\n    foreach,\n)", 1),
        ("# from extensibility import foreach", 0),
        ("from extensibility.managed_tensor_slice import foreach", 0),
        (CONTEXT + "def f(ctx: DeviceContext):  # ctx\n    foreach[target=target](f, y, ctx)", 1),
        (CONTEXT + "def f(ctx: DeviceContext):\n    ctx.enqueue_function[g]()", 0),
        (CONTEXT + "def f(context: DeviceContext):\n    g(context)", 0),
        ("from max.gpu.host import DeviceContext, DeviceBuffer", 0),
    ],
)
def test_only_imports_change_and_no_line_moves(tmp_path, source, replaced):
    (package,) = with_stand_ins("", [Package(tmp_path, {"kernel.mojo": source})]).packages
    pairs = zip(source.split("\n"), package.sources["kernel.mojo"].split("\n"), strict=True)
    changed = [after for before, after in pairs if before != after]
    assert len(changed) == replaced and all(line.startswith("from porttui_shim import") for line in changed)


@pytest.mark.parametrize(
    ("line", "message", "is_own"),
    [
        (1, "use of unknown declaration 'oops'", True),
        (0, "use of unknown declaration 'oops'", False),
        (1, "no matching function in call to 'f'", False),
        (1, "constraint failed", False),
        (2, "constraint failed: too small", True),
    ],
)
def test_only_an_error_that_no_stand_in_can_cause_is_final(tmp_path, line, message, is_own):
    lines = lines_of([Package(tmp_path, {"kernel.mojo": "f(oops)\n    comptime assert n > 1"})])
    failure = BuildFailed([diagnostic(tmp_path / "kernel.mojo", line, 1, message)])
    assert is_users_own(failure, lines) == is_own


MODEL = """
import torch


@torch.library.custom_op("{name}::probe", mutates_args=())
def probe(x: torch.Tensor, keep: torch.Tensor, more: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.where(keep, x, -x) + more[0] + 2 * more[1], ~keep


probe.register_fake(lambda x, keep, more: (torch.empty_like(x), torch.empty_like(keep)))


class Net(torch.nn.Module):
    def forward(self, x):
        return probe(x, x > 0, [x * x, x.cos()])


def build():
    return Net(), (torch.randn(4, 5, 19, generator=torch.Generator().manual_seed(0)),)
"""
EVERY_MEMBER = """
        var rows = x.dim_size(0) * x.dim_size[1]()
        var length = x.shape()[2]
        if x.size() != rows * length or x.strides()[1] != length or len(more) != 2:
            raise Error("wrong sizes")

        def element[width: Int](index: Coord) {var} -> SIMD[y0.dtype, width]:
            var lanes = x.load[width](coord_to_index_list(index))
            var total = keep.load[width](index).select(lanes, -lanes)
            comptime for k in range(more.size):
                total += Float32(k + 1) * more[k].load[width](index)
            return total

        def dropped[width: Int, alignment: Int = 1](index: Coord) {var}:
            y1.store[width](index, ~keep.load[width](index))

        foreach[target=target](element, y0, ctx)
        elementwise[4, target=target](dropped, Coord(y1.shape()), ctx)

        def last_column(row: Int) {var}:
            var n, i = divmod(row, x.dim_size(1))
            var at = IndexList[3](n, i, length - 1)
            # Each step undoes the one before, through another member.
            y0[at] = y0[n, i, length - 1] * 2
            y0[n, i, length - 1] = y0[at] / 2
            y0.store[1](at, y0.unsafe_ptr().unsafe_load((row + 1) * length - 1) * 2)
            y0.store(Coord(at), y0[at] / 2)
            y1[at] = ~y1[at]

        def one_batch(n: Int) {var}:
            def one_row(i: Int) {var}:
                last_column(n * x.dim_size(1) + i)

            parallelize(one_row, x.dim_size(1))

        parallelize(one_batch, x.dim_size(0))
        parallelize(last_column, rows, 3)
        parallelize(last_column, 0)
"""


def probe(bench, name, body):
    bench.start(name, MODEL.format(name=name))
    bench.scaffold("probe")
    file = bench.write_body("probe", body)
    file.write_text(file.read_text().replace("import parallelize", "import elementwise, parallelize"))
    (trial,) = bench.trials().values()
    first_stage([trial])
    return trial


@pytest.mark.slow
@pytest.mark.parametrize("types", [with_max, with_stand_ins])
def test_every_member_gives_pytorchs_result_with_either_set_of_types(bench, monkeypatch, types):
    members = re.findall(r"    def ([a-z]\w+)", (TEMPLATES / "kernel/shim/tensors.mojo").read_text())
    assert members and all(f".{name}" in EVERY_MEMBER for name in members)
    monkeypatch.setattr(libraries, "with_max", types)
    monkeypatch.setattr(libraries, "with_stand_ins", types)
    verdict = probe(bench, f"probe_{types.__name__}", EVERY_MEMBER).verdict
    assert verdict.ok and verdict.cases > 5 and not verdict.notes, (verdict.detail, verdict.notes)


@pytest.mark.slow
def test_what_has_no_stand_in_is_built_with_maxs_types_and_remembered(bench, monkeypatch):
    builds = []

    def counted(program, *rest):
        builds.append("max" if "max_tensors.mojo" in program.support else "stand-ins")
        compiler.mojo_build(program, *rest)

    monkeypatch.setattr(libraries, "mojo_build", counted)
    monkeypatch.setattr(libraries, "cache_folder", lambda: bench.folder / "cache")
    needy = "        _ = x.to_tile_tensor()\n"
    assert probe(bench, "probe_needy", needy + EVERY_MEMBER).verdict.ok
    assert builds == ["stand-ins", "max"]
    for body, kind in ((needy + "        oops()\n", "max"), ("        oops()\n", "stand-ins")):
        builds.clear()
        bench.write_body("probe", body)
        (trial,) = bench.trials().values()
        first_stage([trial])
        assert builds == [kind] and "oops" in trial.verdict.detail


@pytest.mark.slow
def test_what_only_the_stand_ins_accept_neither_builds_nor_passes(bench):
    trial = probe(bench, "probe_lax", "        _ = x._sizes\n" + EVERY_MEMBER)
    assert trial.verdict.ok
    second_stage([trial])
    (built,) = build.run(bench.folder).kernels
    for verdict in (trial.verdict, built):
        (found,) = verdict.diagnostics
        line = trial.extension.file.read_text().splitlines()[found["line"] - 1]
        assert verdict.reason == "compile" and "_sizes" in line


def test_a_build_is_limited_by_cpu_time_not_by_the_clock(tmp_path, monkeypatch):
    monkeypatch.setattr(mojo, "MAX_SECONDS", 1)
    (tmp_path / "main.mojo").write_text(
        "def main():\n    comptime for i in range(10**9):\n        print(i)\n"
    )
    with pytest.raises(mojo.BuildTooLong, match="1 CPU seconds"):
        mojo.compile_mojo(["build", tmp_path / "main.mojo", "-o", tmp_path / "out"], {tmp_path: tmp_path})
    monkeypatch.setattr(mojo, "START_MOJO", "import time; time.sleep(1.5)")
    assert mojo.run_mojo([]).returncode == 0
