import struct
import zlib

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_models import normal, project_of, save_onnx
from PIL import Image
from safetensors.numpy import save_file

from porttui import progress
from porttui.errors import PorttuiError
from porttui.importing import load_model
from porttui.importing.inputs import load_inputs, samples
from porttui.importing.specs import parse_named_spec
from porttui.media.sources import frames_in

PAIR = "g (float[1,3,4,5] a, float[1,3,4,5] b) => (float[1,3,4,5] y) { y = Sub(a, b) }"
A, B = normal(1, 3, 4, 5), normal(1, 3, 4, 5, seed=1)


def load(folder, text, settings="", weights=None):
    save_onnx(folder / "m.onnx", text, weights)
    project = project_of(folder, "m.onnx", settings)
    return project, load_model(project)


def negate(shape, kind="float"):
    return f"g ({kind}[{shape}] x) => ({kind}[{shape}] y) {{ y = Neg(x) }}"


def test_arrays_go_by_name_or_in_order_with_a_notice(tmp_path, monkeypatch):
    events = []
    monkeypatch.setattr(progress, "_listeners", [events.append])
    np.savez(tmp_path / "named.npz", b=B, a=A)
    np.savez(tmp_path / "ordered.npz", A, B)
    save_file({"a": A, "b": B}, tmp_path / "both.safetensors")
    np.save(tmp_path / "a.npy", A.astype(">f4"))
    np.save(tmp_path / "b.npy", B)
    listed = 'inputs = ["named.npz", "ordered.npz", "both.safetensors", { a = "a.npy", b = "b.npy" }]'
    found = samples(*load(tmp_path, PAIR, listed))
    assert len(found) == 4
    for sample in found:
        assert list(sample) == ["a", "b"] and (sample["a"] == A).all() and (sample["b"] == B).all()
    (notice,) = (event["text"] for event in events if event["event"] == "notice")
    assert "arr_0 as a, arr_1 as b" in notice


def test_bfloat16_arrives_from_npy_and_safetensors(tmp_path):
    x = normal(4).astype(ml_dtypes.bfloat16)
    np.save(tmp_path / "x.npy", x)
    save_file({"x": x}, tmp_path / "x.safetensors")
    found = samples(*load(tmp_path, negate("4", "bfloat16"), 'inputs = ["x.npy", "x.safetensors"]'))
    assert [(sample["x"].dtype, sample["x"].tobytes()) for sample in found] == [(x.dtype, x.tobytes())] * 2


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"a": A, "bb": B}, r"expects a \(f32\[1,3,4,5\]\), b .* given a, bb.*Did you mean 'b'"),
        ({"a": A, "b": B[0]}, r"f32\[1,3,4,5\], but is given as f32\[3,4,5\].*batch"),
        ({"a": A, "b": B.transpose(0, 2, 3, 1)}, "NHWC"),
        ({"a": A, "b": B.astype(float)}, r"given as f64.*astype\('float32'\)"),
        ({"a": A, "b": np.array([{}])}, "pickled objects are never loaded"),
    ],
)
def test_wrong_inputs_show_expected_beside_given(tmp_path, arrays, words):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(PorttuiError, match=words):
        load_inputs(*load(tmp_path, PAIR), tmp_path / "bad.npz")


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ("2,3,4,5", "tchw"),
        ("2,4,5,3", "thwc"),
        ("1,3,2,4,5", "ncthw"),
        ("1,2,3,4,5", "ntchw"),
        ("N,3,H,W", "tchw"),
    ],
)
def test_frames_take_the_layout_of_the_input(tmp_path, shape, order):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 4, 5, 3), np.uint8)
    (tmp_path / "clip").mkdir()
    for name, frame in zip(("f9.png", "f10.png"), pixels, strict=True):
        Image.fromarray(frame).save(tmp_path / "clip" / name)
    _, model = load(tmp_path, negate(shape), 'inputs = "clip"\n[images]\nmean = [0.1, 0.2, 0.3]\nstd = 0.5')
    expected = np.einsum(f"nthwc->{order}", (pixels[None] / 255 - [0.1, 0.2, 0.3]) / 0.5)
    np.testing.assert_allclose(model.inputs["x"], expected, atol=1e-6)


def test_an_image_is_resized_only_on_request(tmp_path):
    Image.new("RGB", (9, 7), (255, 255, 255)).save(tmp_path / "a.png")
    Image.fromarray(pixels := np.arange(48, dtype=np.uint8).reshape(6, 8)).save(tmp_path / "b.png")
    _, model = load(tmp_path, negate("1,1,4,4"), 'inputs = "b.png"')
    np.testing.assert_allclose(model.inputs["x"][0, 0] * 255, pixels[1:5, 2:6], rtol=1e-6)
    _, model = load(tmp_path, negate("1,1,4,5"), 'inputs = "a.png"\n[images]\nresize = true')
    np.testing.assert_allclose(model.inputs["x"], np.ones((1, 1, 4, 5)))


def test_pixels_are_never_clipped_or_wrapped(tmp_path):
    (tmp_path / "wide.pgm").write_bytes(b"P5 1 1 65535\n\x33\x33")
    assert load(tmp_path, negate("1,1"), 'inputs = "wide.pgm"')[1].inputs["x"] == pytest.approx(0.2)
    Image.new("F", (1, 1), 1000.0).save(tmp_path / "real.tif")
    with pytest.raises(PorttuiError, match=r"real\.tif .* 32 bits"):
        load(tmp_path, negate("1,1"), 'inputs = "real.tif"')
    Image.new("L", (1, 1), 200).save(tmp_path / "bright.png")
    with pytest.raises(
        PorttuiError, match=r"bright\.png has values up to 200, which an input of int8 cannot"
    ):
        load(tmp_path, negate("1,1", "int8"), 'inputs = "bright.png"')


def png(path, pixels):
    """Of 16 bits, in grey or colour, which Pillow cannot write."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_sixteen_bits_keep_their_values(tmp_path, channels):
    png(tmp_path / "deep.png", pixels := np.random.default_rng(0).integers(500, 4000, (5, 6, channels)))

    def read(kind, settings=""):
        return load(tmp_path, negate(f"5,6,{channels}", kind), f'inputs = "deep.png"\n{settings}')[1].inputs[
            "x"
        ]

    np.testing.assert_array_equal(read("int32"), pixels)
    np.testing.assert_array_equal(read("float", "[images]\nscale = 1"), pixels)
    np.testing.assert_allclose(read("float"), pixels / 65535, rtol=1e-6)
    with pytest.raises(PorttuiError, match="cannot hold"):
        read("int8")


def test_a_palette_gives_its_labels_to_an_integer_input_and_its_colours_to_others(tmp_path):
    labels = np.random.default_rng(0).integers(0, 5, (6, 6), np.uint8) * 2
    colours = np.random.default_rng(1).integers(0, 256, (9, 3), np.uint8)
    (image := Image.fromarray(labels)).putpalette(colours.tobytes())
    image.save(tmp_path / "labels.png")
    settings = 'inputs = "labels.png"\n[images]\nresize = true\nscale = 1'
    np.testing.assert_array_equal(
        load(tmp_path, negate("1,6,6", "int64"), settings)[1].inputs["x"][0], labels
    )
    larger = load(tmp_path, negate("12,12", "int64"), settings)[1].inputs["x"]
    np.testing.assert_array_equal(larger, labels.repeat(2, 0).repeat(2, 1))
    np.testing.assert_array_equal(load(tmp_path, negate("6,6,3"), settings)[1].inputs["x"], colours[labels])


def test_frames_are_ordered_whatever_their_case(tmp_path):
    for name in (names := ["frame1.png", "Frame2.PNG", "FRAME3.png", "frame10.png"]):
        (tmp_path / name).touch()
    assert [file.name for file in frames_in(tmp_path)] == names


def test_generated_inputs_suit_their_readers(tmp_path):
    text = """g (int64[200] ids, float[200] mask, int64[200] timestep, float[200] v) => (float[200] y) {
        same = Cast<to = 6>(ids)  e = Gather(table, same)  t = Cast<to = 1>(timestep)  l = Log(v)
        y = Sum(e, mask, t, l) }"""
    _, model = load(tmp_path, text, weights={"table": normal(7)})
    drawn = model.inputs
    assert model.inputs_are_generated
    assert set(drawn["ids"]) == set(range(7)) and set(drawn["mask"]) == {0, 1}
    assert drawn["timestep"].min() > 0 and 500 < drawn["timestep"].max() < 1000 and drawn["v"].min() > 0
    (tmp_path / "again").mkdir()
    again = load(tmp_path / "again", text, weights={"table": normal(7)})[1].inputs
    assert all((again[name] == drawn[name]).all() for name in drawn)


def test_generated_inputs_are_limited(tmp_path):
    with pytest.raises(PorttuiError, match="limit of 1024 MB"):
        load(tmp_path, negate("N"), 'shapes = { x = "f32[999999999999]" }')


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("x=f32[1,3]", "x f32[1,3]"),
        (" a=b = Int64 [ 2, ]", "a=b i64[2]"),
        ("s=bf16[]", "s bf16[]"),
        ("x=[4]", "x f32[4]"),
    ],
)
def test_specs(text, parsed):
    assert " ".join(map(str, parse_named_spec(text))) == parsed


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text() | st.lists(st.sampled_from([*"x=[],- 019\n\u0663", "f32", "x=i8[", "]"])).map("".join))
def test_any_spec_is_refused_or_reads_back(text):
    try:
        name, spec = parse_named_spec(text)
    except PorttuiError as error:
        assert error.hint
    else:
        assert spec.is_complete and parse_named_spec(f"{name}={spec}") == (name, spec)
