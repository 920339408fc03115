import re

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import octdl


def marked(dtype=np.uint8):
    pixels = np.full((7, 11), 20, dtype)
    pixels[0, -1] = np.iinfo(dtype).max - 5
    return pixels


def group_ids(count):
    return np.broadcast_to(np.arange(count, dtype=np.uint8)[:, None, None], (count, 7, 11))


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif", ".TIFF"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P"])
def test_grey_pictures_read_alike_however_they_are_saved(tmp_path, suffix, mode):
    Image.fromarray(marked()).convert(mode).save(file := tmp_path / f"scan{suffix}")
    pixels = octdl.read(file).pixels
    assert pixels.dtype == np.uint8
    np.testing.assert_array_equal(pixels, marked()[None])


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_jpeg(tmp_path, mode):
    Image.fromarray(marked()).convert(mode).save(tmp_path / "scan.jpg", quality=100)
    np.testing.assert_allclose(octdl.read(tmp_path / "scan.jpg").pixels, marked()[None], atol=2)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("grey.png", lambda file, x: Image.fromarray(x).save(file)),
        ("rgb.png", lambda file, x: file.write_bytes(imagecodecs.png_encode(np.dstack([x] * 3)))),
        ("big-endian.tif", lambda file, x: tifffile.imwrite(file, x, byteorder=">")),
        ("lzw.tif", lambda file, x: tifffile.imwrite(file, x, compression="lzw")),
        ("inverted.tif", lambda file, x: tifffile.imwrite(file, ~x, photometric="miniswhite")),
        (
            "planar.tif",
            lambda file, x: tifffile.imwrite(
                file, np.stack([x] * 3), photometric="rgb", planarconfig="separate", metadata=None
            ),
        ),
    ],
)
def test_all_sixteen_bits_survive(tmp_path, name, write):
    write(tmp_path / name, marked(np.uint16))
    np.testing.assert_array_equal(octdl.read(tmp_path / name).pixels, marked(np.uint16)[None])


def frame_by_frame(file, frames):
    with tifffile.TiffWriter(file) as writer:
        for frame in frames:
            writer.write(frame)


def with_pillow(file, frames):
    first, *others = map(Image.fromarray, frames)
    first.save(file, save_all=True, append_images=others)


STACK_WRITERS = {
    "plain.tif": tifffile.imwrite,
    "imagej.tif": lambda file, frames: tifffile.imwrite(file, frames, imagej=True),
    "appended.tif": frame_by_frame,
    "pillow.tif": with_pillow,
    "animated.png": with_pillow,
}


@pytest.mark.filterwarnings("ignore:.*stored as RGB")
@pytest.mark.parametrize("count", [3, 4, 31])
@pytest.mark.parametrize("name", STACK_WRITERS)
def test_stacks_keep_their_frames_in_order(tmp_path, name, count):
    STACK_WRITERS[name](tmp_path / name, group_ids(count))
    np.testing.assert_array_equal(octdl.read(tmp_path / name).pixels, group_ids(count))


@pytest.mark.parametrize("name", STACK_WRITERS)
@pytest.mark.parametrize("share", [0, 0.3, 0.5, 0.7])
def test_a_truncated_stack_is_refused_by_name(tmp_path, name, share):
    file = tmp_path / name
    STACK_WRITERS[name](file, np.random.default_rng(0).integers(0, 255, (10, 64, 64), np.uint8))
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(octdl.InputError, match=re.escape(name)):
        octdl.read(file)


def test_a_folder_is_read_in_the_order_of_its_numbers(tmp_path):
    for index, frame in enumerate(group_ids(31)):
        Image.fromarray(frame).save(tmp_path / f"frame{index}.png")
    (tmp_path / "._frame0.png").write_text("left by macOS")
    np.testing.assert_array_equal(octdl.read(tmp_path).pixels, group_ids(31))


def test_a_hyperstack_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 2, 7, 11), np.uint8), imagej=True)
    with pytest.raises(octdl.InputError, match="axes ZCYX"):
        octdl.read(tmp_path / "a.tif")


def test_pixel_sizes(phantom):
    volume = octdl.read(phantom.parent / "scans" / "P001_normal.tif")
    assert (volume.axial_um, volume.lateral_um) == pytest.approx((6, 5))
