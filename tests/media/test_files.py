"""What a picture or a video keeps on its way through a model, and what is refused."""

import resource
import signal
from fractions import Fraction

import av
import numpy as np
import pytest
from media.clips import PICTURE, convert, decoded, pixels_of, plan_of, save_video, scene, sound_of
from PIL import Image

from porttui.errors import PorttuiError
from porttui.media.pixels import read_pixels
from porttui.media.settings import ImageSettings

DOUBLING = plan_of({"x": PICTURE}, {"y": (1, 3, 32, 32)})
PAIR = plan_of({"a": PICTURE, "b": PICTURE}, {"y": PICTURE})


def doubled(x):
    return {"y": x.repeat(2, -1).repeat(2, -2)}


def mean(a, b):
    return {"y": (a + b) / 2}


def times(path):
    return [frame.pts * frame.time_base for frame in decoded(path)]


def apart(a, b):
    return np.abs(a.astype(float) - b).mean()


def save_frames(folder, frames):
    folder.mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"shot{index}.png")
    return folder


@pytest.mark.parametrize("stamps", [None, [500, 533, 600, 610, 700, 900]])
def test_times_and_sound_are_kept(tmp_path, stamps):
    source = save_video(tmp_path / "in.mp4", scene(6), times=stamps, sound="aac")
    notes = convert(source, out := tmp_path / "out.mp4", doubled, DOUBLING)
    assert notes == []
    assert times(out) == times(source) and sound_of(out) == sound_of(source)
    assert apart(pixels_of(out)[:, ::2, ::2], pixels_of(source)) < 3
    with av.open(source) as old, av.open(out) as new:
        assert new.streams.video[0].average_rate == old.streams.video[0].average_rate


def test_an_interpolator_doubles_the_rate(tmp_path):
    source = save_video(tmp_path / "in.mp4", scene(5), sound="aac")
    convert(source, out := tmp_path / "out.mp4", mean, PAIR)
    assert times(out) == [Fraction(1001 * n, 60000) for n in range(9)] and sound_of(out) == sound_of(source)
    with av.open(out) as container:
        assert container.streams.video[0].average_rate == Fraction(60000, 1001)


def test_sound_that_the_container_cannot_hold_is_encoded_again(tmp_path):
    source = save_video(tmp_path / "in.mkv", scene(15), sound="aac")
    [note] = convert(source, out := tmp_path / "out.webm")
    assert "encoded again" in note
    with av.open(out) as container:
        assert sum(frame.samples for frame in container.decode(audio=0)) == pytest.approx(24024, abs=2500)


@pytest.mark.parametrize(("matrix", "span"), [(1, 1), (1, 2), (6, 2), (9, 1), (2, 0)])
def test_the_matrix_and_range_are_used_and_kept(tmp_path, matrix, span):
    flat = np.broadcast_to(np.uint8([200, 40, 90]), (2, 32, 48, 3)).copy()
    source = save_video(
        tmp_path / "in.mp4", flat, colorspace=matrix, color_range=span, color_primaries=1, color_trc=1
    )
    convert(source, tmp_path / "frames")
    assert apart(np.asarray(Image.open(tmp_path / "frames" / "000001.png")), flat[0]) < 2
    convert(source, out := tmp_path / "out.mp4")
    old, new = decoded(source)[0], decoded(out)[0]
    for tag in ("colorspace", "color_range", "color_primaries", "color_trc"):
        assert getattr(new, tag) == getattr(old, tag)
    assert np.abs(new.to_ndarray().astype(int) - old.to_ndarray()).max() <= 1


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_the_model_sees_a_rotated_clip_upright(tmp_path, rotation):
    source = save_video(tmp_path / "in.mp4", scene(2), rotation=rotation)
    convert(source, tmp_path / "frames")
    upright = np.rot90(pixels_of(source)[0], rotation // 90)
    np.testing.assert_array_equal(Image.open(tmp_path / "frames" / "000001.png"), upright)
    convert(source, out := tmp_path / "out.mp4")
    assert decoded(out)[0].rotation == decoded(source)[0].rotation
    assert apart(pixels_of(out), pixels_of(source)) < 3


def test_ten_bits_stay_ten_bits(tmp_path):
    ramp = np.broadcast_to(np.linspace(30000, 32000, 48).astype(np.uint16)[:, None], (2, 32, 48, 3)).copy()
    source = save_video(tmp_path / "in.mkv", ramp, "ffv1", "yuv420p10le")
    convert(source, out := tmp_path / "out.mkv", codec="ffv1")
    assert apart(pixels_of(out, "rgb48le"), pixels_of(source, "rgb48le")) < 40
    convert(source, out := tmp_path / "out.mp4")
    assert decoded(out)[0].format.name == "yuv420p10le"


@pytest.mark.parametrize("suffix", [".mkv", ".mov", ".webm"])
def test_alpha_goes_round_the_model(tmp_path, suffix):
    frames = np.concatenate([scene(3), scene(3)[..., :1]], -1)
    source = save_video(tmp_path / "in.mkv", frames, "ffv1", "bgra")
    notes = convert(source, out := (tmp_path / "out").with_suffix(suffix), doubled, DOUBLING)
    assert notes == []
    convert(out, tmp_path / "frames")
    found = read_pixels(tmp_path / "frames" / "000002.png", 4, False)[0]
    assert apart(found[::2, ::2] / (np.iinfo(found.dtype).max / 255), frames[1]) < 3
    assert "no alpha" in convert(source, tmp_path / "out.mp4")[0]


@pytest.mark.parametrize(("name", "codec"), [("out.ts", None), ("out.avi", "mpeg4")])
def test_other_containers(tmp_path, name, codec):
    source = save_video(tmp_path / "in.ts", scene(4), sound="ac3")
    assert convert(source, tmp_path / name, codec=codec) == []
    assert apart(pixels_of(tmp_path / name), pixels_of(source)) < 5


def test_an_odd_size_is_written_whole(tmp_path):
    convert(save_frames(tmp_path / "in", scene(3, 33, 47)), out := tmp_path / "out.mp4")
    assert apart(pixels_of(out), scene(3, 33, 47)) < 3


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_picture_keeps_its_alpha_and_sixteen_bits(tmp_path, suffix):
    pixels = np.random.default_rng(0).integers(0, 2**16, (9, 7, 4), np.uint16)
    encoder = av.CodecContext.create("png", "w")
    encoder.height, encoder.width, encoder.pix_fmt = 9, 7, "rgba64be"
    (source := tmp_path / "in.png").write_bytes(
        bytes(encoder.encode(av.VideoFrame.from_ndarray(pixels, "rgba64be"))[0])
    )
    convert(source, out := (tmp_path / "out").with_suffix(suffix))
    np.testing.assert_array_equal(read_pixels(out, 4, False)[0], pixels)


def test_the_settings_apply_both_ways(tmp_path):
    Image.fromarray(picture := scene(1)[0]).save(source := tmp_path / "in.png")
    seen = []
    settings = {"scale": 1.0, "mean": (10, 20, 30), "std": (2,), "channels": "bgr"}
    plan = plan_of({"x": PICTURE}, {"y": PICTURE}, ImageSettings(**settings))
    convert(source, out := tmp_path / "out.png", lambda x: seen.append(x) or {"y": x}, plan)
    np.testing.assert_allclose(np.moveaxis(seen[-1][0], 0, -1), (picture[..., ::-1] - [10, 20, 30]) / 2)
    np.testing.assert_array_equal(Image.open(out), picture)
    plan = plan_of({"x": PICTURE}, {"y": PICTURE}, ImageSettings(output_range=(-1, 1)))
    convert(source, out, lambda x: {"y": 2 * x - 1}, plan)
    np.testing.assert_array_equal(Image.open(out), picture)


def test_a_folder_keeps_its_names_and_arrays_are_stacked(tmp_path):
    source = save_frames(tmp_path / "in", scene(11))
    convert(source, tmp_path / "out")
    np.testing.assert_array_equal(Image.open(tmp_path / "out" / "shot10.png"), scene(11)[10])
    convert(source, tmp_path / "out.npz")
    np.testing.assert_allclose(
        np.load(tmp_path / "out.npz")["y"][:, 0], np.moveaxis(scene(11), -1, 1) / 255, 1e-6
    )


def refused(source, path, words, *how):
    before = set(path.parent.rglob("*"))
    with pytest.raises(PorttuiError, match=words):
        convert(source, path, *how)
    assert set(path.parent.rglob("*")) == before


NOISE = np.random.default_rng(0).integers(0, 256, (20, 32, 48, 3), np.uint8)


@pytest.mark.parametrize(
    ("name", "options"),
    [("in.mp4", {}), ("in.mp4", {"movflags": "faststart"}), ("in.mkv", {}), ("in.avi", {})],
)
def test_a_cut_clip_is_refused(tmp_path, name, options):
    source = save_video(tmp_path / name, NOISE, options=options)
    convert(source, tmp_path / "whole.mp4")
    content = source.read_bytes()
    for share in (0, 0.01, 0.4, 0.6):
        source.write_bytes(content[: int(len(content) * share)])
        refused(source, tmp_path / "out.mp4", name)


def test_a_damaged_clip_and_an_unknown_codec_are_refused(tmp_path):
    content = (source := save_video(tmp_path / "in.mp4", NOISE)).read_bytes()
    middle = len(content) // 2
    source.write_bytes(content[:middle] + bytes(1500) + content[middle + 1500 :])
    refused(source, tmp_path / "out.mp4", r"in\.mp4 .* frame \d+")
    source.write_bytes(content.replace(b"avc1", b"zzz9").replace(b"avcC", b"zzzC"))
    refused(source, tmp_path / "out.mp4", r"in\.mp4.* codec that is unknown")


def test_mixed_sizes_and_nan_name_their_frame(tmp_path):
    source = save_frames(tmp_path / "in", [*scene(5), scene(1, 20, 20)[0]])
    for name in ("out", "out.mp4", "out.npz"):
        refused(source, tmp_path / name, r"shot5\.png is 20x20, and .*shot0\.png is 48x32")
    refused(source / "shot1.png", tmp_path / "out.png", r"NaN for .*shot1\.png", lambda x: {"y": x * np.nan})


def test_an_input_is_never_overwritten(tmp_path):
    folder, video = save_frames(tmp_path / "in", scene(2)), save_video(tmp_path / "in.mp4", scene(2))
    (tmp_path / "link.mp4").symlink_to(video)
    for source, path in (
        (video, video),
        (video, tmp_path / "link.mp4"),
        (folder, folder),
        (folder, folder / "shot1.png"),
    ):
        refused(source, path, "is the input")
    refused(video, folder, "no empty folder")
    refused(video, tmp_path / "one.png", "holds one")
    refused(video, tmp_path / "out.heic", "no kind of file")


@pytest.mark.parametrize("name", ["out.mp4", "out", "out.npz"])
def test_an_interrupt_or_a_full_disk_leaves_nothing(tmp_path, name):
    source, calls = save_video(tmp_path / "in.mp4", NOISE), iter(range(12))

    def interrupted(x):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return {"y": x}

    with pytest.raises(KeyboardInterrupt):
        convert(source, tmp_path / name, interrupted)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as caught:
            convert(source, tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert caught.value.filename == str(tmp_path / name) and list(tmp_path.iterdir()) == [source]
