"""A text encoder, one of whose outputs has a size that depends on the data. A benchmark runs `max serve`."""

import json

import numpy as np
import pytest
from exporting.packages import answer
from helpers import porttui
from onnx_models import normal, save_onnx

pytestmark = pytest.mark.slow

TABLE = normal(20, 6)
MODEL = """g (int64[b,s] input_ids, int64[b,s] attention_mask) => (float[b,s,6] hidden, int64[2,n] places) {
    hidden = Gather(table, input_ids)
    places = NonZero(attention_mask) }"""
SETTINGS = """format = 1
[model]
path = "m.onnx"
inputs = "inputs.npz"
[model.dynamic]
input_ids = { batch = 0, sequence = 1 }
attention_mask = { batch = 0, sequence = 1 }
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    save_onnx(folder / "m.onnx", MODEL, {"table": TABLE})
    np.savez(folder / "inputs.npz", input_ids=[[3, 4, 5, 0]], attention_mask=[[1, 1, 1, 0]])
    (folder / "port.toml").write_text(SETTINGS)
    command = ("export", "out", "--name", "encoder", "--serve", "--json")
    assert "--tokenizer" in porttui(folder, *command, code=2).stderr
    (folder / "tokenizer.json").write_text('{"version": "1.0"}')
    (folder / "tokenizer_config.json").write_text('{"model_max_length": 12}')
    result = porttui(folder, *command).json
    assert "max-serve-embeddings" in result["serves"] and "every call" in "".join(result["notices"])
    assert json.loads((folder / "out/encoder/config.json").read_text())["max_position_embeddings"] == 12
    return folder / "out"


def test_texts_of_different_lengths_are_pooled_without_their_padding(exported):
    texts = [[1, 2, 3, 4, 5], [7], [9, 0, 9]]
    code = f"""
        import encoder
        from encoder.standalone.embedding import embed
        from encoder.standalone.files import manifest
        print(embed(encoder.load(), {texts}, **manifest()["embeddings"]).tolist())
    """
    means = np.stack([TABLE[text].mean(0) for text in texts])
    np.testing.assert_allclose(
        answer(exported, code), means / np.linalg.norm(means, axis=1)[:, None], atol=1e-6
    )


def test_sizes_follow_the_data_and_the_inputs_must_agree(exported):
    masks = [[[1, 0, 1]], [[0, 1, 0], [1, 1, 1]]]
    code = f"""
        import json, numpy as np, encoder
        model, errors = encoder.load(), []
        places = [model(np.array(mask), np.array(mask))["places"].tolist() for mask in {masks}]
        for ids, mask in (([[1, 2]], [[1, 1, 1]]), ([[1, 20]], [[1, 1]])):
            try:
                model(np.array(ids), np.array(mask))
            except encoder.InputError as error:
                errors.append(str(error))
        print(json.dumps([places, errors, model.compiled]))
    """
    places, errors, compiled = answer(exported, code)
    assert places == [np.array(np.nonzero(mask)).tolist() for mask in masks] and compiled == 0
    assert "sequence is 2 elsewhere" in errors[0] and "kernel refused" in errors[1]
