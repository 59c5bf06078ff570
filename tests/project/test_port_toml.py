import os
import re
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import porttui
from hypothesis import given
from hypothesis import strategies as st
from onnx_models import save_onnx

from porttui.errors import PorttuiError
from porttui.project import load_project
from porttui.project.editing import edit_choices
from porttui.project.reading import parse_project

CLEAN = """# My port, café
format = 1

[model]
path = "my models/modèle.onnx"  # the big one

[run]
device = "cpu"

[ops."encoder.layer"]
use = "torch" # until it is fast

[ops.Conv]
tolerance = 1e-3
"""
AS_SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "no final newline": CLEAN.strip().encode(),
    "capitals": CLEAN.replace('"torch"', '"Torch"').replace('"cpu"', '"CPU"').encode(),
    "unquoted dots": CLEAN.replace('"encoder.layer"', "encoder.layer").encode(),
    "backslashes": CLEAN.replace('"my models/modèle.onnx"', r"'my models\modèle.onnx'").encode(),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_as_people_save_it_reads_and_edits_alike(tmp_path, form):
    (tmp_path / "port.toml").write_bytes(AS_SAVED[form])
    assert load_project(tmp_path) == parse_project(tmp_path, CLEAN)
    edit_choices(tmp_path, {"encoder.layer": {"use": "max"}})
    assert load_project(tmp_path).ops["encoder.layer"].use == "max"
    edit_choices(tmp_path, {"encoder.layer": {"use": "Torch" if form == "capitals" else "torch"}})
    assert (tmp_path / "port.toml").read_bytes() == AS_SAVED[form]


def test_home_is_expanded(tmp_path):
    assert parse_project(tmp_path, '[model]\npath = "~/m.onnx"').model == Path.home() / "m.onnx"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("device", "devcie", "line 8.*Did you mean 'device'"),
        ("[model]", "[Model]", "line 4.*Did you mean 'model'"),
        ('"torch"', '"tourch"', "line 11.*Did you mean 'torch'"),
        ('"cpu"', '"tpu"', "line 8.*cpu, gpu"),
        ("1e-3", '"small"', "line 14.*must be a number"),
        ("1e-3", "-1", "line 14.*above zero"),
        ("ops.Conv", "ops.my::op", "line 13"),
        ("my models/", r"C:\new\\", "line 5.*backslash"),
        ("device = ", "device =\u00a0", "line 8.*no-break space"),
        ('"cpu"', "\u201ccpu\u201d", "line 8.*left double quotation mark"),
        ("1e-3", "9" * 400, "line 14.*must be a number"),
        ("[run]", 'imports = ["a\\u0000"]\n[run]', "line 7.*not a path"),
        ("format = 1", "format = 2", "line 2.*newer"),
        ("path =", "# path =", "no model is named"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_left_untouched(tmp_path, old, new, said):
    (tmp_path / "port.toml").write_text(broken := CLEAN.replace(old, new))
    with pytest.raises(PorttuiError, match=said) as refusal:
        edit_choices(tmp_path, {"Relu": {"use": "max"}})
    if line := re.match(r"line (\d+)", said):
        assert refusal.value.details["line"] == int(line[1])
    assert (tmp_path / "port.toml").read_text() == broken


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "port.toml").write_bytes(CLEAN.encode("cp1252"))
    error = porttui(tmp_path, "report", "--json", code=2).json["error"]
    assert "port.toml, line 1" in error["message"]
    assert "UTF-8" in error["hint"]


def test_a_terminal_that_shows_only_ascii_still_gets_the_message(tmp_path):
    (tmp_path / "port.toml").write_text('[model]\npath = "m.onnx"\n[ops."café"]\nuse = "max"\n')
    save_onnx(tmp_path / "m.onnx", "g (float[2] x) => (float[2] y) { y = Relu(x) }")
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert r"caf\xe9" in porttui(tmp_path, "report", env=env).stdout


def test_no_project_and_bad_usage_exit_with_2(tmp_path):
    assert "porttui init" in porttui(tmp_path, "run", code=2).stderr
    assert "Did you mean 'report'" in porttui(tmp_path, "reprot", code=2).stderr
    assert porttui(tmp_path, "use", "Relu", "--json", code=2).json["ok"] is False


def test_a_tilde_that_is_nobodys_home_is_part_of_the_name(tmp_path):
    assert (
        f"no port.toml in {tmp_path}/~nobody's"
        in porttui(tmp_path, "-C", "~nobody's", "history", code=2).stderr
    )
    assert "~nobody's.onnx does not exist" in porttui(tmp_path, "~nobody's.onnx", code=2).stderr


selectors = st.sampled_from(["Conv", "encoder", "encoder.layer", "encoder.layer.0", "*"]) | st.text(
    min_size=1, max_size=6
)


@given(
    st.sampled_from([CLEAN, CLEAN.replace('"encoder.layer"', "encoder.layer")]),
    st.lists(st.tuples(selectors, st.sampled_from(["torch", "max", None])), max_size=5),
)
def test_edits_keep_everything_else(tmp_path_factory, text, edits):
    folder = tmp_path_factory.mktemp("edit")
    (folder / "port.toml").write_text(text)
    expected = {"encoder.layer": "torch"}
    for selector, use in edits:
        edit_choices(folder, {selector: {"use": use}})
        expected[selector] = use
    project, edited = load_project(folder), (folder / "port.toml").read_text()
    assert {s: c.use for s, c in project.ops.items() if c.use not in (None, "auto")} == {
        s: u for s, u in expected.items() if u
    }
    assert project.ops["Conv"].tolerance == 1e-3
    assert all(comment in edited for comment in ("# My port, café", "# the big one", "# until it is fast"))
    assert tomllib.loads(edited)["model"] == tomllib.loads(text)["model"]


def test_edits_at_the_same_time_are_all_kept(tmp_path):
    (tmp_path / "port.toml").write_text(CLEAN)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: edit_choices(tmp_path, {f"Op{n}": {"use": "max"}}), range(16)))
    assert len(load_project(tmp_path).ops) == 18


@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.text("[]{}=\"'.,\\\n 01at~", max_size=6))
def test_any_damage_gives_a_project_or_a_message(at, cut, put):
    try:
        assert parse_project(Path("/p"), CLEAN[:at] + put + CLEAN[at + cut :]).model
    except PorttuiError as error:
        assert "port.toml" in error.message


def test_outputs_are_not_saved_over_an_input_that_is_given_by_name(tmp_path):
    save_onnx(tmp_path / "m.onnx", "g (float[2] x) => (float[2] y) { y = Relu(x) }")
    (tmp_path / "port.toml").write_text('[model]\npath = "m.onnx"\ninputs = { x = "x.npy" }')
    assert "one of this run's inputs" in porttui(tmp_path, "run", "--outputs", "x.npy", code=2).stderr
