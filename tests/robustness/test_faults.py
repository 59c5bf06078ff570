"""Damage, a full disk, two instances, a closed terminal. benchmarks/faults.py does this to every job."""

import json
import random
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import porttui
from onnx_models import normal, save_onnx
from robustness import subject
from robustness.subject import RIGHT, WRONG
from robustness.terminal import PORTTUI, Terminal

from porttui import toolchain
from porttui.errors import PorttuiError
from porttui.extensions.verdicts import Record
from porttui.jobs import report, use
from porttui.kernel_tests import compiler, libraries
from porttui.planning import port as planning
from porttui.planning.checks import Check, record
from porttui.planning.port import open_port
from porttui.planning.report import publish
from porttui.planning.results import save_result
from porttui.project.trust import trust
from porttui.records.kernels import Verdict
from porttui.runtime import mojo
from porttui.tui.snapshot import Snapshot, read_whole


def mark_as_checked(folder):
    """The results that `test` and `run` leave, without their compiles."""
    port = open_port(folder)
    for extension in port.statuses:
        Record(port.project, port.model, extension).store(Verdict(extension.op == RIGHT, stage="graph"))
    port = open_port(folder)
    record(port, dict.fromkeys(port.plan, Check("pass", by="run")))
    save_result(port, "run", {"match": True})
    return publish(port)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return subject.create(tmp_path_factory.mktemp("subject"))


@pytest.fixture
def folder(original, tmp_path):
    folder = shutil.copytree(original, tmp_path / "my pört")
    mark_as_checked(folder)
    trust(folder)
    return folder


def stale(found):
    """The ops and the whole-model results that are stale."""
    ops = {op.op for op in found.ops if op.check == "stale"}
    return ops | {job for job, result in found.results.items() if result["stale"]}


def painted(folder):
    return read_whole(folder, Snapshot())


EVERYTHING = {"Add", RIGHT, WRONG, "Relu", "run"}


def test_damage_to_any_stored_file_gives_no_false_green_and_no_error(folder):
    stored = {path: path.read_bytes() for path in (folder / ".porttui").rglob("*") if path.is_file()}
    assert len(stored) >= 12
    draw, before = random.Random(0), subject.valuables(folder)
    for path in stored:
        for damage in subject.DAMAGE.values():
            for other, data in stored.items():
                other.write_bytes(damage(data, draw) if other == path else data)
            subject.assert_starts(folder)
    assert subject.valuables(folder) == before


def test_a_damaged_shim_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("PORTTUI_CACHE", str(tmp_path))
    source = '@export\ndef one() abi("C") -> Int:\n    return 1\n'
    for _ in range(2):
        library, building = libraries.start_build(source, [compiler.Package(tmp_path, {})])
        building.result()
        assert library.read_bytes().startswith(b"\x7fELF")
        library.write_bytes(b"damaged")


def test_a_shim_of_another_environment_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("PORTTUI_CACHE", str(tmp_path))
    monkeypatch.setattr(libraries, "_build", lambda *_: None)
    own, _ = libraries.start_build("", [compiler.Package(tmp_path, {})])
    assert Path(libraries.mojo_folder()).is_relative_to(sys.prefix)
    monkeypatch.setattr(libraries, "mojo_folder", lambda: "/deleted/site-packages/mojo")
    assert libraries.start_build("", [compiler.Package(tmp_path, {})])[0] != own


@pytest.mark.parametrize("ending", ["kill -KILL $$", "echo No space left on device; exit 1"])
def test_a_compiler_that_is_stopped_does_not_fail_the_kernel(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(mojo, "START_MOJO", f"import os; os.execlp('sh', 'sh', '-c', {ending!r})")
    with pytest.raises(PorttuiError, match=r"SIGKILL|No space"):
        shim = compiler.ShimSources("", [compiler.Package(tmp_path, {})], {})
        compiler.mojo_build(shim, tmp_path, tmp_path / "out", [])


@pytest.mark.parametrize("command", [["use", "Relu", "torch"], ["scaffold", "Relu"], ["report"]])
def test_with_no_room_to_write_nothing_is_lost(folder, command):
    before = subject.valuables(folder)
    done = subprocess.run(
        [*PORTTUI, *command, "--json"],
        cwd=folder,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64)),
    )
    assert (done.returncode, "Free some space" in json.loads(done.stdout)["error"]["hint"]) == (2, True)
    assert subject.valuables(folder) == before
    assert not list(folder.rglob(".partial-*"))
    assert not stale(subject.assert_starts(folder))


def test_instances_at_the_same_time_keep_every_edit(folder):
    shutil.rmtree(folder / ".porttui" / "models")
    commands = [["use", "Relu", "torch"], ["use", "Add", "torch"], ["report"]]
    running = [subprocess.Popen([*PORTTUI, *command], cwd=folder) for command in commands]
    assert [process.wait() for process in running] == [0, 0, 0]
    assert len(painted(folder).nodes) == 4
    assert subject.assert_starts(folder).nodes["fallback"] == 2


@pytest.mark.parametrize("how", ["closed", "terminated"])
def test_ending_the_screen_in_mid_job_leaves_no_process(tmp_path, how):
    (tmp_path / "model.py").write_text("import time\nprint('stuck')\ntime.sleep(900)")
    (tmp_path / "port.toml").write_text('[model]\npath = "model.py:build"\n')
    trust(tmp_path)
    marked = subject.Marked()
    with Terminal(PORTTUI, tmp_path, env=marked.env) as terminal:
        terminal.expect("importing")
        assert len(marked.processes()) >= 3
        if how == "closed":
            terminal.close()
        else:
            terminal.process.send_signal(signal.SIGTERM)
            with pytest.raises(EOFError):
                terminal.wait(900)
            assert b"\x1b[?1049l" in terminal.printed  # The user's own screen is back.
        marked.assert_all_gone()


def new_weights(folder):
    (folder / "weights.bin").write_bytes(normal(4, 8, seed=1).tobytes())


def new_model(folder, old="Add(x, w)", new="Add(w, x)"):
    save_onnx(folder / "model.onnx", subject.MODEL.replace(old, new), {"w": normal(4, 8)})


def new_sample(name):
    return lambda folder: np.savez(folder / name, x=normal(4, 8, seed=9))


@pytest.mark.parametrize(
    ("change", "affected"),
    [
        (new_weights, EVERYTHING),
        (new_model, EVERYTHING),
        (new_sample("first.npz"), EVERYTHING),
        (new_sample("second.npz"), {"run"}),
        (lambda folder: subject.edit(folder, RIGHT), {RIGHT, "run"}),
        (lambda folder: subject.edit(folder, WRONG), set()),
        (lambda folder: (folder / "model.onnx").touch(), set()),
    ],
)
def test_a_change_makes_exactly_the_affected_results_stale(folder, change, affected):
    for seed, name in enumerate(["first.npz", "second.npz"]):
        np.savez(folder / name, x=normal(4, 8, seed=seed))
    settings = (folder / "port.toml").read_text()
    (folder / "port.toml").write_text(settings.replace("path", 'inputs = ["first.npz", "second.npz"]\npath'))
    assert not stale(mark_as_checked(folder))
    assert not stale(painted(folder).report)
    change(folder)
    before_any_job = painted(folder)
    assert stale(before_any_job.report) >= affected
    assert {node.op for node in before_any_job.nodes if node.check == "stale"} >= affected - {"run"}
    assert stale(report.run(folder)) == affected
    assert stale(painted(folder).report) == affected


def test_another_toolchain_makes_everything_stale(folder, monkeypatch):
    monkeypatch.setattr(toolchain, "version", lambda package: "99")
    monkeypatch.setattr(planning, "_toolchain_digest", planning._toolchain_digest.__wrapped__)
    assert stale(report.run(folder)) == EVERYTHING


def test_a_job_that_ends_after_an_edit_paints_no_green(folder):
    begun = open_port(folder)
    subject.edit(folder, RIGHT)
    publish(begun)
    assert stale(painted(folder).report) == {RIGHT, "run"}


def test_a_model_exported_again_keeps_the_choices_and_kernels(folder):
    use.run(folder, "Relu", "torch")
    before = subject.valuables(folder)
    new_model(folder, '["/', '["/renamed/')
    places = {op.op: op.runs_on for op in report.run(folder).ops}
    assert places == {"Add": "max", RIGHT: "mojo", WRONG: "max", "Relu": "fallback"}
    assert subject.valuables(folder) == before


def test_a_moved_project_keeps_its_results_and_a_clone_its_kernels(folder, tmp_path):
    moved = folder.rename(tmp_path / "else where")
    assert not painted(moved).report
    found = report.run(moved)
    assert {op.check for op in found.ops} == {"pass"}
    assert all(kernel.file.startswith(str(moved)) for kernel in found.kernels)

    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Port"], ["clone", ".", tmp_path / "clone"]):
        subprocess.run([*git, *command], cwd=moved, check=True, capture_output=True)
    shutil.rmtree(moved)
    found = porttui(tmp_path / "clone", "report", "--json").json
    assert [kernel["check"] for kernel in found["kernels"]] == ["untested"] * 2


def test_a_closed_pipe_is_no_error(folder):
    command = f"{sys.executable} -m porttui report --nodes | true"
    assert (
        "Traceback"
        not in subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True).stderr
    )


def test_onnxruntime_collects_nothing_to_send(tmp_path):
    """Left to itself, it queues reports in the user's cache as soon as it is imported."""
    code = "import porttui.reference.runtime"
    subprocess.run([sys.executable, "-c", code], env={"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.rglob("*onnxruntime*"))
