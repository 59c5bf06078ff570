import string

import pytest

from porttui.toolchain import TEMPLATES
from porttui.workbench import compiler
from porttui.workbench.compiler import BuildFailed, Package, diagnostic
from porttui.workbench.libraries import start_build
from porttui.workbench.light_foreach import lightened, may_have_caused


@pytest.mark.parametrize(
    ("line", "is_replaced"),
    [
        ("from extensibility import foreach", True),
        ("from extensibility import InputTensor, foreach, OutputTensor  # foreach", True),
        ("from extensibility import (\n    InputTensor,\n    foreach,\n)", True),
        ("from extensibility import foreach as each", False),
        ("from extensibility import InputTensor  # foreach", False),
        ("from extensibility import InputTensor\nfrom .mine import foreach", False),
        ("# from extensibility import foreach", False),
    ],
)
def test_only_a_plain_import_is_replaced_and_no_line_moves(tmp_path, line, is_replaced):
    source = f"{line}\nforeach(f, y, ctx)\n"
    own, *added = lightened([Package(tmp_path, {"kernel.mojo": source})])
    assert len(added) == is_replaced
    assert own.sources["kernel.mojo"].replace(" as _max_foreach", "").startswith(source)


def test_an_error_of_the_users_own_is_not_built_twice(tmp_path):
    packages = [Package(tmp_path, {"kernel.mojo": "var x = y\nforeach(f, y, ctx)"})]
    blamed = [
        may_have_caused(BuildFailed([diagnostic(tmp_path / "kernel.mojo", line, 1, "wrong")]), packages)
        for line in (0, 1, 2)
    ]
    assert blamed == [True, False, True]


def test_what_the_stand_in_cannot_do_is_built_with_maxs_foreach(tmp_path):
    kernel = """from extensibility import OutputTensor, foreach
from max.gpu.host import DeviceContext
from std.utils.coord import Coord

def fill(y: OutputTensor[dtype=DType.float32, rank=1, ...], ctx: DeviceContext) raises:
    def one[width: Int](index: Coord) {var} -> SIMD[y.dtype, width]:
        return 1

    foreach[_trace_name="only MAX's has this parameter"](one, y, ctx)
"""
    entry = """
@export
def call(words: Words) abi("C"):
    initialize_runtime()
    try:
        var y = OutputTensor[static_spec=spec[DType.float32, 1, IndexList[1](1)]()](
            data[DType.float32](words, 0), sizes[1](words, 0)
        )
        fill(y, DeviceContext(api="cpu"))
    except:
        pass
"""
    template = string.Template((TEMPLATES / "kernel" / "shim.mojo.tmpl").read_text())
    shim = template.substitute(
        imports="from user_kernel_0.kernel import fill", entries=entry, message_bytes=1
    )
    packages = [Package(tmp_path, {"__init__.mojo": "", "kernel.mojo": kernel})]
    with pytest.raises(BuildFailed, match="_trace_name"):
        compiler.mojo_build(shim, lightened(packages), tmp_path, tmp_path / "light.so", [])
    library, building = start_build(shim, packages)
    building.result()
    assert library.is_file()


def test_a_build_is_limited_by_cpu_time_not_by_the_clock(monkeypatch):
    monkeypatch.setattr(compiler, "MAX_SECONDS", 0.5)
    assert compiler._run_within_limit(["sleep", "1.5"]).returncode == 0
    assert compiler._run_within_limit(["sh", "-c", "while :; do :; done"]) is None
