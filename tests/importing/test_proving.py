"""An import stands for every call of the model as it is now, or is refused with the line."""

import os
import sys

import numpy as np
import pytest
import torch
from helpers import porttui
from onnx_models import normal, project_of
from programs import FIRST_LINE, program

from porttui.errors import PorttuiError
from porttui.graph.nodes import op_name
from porttui.importing import load_model
from porttui.importing.generating import further_samples
from porttui.importing.inputs import load_inputs
from porttui.reference import walk

pytestmark = pytest.mark.filterwarnings("ignore")

# Each body's second line is the one to name.
STATEFUL = {
    "attribute": (
        "y = x if self.last is None else x + self.last\nself.last = x\nreturn y",
        "self.last = None",
    ),
    "new attribute": ("y = x + getattr(self, 'last', 0)\nself.last = x\nreturn y", ""),
    "buffer": ("y = x + self.b\nself.b.copy_(x)\nreturn y", "self.register_buffer('b', torch.zeros(2, 8))"),
    "first input": ("if self.key is None:\n    self.key = x\nreturn x - self.key", "self.key = None"),
    "dict": ("y = x + self.d.get(0, 0)\nself.d[0] = x\nreturn y", "self.d = {}"),
    "slow counter": ("y = x * (2 if self.n > 100 else 1)\nself.n += 1\nreturn y", "self.n = 0"),
    "slow list": ("y = x + self.h[0] if len(self.h) > 50 else x\nself.h.append(x)\nreturn y", "self.h = []"),
    "global": ("y = x + SEEN[0]\nSEEN[0] = x\nreturn y", ""),
    "number": ("y = self.fc(x)\ns = y.sum().item()\nreturn y, s", ""),
    "steady number": ("y = self.fc(x)\ns = (y.abs().max() > 1e6).item()\nreturn {'y': y, 'overflow': s}", ""),
}
HARMLESS = {
    "cache": ("if self.t is None:\n    self.t = torch.arange(8.0)\nreturn x + self.t", "self.t = None"),
    "kept for a plot": ("self.hidden = self.fc(x)\nreturn self.hidden.relu()", ""),
    "log": ("self.n += 1\nself.log.append(x.mean())\nreturn -x, 3, 'name'", "self.n, self.log = 0, []"),
}


@pytest.mark.parametrize("case", STATEFUL)
def test_what_a_graph_would_freeze_is_refused_with_its_line(tmp_path, case):
    body, setup = STATEFUL[case]
    with pytest.raises(PorttuiError) as refused:
        load_model(program(tmp_path, body, "torch.zeros(2, 8)", setup, before="SEEN = [0]"))
    assert refused.value.message.startswith(f"{tmp_path / 'net.py'}:{FIRST_LINE + 1}: the model ")


@pytest.mark.parametrize("case", HARMLESS)
def test_a_write_that_no_result_depends_on_is_accepted(tmp_path, case):
    body, setup = HARMLESS[case]
    assert load_model(program(tmp_path, body, setup=setup)).notes == []


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return x * random.random()", "same inputs again"),
        ("cache['k'] = x + cache['k']\nreturn -x", "into one of its arguments"),
        ("y = -x\nreturn x + 1, lambda: y", "Python function"),
    ],
)
def test_other_things_that_a_graph_would_drop(tmp_path, body, cause):
    inputs = "(torch.randn(2), {'k': torch.randn(2)})"
    with pytest.raises(PorttuiError, match=rf"net\.py:{FIRST_LINE - 1}: .*{cause}"):
        load_model(program(tmp_path, body, inputs, arguments="x, cache"))


class Streaming(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("tail", torch.zeros(4))

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None):
        y = x + self.tail
        self.tail.copy_(x)
        return y


@pytest.mark.parametrize("kind", ["torchscript", "pt2"])
def test_a_saved_programs_state_is_named(tmp_path, kind):
    if kind == "pt2":
        torch.export.save(torch.export.export(Streaming(), (torch.zeros(4),)), tmp_path / "m.pt2")
    else:
        torch.jit.script(Streaming()).save(str(tmp_path / "m.pt2"))
    line = Streaming.forward.__code__.co_firstlineno + 2
    with pytest.raises(PorttuiError, match=rf"test_proving\.py:{line}: .* `self.tail`"):
        load_model(project_of(tmp_path, "m.pt2", x=normal(4)))


class Warming(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return -x if self.calls > 100 else x + 1


def test_a_scripts_counter_is_named_before_it_tells(tmp_path):
    torch.jit.script(Warming()).save(str(tmp_path / "m.pt"))
    with pytest.raises(
        PorttuiError, match=rf":{Warming.forward.__code__.co_firstlineno + 1}: .* `self.calls`"
    ):
        load_model(project_of(tmp_path, "m.pt", x=normal(4)))


def test_an_optional_input_is_never_passed_over(tmp_path):
    torch.jit.script(Streaming()).save(str(tmp_path / "m.pt"))
    with pytest.raises(PorttuiError, match=r"gives mask, an optional input of .*test_proving\.py:\d+"):
        load_model(project_of(tmp_path, "m.pt", x=normal(4), mask=normal(4)))
    project = program(tmp_path, "return x if mask is None else x * mask + 1", arguments="x, mask=None")
    np.savez(tmp_path / "later.npz", x=normal(2, 8), mask=normal(2, 8))
    with pytest.raises(PorttuiError, match="gives mask"):
        load_inputs(project, load_model(project), tmp_path / "later.npz")


@pytest.mark.parametrize(
    ("body", "example"),
    [
        ("return F.avg_pool2d(x, 2, divisor_override=2)", "torch.zeros(1, 1, 8, 8)"),
        (
            "return torch.cat([x[:, :4, ::2, ::2] * 1e4, F.avg_pool2d(x[:, 4:], 2, divisor_override=3)], 1)",
            "torch.rand(1, 5, 8, 8)",
        ),
    ],
)
def test_a_wrong_translation_hides_neither_in_zeros_nor_beside_large_values(tmp_path, body, example):
    assert "aten::avg_pool2d" in map(op_name, load_model(program(tmp_path, body, example)).nodes)


def test_further_samples_stay_in_the_examples_domain():
    example = {
        "image": np.random.default_rng(0).random((3, 8), np.float32),
        "ids": np.array([5, 900, 7, 7]),
        "blank": np.zeros(4, np.float16),
        "length": np.array(12),
    }
    first, second = further_samples(example)
    for sample in (first, second):
        assert [(x.dtype, x.shape) for x in sample.values()] == [(x.dtype, x.shape) for x in example.values()]
        assert 0 <= sample["image"].min() < sample["image"].max() <= 1 and sample["blank"].all()
        assert (sorted(sample["ids"]), sample["length"]) == ([5, 7, 7, 900], 12)
    assert not np.isin(second["image"], example["image"]).any()


def test_a_refusal_is_a_few_lines_that_name_the_cause(tmp_path):
    program(tmp_path, "for _ in range(50):\n    x = self.fc(x)\nassert x.min() > -100\nreturn x")
    outcome = porttui(tmp_path, "report", code=2)
    said = outcome.stdout + outcome.stderr
    assert len(said) < 600 and f"net.py:{FIRST_LINE + 2}: its Python reads a tensor's value" in said


def gain_of(project, **inputs):
    model = load_model(project, inputs or None)
    return float((walk.outputs(model, model.inputs)["output_0"] / model.inputs["x"]).mean().round(3))


def in_a_new_process(folder):
    """Python imports a module once, so this process forgets the project's."""
    from porttui.reference import watching

    for name, module in list(sys.modules.items()):
        if (watching.file_of(module) or "").startswith(str(folder)):
            watching._imported.pop(module.__file__, None)
            del sys.modules[name]


def test_a_helper_that_forward_imports_is_watched(tmp_path):
    project = program(tmp_path, "from late_helper import GAIN\nreturn x * GAIN")
    for gain in (2, 3):
        (tmp_path / "late_helper.py").write_text(f"GAIN = {gain}")
        assert gain_of(project) == gain
        in_a_new_process(tmp_path)


def test_a_checkpoint_that_appears_is_noticed_and_an_unrelated_file_is_not(tmp_path):
    setup = f"""import glob, os
self.gain = float(open(max(glob.glob({str(tmp_path / "*.ckpt")!r}), key=os.path.getmtime)).read())
self.gain *= 10 if os.path.exists({str(tmp_path / "best")!r}) else 1"""
    project = program(tmp_path, "return x * self.gain", setup=setup)
    for age, gain in enumerate((2, 3)):
        (tmp_path / f"{gain}.ckpt").write_text(str(gain))
        os.utime(tmp_path / f"{gain}.ckpt", (age, age))
        assert gain_of(project) == gain
    fingerprint = load_model(project).fingerprint
    (tmp_path / "notes.txt").touch()
    assert load_model(project).fingerprint == fingerprint
    (tmp_path / "best").touch()
    assert gain_of(project) == 30


def test_an_upgrade_of_the_models_package_is_noticed(tmp_path, monkeypatch):
    (package := tmp_path / "site-packages" / "upgraded").mkdir(parents=True)
    monkeypatch.syspath_prepend(package.parent)
    (package / "__init__.py").write_text("from .inner import GAIN")
    project = program(tmp_path / "project", "return x * upgraded.GAIN", before="import upgraded")
    for gain in (2, 30):
        (package / "inner.py").write_text(f"GAIN = {gain}")
        assert gain_of(project) == gain
        in_a_new_process(tmp_path)


@pytest.mark.parametrize("place", ["beside", "on the path", "a package"])
def test_projects_in_one_process_keep_their_own_modules(tmp_path, monkeypatch, place):
    (tmp_path / "utils.py").write_text("GAIN = 7")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "utils", None)
    del sys.modules["utils"]
    callers = None if place == "on the path" else __import__("utils")
    projects = {}
    for gain in (2, 3):
        file = (
            tmp_path
            / str(gain)
            / {"beside": "utils.py", "on the path": "src/utils.py"}.get(place, "utils/__init__.py")
        )
        file.parent.mkdir(parents=True)
        file.write_text(f"GAIN = {gain}")
        before = f"import sys; sys.path.insert(0, {str(file.parent)!r})" * (place == "on the path")
        projects[gain] = program(tmp_path / str(gain), "import utils\nreturn x * utils.GAIN", before=before)
    for batch in (2, 3, 4):
        assert [gain_of(project, x=normal(batch, 8)) for project in projects.values()] == [2, 3]
    assert callers in (None, sys.modules["utils"])
