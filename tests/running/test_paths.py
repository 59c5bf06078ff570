"""Guards, state, opaque functions and any arguments: `porttui.load` beside the original, call by call.

Every node is pinned to PyTorch, so nothing is compiled. tests/exporting/test_paths.py runs on MAX.
"""

import copy

import numpy as np
import pytest
import torch
from helpers import porttui as command
from onnx_models import normal
from programs import FIRST_LINE, program

import porttui
from porttui.errors import PorttuiError
from porttui.graph.nodes import op_name, origin
from porttui.importing import load_model
from porttui.jobs import report, run, scaffold
from porttui.project import load_project
from porttui.reference.programs import load_subject
from porttui.reference.structure import cloned, leaves
from porttui.running import paths

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
ON_TORCH = '[ops."*"]\nuse = "torch"\n'


def twins(folder, body, settings="", **parts):
    project = program(folder, body, settings=settings + ON_TORCH, **parts)
    return porttui.load(folder), load_subject(project, "python").net


def draw(seed, *shape):
    return torch.from_numpy(normal(*shape or (2, 8), seed=seed))


def assert_alike(ported, original, *args, **kwargs):
    """In results, and in what the call leaves in its arguments."""
    ours, theirs = cloned((args, kwargs)), cloned((args, kwargs))
    with torch.no_grad():
        found, wanted = ported(*ours[0], **ours[1]), original(*theirs[0], **theirs[1])
    assert type(found).__name__ == type(wanted).__name__
    found, wanted = dict(leaves((found, ours))), dict(leaves((wanted, theirs)))
    assert [(key, type(x)) for key, x in found.items()] == [(key, type(x)) for key, x in wanted.items()]
    torch.testing.assert_close(
        *([x for x in side.values() if not isinstance(x, str)] for side in (found, wanted)),
        atol=1e-5,
        rtol=1e-5,
    )


def paths_of(ported):
    return len(set(ported._paths.hybrids()))


# Each body's second line is the one that writes. Last comes how many paths it has.
STATEFUL = {
    "attribute": (
        "y = x if self.last is None else x + self.last\nself.last = x\nreturn y",
        "self.last = None",
        2,
    ),
    "new attribute": ("y = x + getattr(self, 'last', 0)\nself.last = -x\nreturn y", "", 2),
    "buffer": (
        "y = x + self.b\nself.b[0] += x[1]\nreturn y",
        "self.register_buffer('b', torch.zeros(2, 8))",
        1,
    ),
    "first input": ("if self.key is None:\n    self.key = x\nreturn x - self.key", "self.key = None", 2),
    "data": ("y = x - self.m\nself.m.data = self.m.data / 2 + x\nreturn y", "self.m = torch.ones(2, 8)", 1),
    "counter": ("y = x * self.n if self.n > 3 else -x\nself.n += 1\nreturn y", "self.n = 0", 2),
    "window": ("y = x + sum(self.h)\nself.h = [*self.h[-1:], x]\nreturn y", "self.h = []", 3),
    "global": ("y = x + SEEN[0]\nSEEN[0] = x\nreturn y", "", 2),
}


@pytest.mark.parametrize("case", STATEFUL)
def test_state_is_carried_and_reset(tmp_path, case):
    body, setup, count = STATEFUL[case]
    ported, original = twins(tmp_path, body, setup=setup, inputs="torch.zeros(2, 8)", before="SEEN = [0]")
    [place] = report.run(tmp_path).state
    assert place.source == f"{tmp_path / 'net.py'}:{FIRST_LINE + 1}"
    first = ported(draw(0))
    ported.reset()
    for seed in range(7):
        assert_alike(ported, original, draw(seed))
    twin = copy.deepcopy(ported)
    ported.reset()
    assert torch.equal(ported(draw(0)), first) and paths_of(ported) == count
    assert_alike(twin, original, draw(7))


READS = {
    "branch": "y = self.fc(x)\nreturn y if x.sum() > 0 else -y",
    "number": "s = x.max().item()\nreturn x / (s if s > 2 else 2), {'peak': s * 2, 'k': x.argmax().item()}",
    "list": "picked = x[0, :2].gt(0).long().tolist()\nreturn [[self.fc, abs][i](x) for i in picked]",
    "cast": "s = float(x.max())\nreturn torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), s, int(s) > 1",
    "length": "rows = x[x[:, 0] > 0]\nreturn self.fc(rows).sum(0) * len(rows)",
    "size in C++": "n = (x[0, :3] > 0).sum() + 1\nreturn x[:, :n].sum(1), torch.tensor([x[0, 0], x[1, 1]])",
}


@pytest.mark.parametrize("case", READS)
def test_a_value_that_python_reads_is_checked_on_every_call(tmp_path, case):
    ported, original = twins(tmp_path, READS[case])
    assert {guard.source.rpartition(":")[0] for guard in report.run(tmp_path).guards} == {
        str(tmp_path / "net.py")
    }
    for seed in range(10):
        assert_alike(ported, original, draw(seed))
    assert 1 < paths_of(ported) <= 4


def test_rows_that_python_does_not_count_need_no_guard(tmp_path):
    body = "assert x.isfinite().all(), 'not finite'\n(rows,) = torch.where(x[:, 0] > 0)\n"
    body += "return torch.zeros_like(x).index_add_(0, rows, self.fc(x[rows]))"
    ported, original = twins(tmp_path, body, inputs="torch.randn(6, 8)")
    for seed in range(6):
        assert_alike(ported, original, draw(seed, 6, 8))
    assert paths_of(ported) == 1
    with pytest.raises(AssertionError, match="not finite") as refusal:
        ported(torch.full((6, 8), torch.inf))
    assert f"net.py:{FIRST_LINE}" in refusal.value.message


def test_a_read_of_a_constant_is_no_guard(tmp_path):
    body = "scale = torch.ones_like(x).cumsum(0)\nassert scale.min() > 0\nreturn x * scale.tolist()[1][0]"
    model = load_model(program(tmp_path, body))
    assert model.path.is_recorded and not model.path.guards and not model.path.weight_read_at
    assert [(op_name(node), origin(node).line) for node in model.nodes] == [("Mul", FIRST_LINE + 2)]


def test_a_read_of_a_weight_is_noted_for_an_export_that_takes_other_weights(tmp_path):
    model = load_model(program(tmp_path, "y = self.fc(x)\nreturn y if self.fc.bias.sum() > 0 else -y"))
    assert not model.path.guards and model.path.weight_read_at.endswith(f"net.py:{FIRST_LINE + 1}")


def test_a_norm_that_is_left_in_training_mode(tmp_path):
    body = "assert x.max() < 100\nreturn self.norm.train()(x)"
    ported, original = twins(
        tmp_path, body, setup="self.norm = torch.nn.BatchNorm1d(8)", inputs="torch.randn(6, 8)"
    )
    for seed in range(2):
        assert_alike(ported, original, draw(seed, 6, 8))


def test_a_new_path_on_every_call_meets_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "MAX_PATHS", 2)
    ported, _ = twins(tmp_path, "y = -x\nreturn y * round(x.sum().item(), 3)")
    with pytest.raises(PorttuiError, match=rf"net\.py:{FIRST_LINE + 1}: .* limit of 2 recorded paths"):
        for seed in range(3):
            ported(draw(seed))


def test_state_that_only_a_rare_path_writes(tmp_path):
    body = "if x.max() > 50:\n    self.shift = x.mean(0)\nreturn x - self.shift"
    ported, original = twins(tmp_path, body, setup="self.shift = torch.zeros(8)")
    for x in (draw(0), draw(1) * 100, draw(2), draw(3) * 100, draw(4)):
        assert_alike(ported, original, x)


OUTSIDE = """
import ctypes, numpy as np
def to_array(x):
    return x.numpy()
def sorted_rows(x, descending):
    return torch.from_numpy(np.sort(to_array(x))).flip(1) if descending else x
def launch(source, target):
    ctypes.memmove(target.data_ptr(), source.data_ptr(), source.numel() * 4)
def unseen(x):
    y = torch.empty_like(x)
    ctypes.memmove(torch._C.TensorBase.data_ptr(y), torch._C.TensorBase.data_ptr(x), x.numel() * 4)
    return y
class Scan(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.decay = torch.nn.Parameter(torch.rand(8))
    def forward(self, x):
        for _ in range(200):
            x = x * self.decay + 0.1
        return x
class Splat(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        assert x.is_cuda
def splat_on_cpu(x):
    return x.roll(1, 1)
"""
OPAQUE = {
    "sorted_rows": ("return sorted_rows(self.fc(x), True) + 1", ""),
    "launch": ("y = torch.zeros(2, 8)\nlaunch(self.fc(x), y)\nreturn y + 1", ""),
    "unseen": ("return unseen(self.fc(x)) + 1", ""),
    "Scan": ("return self.scan(self.fc(x)) + 1", 'opaque = ["net.Scan"]\n'),
}


@pytest.mark.parametrize("name", OPAQUE)
def test_code_that_cannot_be_seen_into_is_one_op(tmp_path, name):
    body, settings = OPAQUE[name]
    ported, original = twins(tmp_path, body, settings, before=OUTSIDE, setup="self.scan = Scan()")
    assert {row.op: row.count for row in report.run(tmp_path).ops} == {
        "Gemm": 1,
        f"python::{name}": 1,
        "Add": 1,
    }
    for seed in range(3):
        assert_alike(ported, original, draw(seed))


def test_a_cuda_only_op_takes_a_stand_in(tmp_path):
    program(tmp_path, "return Splat.apply(self.fc(x))", before=OUTSIDE)
    (tmp_path / "port.toml").unlink()
    said = command(tmp_path, "init", "net.py:build", code=2).stderr
    assert "net.Splat needs CUDA" in " ".join(said.split())
    command(tmp_path, "init", "net.py:build", "--stand-in", "net.Splat=net.py:splat_on_cpu")
    assert [op_name(node) for node in load_model(load_project(tmp_path)).nodes] == ["Gemm", "python::Splat"]
    scaffold.scaffold(load_project(tmp_path), "python::Splat")
    assert "return x.roll(1, 1)" in next(tmp_path.glob("kernels/*/kernel.mojo")).read_text()


CACHE = """
import dataclasses
@dataclasses.dataclass
class Cache:
    keys: list
    seen: dict
"""


def test_arguments_of_any_form_are_left_as_the_original_leaves_them(tmp_path):
    body = "cache.keys[:] = [*cache.keys[-1:], self.fc(x)]\ncache.seen[mode] = -x\n"
    body += "return sum(cache.keys) * gain, cache"
    inputs = "{'x': torch.randn(2, 8), 'cache': Cache([], {})}"
    ported, original = twins(
        tmp_path, body, inputs=inputs, arguments="x, *, cache, gain=1.0, mode='a'", before=CACHE
    )
    ours = type(original).forward.__globals__["Cache"]([], {})
    for seed in range(7):
        assert_alike(ported, original, draw(seed), cache=ours, gain=1 + seed / 8, mode="ab"[seed > 0])
        assert ported(draw(seed), cache=ours)[1] is ours
    before = paths_of(ported)
    assert_alike(ported, original, draw(9), cache=ours, gain=0.3, mode="b")
    assert paths_of(ported) == before


def test_it_answers_for_the_originals_attributes_and_methods(tmp_path):
    methods = """
    def sharpen(self):
        self.gain = 3
    def twice(self, x):
        return self(self(x))
    Net.sharpen, Net.twice = sharpen, twice"""
    ported, original = twins(
        tmp_path,
        "return self.fc(x) * self.gain",
        setup="self.gain, self.config = 1, {'size': 8}",
        before=methods,
    )
    assert ported.config == {"size": 8} and next(ported.parameters()).dtype == torch.float32
    assert paths_of(ported) == 0
    assert_alike(ported.twice, original.twice, draw(0))
    assert paths_of(ported) == 1
    for module in (ported, original):
        module.sharpen()
    assert_alike(ported, original, draw(1))
    ported.gain = original.gain = -1
    assert_alike(copy.deepcopy(ported), original, draw(2))


def test_a_method_other_than_forward(tmp_path):
    source = (
        "import torch\nclass Net(torch.nn.Linear):\n    def decode(self, z):\n        return self(z).tanh()\n"
    )
    (tmp_path / "coder.py").write_text(
        f"{source}def build():\n    return Net(8, 3).decode, torch.randn(2, 8)\n"
    )
    (tmp_path / "port.toml").write_text(f'[model]\npath = "coder.py:build"\n{ON_TORCH}')
    assert_alike(
        porttui.load(tmp_path).decode, load_subject(load_project(tmp_path), "python").net.decode, draw(0)
    )


class Streaming(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("tail", torch.zeros(4))

    def forward(self, x: torch.Tensor):
        y = x + self.tail
        self.tail.copy_(x)
        return y


class Mixing(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, batch: dict[str, list[torch.Tensor]], gain: float, mask: torch.Tensor | None = None):
        self.calls += 1
        y = batch["a"][0] * gain + batch["a"][1]
        return y * mask if mask is not None and self.calls > 2 else y


@pytest.mark.parametrize("case", ["script", "pt2", "arguments"])
def test_a_saved_programs_state_and_arguments(tmp_path, case):
    original, file = Mixing() if case == "arguments" else Streaming(), tmp_path / "m.pt"
    if case == "pt2":
        torch.export.save(torch.export.export(Streaming(), (torch.zeros(4),)), file.with_suffix(".pt2"))
        file.with_suffix(".pt2").rename(file)
    else:
        torch.jit.script(original).save(str(file))
    names = ["batch.a.0", "batch.a.1", "mask"] if case == "arguments" else ["x"]
    np.savez(
        tmp_path / "in.npz",
        **dict.fromkeys(names, normal(4)),
        **({"gain": np.asarray(0.5)} if names[1:] else {}),
    )
    (tmp_path / "port.toml").write_text(f'[model]\npath = "m.pt"\ninputs = "in.npz"\n{ON_TORCH}')
    ported = porttui.load(tmp_path)
    for seed in range(4):
        x, y = draw(seed, 2, 4)
        assert_alike(ported, original, *(({"a": [x, y]}, 0.5, y) if names[1:] else (x,)))
    assert "test_paths.py:" in report.run(tmp_path).state[0].source


def test_run_takes_samples_as_consecutive_calls_and_other_paths(tmp_path):
    body = "self.total = self.total + x\nreturn self.total if x.sum() > 0 else -self.total"
    for name, sign in {"a": 1, "b": -1}.items():
        np.savez(tmp_path / f"{name}.npz", x=sign * np.abs(normal(2, 8)))
    program(
        tmp_path,
        body,
        setup="self.total = torch.ones(2, 8)",
        settings=f'inputs = ["a.npz", "b.npz"]\n{ON_TORCH}',
    )
    found = run.run(tmp_path)
    assert (found.match, found.samples, found.paths) == (True, 2, 2)
    assert run.run(tmp_path, str(tmp_path / "b.npz"), str(tmp_path / "out.npz")).match
    [(name, saved)] = np.load(tmp_path / "out.npz").items()
    assert name == "output_0" and np.allclose(saved, np.abs(normal(2, 8)) - 1)
