"""Every state, small and large, in each look: the next step shows, and nothing is cut off."""

import os
import re
from contextlib import asynccontextmanager

import pytest
from onnx_models import save_onnx
from robustness import subject
from robustness.terminal import PORTTUI, Terminal
from screen.driving import screen
from screen.results import result, snapshot_of

from porttui.tui.jobs import Request
from porttui.tui.summary import summary
from porttui.tui.view import View

LOOKS = [
    ((80, 24), "porttui-light", False),
    ((80, 24), "porttui-dark", True),
    ((160, 50), "porttui-dark", False),
]
SLOW = "import time\ndef build():\n    time.sleep(900)"
SETTINGS = '[model]\npath = "model.onnx"\n'


@pytest.fixture(params=LOOKS, ids=str)
def opened(request, monkeypatch):
    size, theme, no_colour = request.param
    monkeypatch.setenv("NO_COLOR", "1") if no_colour else monkeypatch.delenv("NO_COLOR", raising=False)

    @asynccontextmanager
    async def opened(folder, **options):
        async with screen(folder, size, **options) as user:
            user.app.theme = theme
            yield user

    return opened


def words(user):
    """The screen's text with its borders and line breaks taken out."""
    return " ".join(re.sub("[│▊▎]", " ", user.text).split())


async def shows(user, *wanted):
    await user.until(lambda: all(part in words(user) for part in wanted), seconds=300)
    for box in user.app.screen.query(".dialog"):
        assert box.max_scroll_y == 0, user.text
        assert user.app.screen.region.contains_region(box.region), user.text


async def test_empty_failed_to_start_and_asking(opened, tmp_path):
    folder = tmp_path / ("a long name " * 5)
    folder.mkdir()
    (folder / "weights.pt").write_bytes(b"\x80\x02")
    async with opened(folder, model=str(folder / "weights.pt")) as user:
        await shows(user, "Start a project", "Leave it empty for the demo", "enter")
        await user.press("enter")
        await shows(user, "is a state_dict", "as the model.", "enter")
    (folder / "model.py").write_text(SLOW)
    (folder / "port.toml").write_text(f'[model]\npath = "model.py:build"\nimports = {list("abcdefghijk")}')
    async with opened(folder) as user:
        await shows(user, "Run this project's code?", "y yes", "n no")
        await user.press("y")
        await shows(user, "reading the model", "x cancels", "q quit")
        await user.press("x")
        await shows(user, "report was cancelled", "Next:")
        assert "reading the model" not in user.text
        await user.press("u")
        await shows(user, "x cancels")


@pytest.mark.slow
async def test_failed_and_finished(opened, tmp_path):
    (tmp_path / "port.toml").write_text(SETTINGS)
    async with opened(tmp_path) as user:
        await shows(user, "does not exist.", "Check the path.", "Next: E edits port.toml")
        noise = "n = Multinomial<sample_size = 8>(x) a = Cast<to = 1>(n)"
        save_onnx(tmp_path / "model.onnx", subject.MODEL.replace("a = Add(x, w)", noise))
        await shows(user, "Blocks a torch-free build", "Next: change the model", "? help q quit")
        for key, tab in enumerate(["Op", "Kernel", "Check", "Timing", "Log"], 1):
            await user.press(str(key))
            await shows(user, f"[{key} {tab}]", "Next:")
        await user.press("escape", "space")
        await shows(user, "Runs on", "the Mojo kernel, tested or not")
        await user.press("k")
        await shows(user, "has no Mojo kernel.", "Start one with", "Next:")


@pytest.mark.parametrize(("name", "is_light"), [("porttui-light", True), ("no such theme", False)])
def test_the_environment_chooses_the_theme(tmp_path, name, is_light):
    env = {**os.environ, "TEXTUAL_THEME": name, "COLORTERM": "truecolor", "NO_COLOR": ""}
    del env["NO_COLOR"]
    with Terminal(PORTTUI, tmp_path, env=env) as terminal:
        terminal.expect("Start a project")
        assert (b"48;2;247;247;250" in terminal.printed) == is_light


@pytest.mark.parametrize(("match", "is_stale"), [(True, False), (False, False), (True, True)])
def test_the_verdict_on_the_outputs_is_whole_at_80_columns(tmp_path, match, is_stale):
    snapshot = snapshot_of(run=result(0, match, stale=is_stale, build="optimised"))
    shown = summary(View(tmp_path, snapshot), None, 76)[1].plain
    assert shown.endswith("were compared" if is_stale else "limit 1e-04")


async def test_code_that_arrives_while_the_screen_is_open_needs_consent_too(tmp_path):
    save_onnx(tmp_path / "model.onnx", "g (float[2] x) => (float[2] y) { y = Relu(x) }")
    (tmp_path / "port.toml").write_text(SETTINGS)
    (tmp_path / "model.py").write_text("open(__file__ + '.ran', 'w')")
    async with screen(tmp_path) as user:
        await user.until("On MAX")
        (tmp_path / "port.toml").write_text('[model]\npath = "model.py:build"\n')
        await user.until("Run this project's code?")
        user.app.jobs.submit(Request("report"))  # As one that started just before the edit was noticed.
        await user.idle()
        assert "needs your consent" in user.app.view.problem.message
    assert not (tmp_path / "model.py.ran").exists()


async def test_a_long_error_leaves_room_for_the_next_step(tmp_path):
    save_onnx(tmp_path / "model.onnx", "g (float[2] x) => (float[2] y) { y = Relu(x) }")
    (tmp_path / "port.toml").write_text(SETTINGS)
    async with screen(tmp_path, (80, 24)) as user:
        await user.until("On MAX")
        await user.idle()
        user.app.jobs.submit(Request("use", {"op": "no " * 500, "use": "max"}))
        await shows(user, "✗ use: No op", "`porttui report` lists the ops.", "Next:")
        await user.press("5")
        assert words(user).count("no no") > 50
