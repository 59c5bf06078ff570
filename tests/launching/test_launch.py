"""A script's pipeline on MAX: from the command line and from the screen."""

import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
import torch
from helpers import porttui
from launching.pipeline import write_pipeline, write_script
from robustness.subject import Marked
from robustness.terminal import PORTTUI
from screen.driving import screen

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    """The script, its two projects, and what it saves when PyTorch runs it."""
    folder = write_pipeline(tmp_path_factory.mktemp("pipeline"))
    started = porttui(
        folder, "init", "demo.py", "--module", "unet", "--module", "Vae", "--json", "--", "--steps", 6
    )
    made = [(p["path"], p["module"], p["recorded_calls"]) for p in started.json["projects"]]
    assert made == [
        (str(folder / "unet" / "port.toml"), "pipe.unet", 4),
        (str(folder / "vae_decode" / "port.toml"), "pipe.vae.decode", 1),
    ]
    return folder, np.load(folder / "out.npy")


def test_the_ports_answer_every_call_and_the_result_is_the_same(pipeline):
    folder, expected = pipeline
    (folder / "out.npy").unlink()
    result = porttui(folder, "launch", "--json").json
    assert (result["calls"], result["unanswered"]) == (7, 0)
    for port in result["ports"]:
        assert port["nodes"]["max"] == port["nodes"]["total"]
        assert port["speed_up"] == pytest.approx(port["original"]["median_ms"] / port["port"]["median_ms"])
    np.testing.assert_allclose(np.load(folder / "out.npy"), expected, atol=1e-5)


def test_a_module_that_is_no_longer_the_ported_one_is_left_to_pytorch(pipeline):
    said = porttui(pipeline[0], "launch", "--", "--steps", 6, "--gain", 2, "--decay", code=1).stdout
    assert "PyTorch answered 4 calls of pipe.unet: the script changes its `fc.weight` between calls" in said
    assert "PyTorch answered 1 call of pipe.vae.decode: its `gain` is not as it was" in said
    assert "1 call of pipe.unet had to record or compile" in said  # For its new `gain`.
    assert "The ports answered 2 of 7 calls" in said


def test_state_is_carried_from_call_to_call_and_the_script_can_clear_it(tmp_path):
    body = """
    class Net(nn.Module):
        hidden = None
        def forward(self, x):
            self.hidden = x.tanh() if self.hidden is None else (self.hidden + x).tanh()
            return self.hidden
    net, results = Net(), []
    for clip in range(2):
        net.hidden = None
        results += [net(x + frame) for frame in range(3)]
    torch.save(torch.stack(results), "out.pt")
    """
    porttui(write_script(tmp_path, body), "init", "demo.py")
    expected = torch.load(tmp_path / "out.pt")
    (tmp_path / "out.pt").unlink()
    assert porttui(tmp_path, "launch", "--json").json["calls"] == 6
    torch.testing.assert_close(torch.load(tmp_path / "out.pt"), expected)


def test_a_script_that_never_ends_is_cancelled_with_all_its_processes(tmp_path):
    write_script(
        tmp_path,
        "net = nn.Tanh()\nnet(x)\nif sys.argv[1:]:\n    print('waiting', flush=True), time.sleep(900)",
    )
    (tmp_path / "port.toml").write_text('[model]\npath = "demo.py"\n[script]\nmodule = "net"')
    marked = Marked()
    command = [*PORTTUI, "launch", "--", "wait"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=marked.env, stderr=subprocess.PIPE, text=True
    ) as process:
        assert any("to its end, as it is" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    marked.assert_all_gone()


async def test_the_screen_starts_a_pipeline_switches_between_its_projects_and_launches(tmp_path, monkeypatch):
    monkeypatch.chdir(write_pipeline(tmp_path))
    async with screen(tmp_path, model="demo.py --steps 3") as user:
        await user.until("Start a project")
        await user.press("enter")
        await user.until("Modules to port")
        rows = re.findall(r"% +(pipe\S+)", user.text)
        other = next(
            index for index, name in enumerate(rows) if index and name in ("pipe.unet", "pipe.vae.decode")
        )
        await user.press(*["down"] * other, "space", "enter")
        await user.until(lambda: " of 2)" in user.text and user.row("Gemm"))
        await user.idle()
        shown = {
            bool(user.row("Relu")),
        }
        await user.press("P")
        await user.idle()
        await user.until(lambda: user.row("Gemm"))
        assert shown | {bool(user.row("Relu"))} == {True, False}
        await user.press("L")
        await user.idle()
        assert "The ports answered 4 of 4 calls" in user.text
    # A copy was not made here, so each of its projects is asked about.
    async with screen(shutil.copytree(tmp_path, tmp_path.with_name("copy of a pipeline"))) as user:
        await user.until("Run this project's code?")
        assert "demo.py" in user.text
