"""Wrong kernels are caught, each for the right reason, and harm neither the test nor each other."""

import re
import shutil
import textwrap
from pathlib import Path

import numpy as np
import psutil

from porttui.extensions.verdicts import status
from porttui.kernel_tests.testing import first_stage

MODEL = """
import torch


@torch.library.custom_op("wrong::ramp", mutates_args=())
def ramp(x: torch.Tensor, gain: float) -> torch.Tensor:
    return gain * x.clamp(min=-6) + torch.arange(x.shape[1])


ramp.register_fake(lambda x, gain: x.new_empty(x.shape))


class Net(torch.nn.Module):
    def forward(self, x):
        return ramp(x, 1.0)


def build():
    return Net(), (torch.rand(32, 32, generator=torch.Generator().manual_seed(0)),)
"""
RIGHT = "y[i, j] = gain * max(x[i, j], -6) + Float32(j)"


def loops(statement=RIGHT, columns="columns", after=""):
    return f"for i in range(rows):\n    for j in range({columns}):\n        {statement}\n{after}"


RACE = """
var shared = List[Float32](length=1, fill=0)
var slot = shared.unsafe_ptr()

def one_row(i: Int) {var}:
    for j in range(columns):
        slot.unsafe_store[volatile=True](0, x[i, j])
        if j == 0:
            sleep(0.0001)
        y[i, j] = gain * max(slot.unsafe_load[volatile=True](0), -6) + Float32(j)

parallelize(one_row, rows)
_ = shared^
"""
# Like a race that seldom strikes: it must not be blamed on whatever that run happened to change.
NOW_AND_THEN = 'if external_call["rand", Int32]() % 8 == 0:\n    y[0, 0] = 2 * y[0, 0] + 100'
# For each kernel: its body, the reason that it should fail for, and a part of the verdict.
KERNELS = {
    "zeros": (loops("y[i, j] = 0"), "constant", "wrote 0.0 to all of `y`"),
    "tail": (loops(columns="columns - columns % 8"), "unwritten", "elements of `y` unwritten"),
    "accumulates": (loops(RIGHT.replace("= ", "= y[i, j] + ")), "unwritten", "held before it ran"),
    "overrun": (loops(after="y[rows, 0] = y[rows, 0] + 1"), "overrun", "past the end of `y`, 1 beyond"),
    "underrun": (loops(after="y[0, -2] = 1"), "overrun", "before the start of `y`, at offset -2"),
    "overread": (loops(RIGHT + " + 0 * x[i, j + 1]"), "overrun", "read outside an input"),
    "changes_input": (loops(after="x.unsafe_ptr().unsafe_store(0, 7)"), "input", "changed its input `x`"),
    "swapped": (
        loops("y[i, j] = gain * max(x[j % rows, i % columns], -6) + Float32(i)"),
        "axes",
        "axes 0 and 1 of `y` swapped",
    ),
    "ignores_gain": (loops(RIGHT.replace("gain * ", "")), "attribute", "right for gain = 1.0 but not for"),
    "assumes_square": (loops(RIGHT.replace("(j)", "(j % rows)")), "sizes", "only for the model's own sizes"),
    "no_clamp": (loops(RIGHT.replace("max(x[i, j], -6)", "x[i, j]")), "values", "large random values"),
    "imprecise": (loops(after="y[0, 0] = y[0, 0] + 0.01"), "values", "element [0, 0] is"),
    "race": (RACE, "race", "from run to run"),
    "rare_race": (loops(after=NOW_AND_THEN), "race", "from run to run"),
    "raises": ('raise Error("no [such] luck")', "raised", "no [such] luck"),
    "unlinked": ('external_call["no_such_function", NoneType]()', "crash", "no_such_function"),
    "aborts": ('abort("gave up")', "crash", "gave up"),
    "segfaults": (loops(after="y[1 << 40, 0] = 1"), "crash", "SIGSEGV"),
    "hangs": ("while True:\n    sleep(0.01)", "hang", "did not return"),
    "prints": ('while True:\n    print("again" * 100)', "output", "printed over 1 MB"),
    "right": (loops(), "", "cases match PyTorch"),
}


def write_kernels(bench, bodies):
    bench.start("wrong_ops", MODEL)
    original = Path(bench.scaffold("ramp").path)
    for name, body in bodies.items():
        folder = shutil.copytree(original.parent, bench.folder / "kernels" / name)
        imports = "from std.ffi import external_call\nfrom std.os import abort\nfrom std.time import sleep\n"
        text = original.read_text().replace("my_ramp", name).replace("from .nvtx", imports + "from .nvtx")
        (folder / "kernel.mojo").write_text(text)
        sizes = "var rows = x.dim_size(0)\nvar columns = x.dim_size(1)\n"
        bench.write_body(name, textwrap.indent(sizes + body + "\n", " " * 8))
    return {name: trial for name, trial in bench.trials().items() if name in bodies}


def test_each_is_caught_for_the_right_reason(bench, monkeypatch, only_stand_ins):
    monkeypatch.setenv("PORTTUI_KERNEL_SECONDS", "5")
    before = set(psutil.Process().children(recursive=True))
    trials = write_kernels(bench, {name: body for name, (body, *_) in KERNELS.items()})
    first_stage(list(trials.values()))
    missed = {
        name: (trial.verdict.reason, trial.verdict.detail)
        for name, trial in trials.items()
        if trial.verdict.reason != KERNELS[name][1] or KERNELS[name][2] not in trial.verdict.detail
    }
    assert missed == {} and len(trials) == len(KERNELS)
    assert set(psutil.Process().children(recursive=True)) <= before

    # A pass through the shim alone is not green.
    checks = {name: status(t.project, t.model, t.extension).check for name, t in trials.items()}
    assert checks == {**dict.fromkeys(KERNELS, "fail"), "right": "untested"}

    verdict = trials["imprecise"].verdict
    assert verdict.worst["index"] == [0, 0]
    assert abs(float(verdict.worst["actual"]) - float(verdict.worst["expected"]) - 0.01) < 1e-5
    assert verdict.smallest["inputs"] == "f32[1,1]"
    assert np.load(verdict.smallest["file"])["input_0"].shape == (1, 1)


DETECTOR = """
import torch

@torch.library.custom_op("wrong::decode", mutates_args=())
def decode(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x[:, :-1] * 1920, x[:, -1:].sigmoid()], 1)

decode.register_fake(torch.empty_like)

class Net(torch.nn.Module):
    def forward(self, x):
        return decode(x)

def build():
    return Net(), (torch.randn(64, 5),)
"""


def test_a_hard_sigmoid_does_not_hide_beside_pixel_boxes(bench):
    bench.start("detector", DETECTOR)
    bench.scaffold("wrong::decode")
    score = "min(max(x[i, j] / 6 + 0.5, 0), 1) if j == x.dim_size(1) - 1 else x[i, j] * 1920"
    body = loops(f"y[i, j] = {score}", "x.dim_size(1)").replace("rows", "x.dim_size(0)")
    bench.write_body("decode", textwrap.indent(body, " " * 8))
    (trial,) = bench.trials().values()
    first_stage([trial])
    assert (trial.verdict.reason, trial.verdict.worst["index"][1]) == ("values", 4)
    assert "the real tensors" in trial.verdict.detail


def test_the_sanitizer_names_the_line_of_an_overrun(bench):
    # Nothing uses what is read past the end, so only the sanitizer can see it.
    body = loops(after="if x[rows, 0] == 12345:\n    print(rows)")
    (trial,) = write_kernels(bench, {"peeks": body}).values()
    first_stage([trial], sanitize=True)
    (found,) = trial.verdict.diagnostics
    assert (trial.verdict.reason, found["file"]) == ("overrun", str(trial.extension.file))
    assert "12345" in trial.extension.file.read_text().splitlines()[found["line"] - 1]


def test_an_error_names_a_tensors_type_as_the_kernel_does(bench):
    (trial,) = write_kernels(bench, {"misspelt": "_ = x.dimsize(0)"}).values()
    first_stage([trial])
    assert trial.verdict.diagnostics[0]["message"] == "'InputTensor' value has no attribute 'dimsize'"


def test_compile_errors_are_on_their_line(bench):
    assertion = 'comptime assert y.rank == 3, "oops"'
    deep = (
        f"def element[width: Int](index: Coord) {{var}} -> SIMD[y.dtype, width]:\n    {assertion}\n"
        "    return 0\n\nforeach[target=target](element, y, ctx)"
    )
    bodies = {"typo": loops("y[i, j] = oops"), "asserts": assertion, "asserts_deep_in_a_loop": deep}
    for trial in write_kernels(bench, bodies).values():
        first_stage([trial])
        found = trial.verdict.diagnostics[0]
        assert (trial.verdict.reason, found["file"]) == ("compile", str(trial.extension.file))
        line = trial.extension.file.read_text().splitlines()[found["line"] - 1]
        assert "oops" in line and "oops" in found["message"]
        assert re.match("oops|comptime", line[found["column"] - 1 :])
