"""A small project to do harm to, and what must be true of it afterwards."""

import contextlib
import os
import re
import secrets
import time

import psutil
from onnx_models import normal, save_onnx

from porttui.jobs import report, scaffold
from porttui.project import load_project
from porttui.tui.rows import Rows
from porttui.tui.snapshot import Snapshot, read_whole

MODEL = """g (float[4,8] x) => (float[4,8] y) {
    ["/a/Add"] a = Add(x, w)
    ["/a/Tanh"] b = Tanh(a)
    ["/b/Sigmoid"] c = Sigmoid(b)
    ["/b/Relu"] y = Relu(c)
}"""
RIGHT, WRONG = "Tanh", "Sigmoid"
DAMAGE = {
    "emptied": lambda data, draw: b"",
    "truncated": lambda data, draw: data[: draw.randrange(len(data) or 1)],
    "garbage": lambda data, draw: draw.randbytes(len(data)),
    "one bit": lambda data, draw: _flipped(data, draw.randrange(len(data))) if data else b"\1",
    "other JSON": lambda data, draw: b'{"ok": true, "format": 2, "check": "pass", "/b/Sigmoid": 7}',
    "verdict turned": lambda data, draw: data.replace(b"false", b"true").replace(b'"fail"', b'"pass"'),
}


def _flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def create(folder):
    """With two Mojo kernels, neither tested yet: one is right, and one is wrong."""
    folder.mkdir(parents=True, exist_ok=True)
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    save_onnx(folder / "model.onnx", MODEL, {"w": normal(4, 8)}, **external)
    (folder / "port.toml").write_text('# Mine.\n[model]\npath = "model.onnx"\n')
    for op in (RIGHT, WRONG):
        scaffold.run(folder, op)
    source, count = re.subn(r"(?m)^( {12}return .*)", r"\1 + 1", kernel(folder, WRONG).read_text())
    assert count == 1
    kernel(folder, WRONG).write_text(source)
    return folder


def kernel(folder, op):
    return folder / "kernels" / op.lower() / "kernel.mojo"


def edit(folder, op):
    """The same kernel with new content, which no cache has seen."""
    with kernel(folder, op).open("a") as file:
        file.write(f"# {secrets.token_hex(4)}\n")


def valuables(folder):
    """What can never be made again."""
    files = [folder / "port.toml", *folder.glob("kernels/[!.]*/*"), *folder.glob(".porttui/history/[!.]*")]
    return {path: path.read_bytes() for path in files}


def assert_nothing_lost(folder, before):
    after = valuables(folder)
    settings = folder / "port.toml"
    load_project(folder)
    # `use` and `scaffold` add to it.
    assert set(before[settings].splitlines()) <= set(after[settings].splitlines())
    assert [path for path in before if path != settings and after.get(path) != before[path]] == []


def assert_no_false_green(found):
    assert [k.check for k in found.kernels if k.op == WRONG] in (["fail"], ["untested"]), found
    assert all(op.runs_on != "mojo" for op in found.ops if op.op == WRONG), found
    assert all(op.check != "pass" for op in found.ops if op.runs_on == "fallback"), found


def assert_starts(folder):
    """What the screen would paint at once, and what a new report then says."""
    if (painted := Rows(read_whole(folder, Snapshot())).snapshot).report:
        assert_no_false_green(painted.report)
    assert_no_false_green(found := report.run(folder))
    assert len(read_whole(folder, Snapshot()).nodes) == found.nodes["total"] == 4
    return found


class Marked:
    """An environment by which every process started in it can be found."""

    def __init__(self):
        self.env = {**os.environ, "FAULT_MARK": secrets.token_hex(8)}

    def processes(self):
        """Oldest first."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("FAULT_MARK") == self.env["FAULT_MARK"]:
                    found.append((process.create_time(), process.pid, process))
        return [process for *_, process in sorted(found)]

    def assert_all_gone(self, seconds=60):
        deadline = time.monotonic() + seconds
        while left := self.processes():
            assert time.monotonic() < deadline, [process.cmdline() for process in left]
            time.sleep(0.1)
