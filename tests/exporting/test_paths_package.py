"""A model with state, a guard and a setting: on MAX in `run` and `porttui.load`, and then without PyTorch."""

import numpy as np
import pytest
import torch
from exporting.packages import answer, module
from helpers import porttui as command
from PIL import Image
from programs import FIRST_LINE, program

import porttui
from porttui.reference.programs import load_subject

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

BODY = """\
y = x * self.tint if self.previous is None else x * self.tint + self.previous * blend
self.previous = x
return y if x.max() < 2 else -y if x.max() < 20 else x + x"""
SHAPE = 1, 3, 16, 16
CALLS = """
    import json, numpy as np, denoiser
    model, frames = denoiser.load(), np.load("../frames.npy")
    def refusal(*args, **kwargs):
        try:
            model(*args, **kwargs)
        except denoiser.InputError as error:
            return str(error)
    buffer, found = np.empty_like(frames[0]), []
    for index, frame in enumerate(frames):
        buffer[:] = frame
        found.append(model(buffer, **({"blend": 0.25} if index == 3 else {}))["output_0"].copy())
        refused = [refusal(frames[0] + 50), refusal(frames[0], blend=7)]
    model.reset()
    np.save("../found.npy", [*found, model(frames[0])["output_0"]])
    print(json.dumps([list(model.inputs), list(model.outputs), model.has_state, model.compiled, *refused]))
"""


def test_a_package_ships_the_paths_that_were_met(tmp_path):
    setup = "self.previous, self.tint = None, torch.nn.Parameter(torch.rand(3, 16, 16) / 2)"
    project = program(tmp_path, BODY, f"torch.rand{SHAPE}", setup, arguments="x, blend=0.5")
    found = command(tmp_path, "run", "--require-max", "--json").json
    assert found["match"] and found["paths"] == 2

    frames = np.random.default_rng(0).random((5, *SHAPE), np.float32)
    frames[2] += 5
    np.save(tmp_path / "frames.npy", frames)
    ported, original, expected = porttui.load(tmp_path), load_subject(project, "python").net, []
    for index, frame in enumerate(map(torch.from_numpy, frames)):
        settings = {"blend": 0.25} if index == 3 else {}
        expected.append(original(frame, **settings))
        torch.testing.assert_close(ported(frame, **settings), expected[-1])

    package = command(tmp_path, "export", "out", "--name", "denoiser", "--quick", "--json").json
    assert {"call 1: output_0", "call 3: output_0", "path 3: output_0"} <= {
        x["name"] for x in package["outputs"]
    }
    *facts, unrecorded, unknown = answer(tmp_path / "out", CALLS)
    assert facts == [["x"], ["output_0"], True, 0]
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), [*expected, expected[0]], atol=1e-6)
    assert f"net.py:{FIRST_LINE + 2}" in unrecorded and "No path was recorded for blend=7" in unknown
    sizes = [file.stat().st_size for file in (tmp_path / "out").rglob("weights.safetensors")]
    assert len(sizes) == 4 and sum(size > 3000 for size in sizes) == 1

    (tmp_path / "clip").mkdir()
    pixels = (frames[[0, 1, 3], 0] * 255).astype(np.uint8)
    for index, frame in enumerate(pixels):
        Image.fromarray(frame.transpose(1, 2, 0)).save(tmp_path / "clip" / f"{index}.png")
    module(tmp_path / "out", "denoiser", tmp_path / "clip", f"{tmp_path / 'made'}/")
    original.previous = None
    for frame, file in zip(pixels, sorted((tmp_path / "made").iterdir()), strict=True):
        wanted = original(torch.from_numpy(frame[None] / np.float32(255)))[0].permute(1, 2, 0) * 255
        assert np.abs(np.asarray(Image.open(file)) - wanted.numpy()).max() <= 1
    clip = command(tmp_path, "run", "--inputs", "clip", "--json").json
    assert (clip["match"], clip["paths"], clip["clip"]["frames"]) == (True, 2, 3)
