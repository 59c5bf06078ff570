"""An import stands for the model as it is now, or is refused with the line."""

import os
import sys

import numpy as np
import pytest
from onnx_models import normal
from programs import FIRST_LINE, program

from porttui.errors import PorttuiError
from porttui.graph.nodes import op_name
from porttui.importing import load_model
from porttui.importing.generating import further_samples
from porttui.importing.inputs import load_inputs
from porttui.reference import walk

pytestmark = pytest.mark.filterwarnings("ignore")

HARMLESS = {
    "cache": ("if self.t is None:\n    self.t = torch.arange(8.0)\nreturn x + self.t", "self.t = None"),
    "kept for a plot": ("self.hidden = self.fc(x)\nreturn self.hidden.relu()", ""),
    "log": ("self.n += 1\nself.log.append(x.mean())\nreturn -x, 3, 'name'", "self.n, self.log = 0, []"),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_a_write_that_no_result_depends_on_is_accepted(tmp_path, case):
    body, setup = HARMLESS[case]
    assert load_model(program(tmp_path, body, setup=setup)).notes == []


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return x * random.random()", "same inputs again"),
        ("return x, f'{x.sum():.4f}'", "Python str"),
        ("return (-x).numpy()", "do not come back as tensors"),
        ("y = -x\nreturn x + 1, lambda: y", "Python function"),
    ],
)
def test_other_things_that_a_graph_would_drop(tmp_path, body, cause):
    inputs = "(torch.randn(2), {'k': torch.randn(2)})"
    with pytest.raises(PorttuiError, match=rf"net\.py:{FIRST_LINE - 1}: .*{cause}"):
        load_model(program(tmp_path, body, inputs, arguments="x, cache"))


def test_an_optional_input_is_never_passed_over(tmp_path):
    project = program(tmp_path, "return x if mask is None else x * mask + 1", arguments="x, mask=None")
    np.savez(tmp_path / "later.npz", x=normal(2, 8), mask=normal(2, 8))
    with pytest.raises(PorttuiError, match=r"gives mask, an optional input of .*net\.py:\d+"):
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
