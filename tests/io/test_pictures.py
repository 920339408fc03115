"""The fields of PNG, JPEG and TIFF files that change what their pixels mean."""

import numpy as np
import pytest
import tifffile
from helpers import tissue
from matplotlib import colormaps
from PIL import Image, ImageOps, PngImagePlugin

import octdl
from octdl.io.readers import read_parts
from octdl.io.settings import ReaderSettings

FRAME = tissue((48, 64), 12)
STACK = np.stack([tissue((48, 64), 12, seed) for seed in range(4)])
LUMA = np.array([0.299, 0.587, 0.114])


@pytest.fixture
def tiff(tmp_path):
    """Writes a TIFF with tifffile's keywords, and reads it with octdl's `settings`."""

    def tiff(pixels, settings=None, **options):
        tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
        return octdl.read(tmp_path / "a.tif", **settings or {})

    return tiff


def coloured(name, frame=FRAME):
    return colormaps[name](frame, bytes=True)[..., :3]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_every_orientation_is_shown_as_pillow_shows_it(tmp_path, suffix):
    for code in range(1, 9):
        (image := Image.fromarray(FRAME)).getexif()[274] = code
        image.save(file := tmp_path / f"a.{suffix}", exif=image.getexif(), quality=100)
        volume = octdl.read(file)
        np.testing.assert_allclose(volume.pixels[0], ImageOps.exif_transpose(image), atol=2)
        assert volume.revision == (code > 1)


def test_a_pngs_orientation_may_follow_its_pixels_or_lie_in_xmp(tmp_path):
    (exif := Image.Exif())[274] = 3
    Image.fromarray(FRAME).save(tmp_path / "late.png", exif=exif)
    content = (tmp_path / "late.png").read_bytes()
    start, stop = content.index(b"eXIf") - 4, content.index(b"IDAT") - 4
    moved = content[:start] + content[stop:-12] + content[start:stop] + content[-12:]
    (tmp_path / "late.png").write_bytes(moved)
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="3"/>')
    Image.fromarray(FRAME).save(tmp_path / "xmp.png", pnginfo=text)
    np.testing.assert_array_equal(octdl.read(tmp_path).pixels, [FRAME[::-1, ::-1]] * 2)


def test_an_animations_poster_is_no_frame(tmp_path):
    poster, *frames = map(Image.fromarray, STACK)
    poster.save(tmp_path / "a.png", save_all=True, append_images=frames, default_image=True)
    np.testing.assert_array_equal(octdl.read(tmp_path / "a.png").pixels, STACK[1:])


def test_turning_a_stack_swaps_its_pixel_sizes_in_every_part(tiff, tmp_path):
    about = {"metadata": {"axes": "ZYX", "unit": "um"}, "resolution": (1 / 6, 1 / 5)}
    volume = tiff(STACK.swapaxes(1, 2), imagej=True, extratags=[(274, "H", 1, 5)], **about)
    assert (volume.axial_um, volume.lateral_um) == pytest.approx((6, 5))
    parts = [x.pixels[0] for x in read_parts(tmp_path / "a.tif", ReaderSettings(), 1)]
    np.testing.assert_array_equal(parts, STACK)


@pytest.mark.parametrize(
    ("pages", "options"),
    [
        (STACK[::-1], [{"extratags": [(297, "H", 2, (n, 4))]} for n in (3, 2, 1, 0)]),
        (STACK, [{"compression": x} for x in ("zlib", None, "zlib", None)]),
        ([*STACK[:3], STACK[3, ::-1]], [{"extratags": [(274, "H", 1, n)]} for n in (1, 1, 1, 4)]),
    ],
    ids=["page number", "compression", "orientation"],
)
def test_each_page_has_its_own_tags(tmp_path, pages, options):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for page, own in zip(pages, options, strict=True):
            writer.write(page, metadata=None, **own)
    volume = octdl.read(tmp_path / "a.tif")
    np.testing.assert_array_equal(volume.pixels, STACK)
    assert volume.revision


@pytest.mark.filterwarnings("ignore:.*stored as RGB")
@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}], ids=str)
def test_the_pixels_tell_tifffiles_colour_planes_from_its_short_stacks(tiff, options):
    tinted = (FRAME[..., None] * [250, 180, 90] + STACK[:3].transpose(1, 2, 0)).astype(np.uint16)
    for colours in (coloured("gray"), coloured("copper"), coloured("jet"), tinted):
        volume = tiff(colours.transpose(2, 0, 1), **options)
        np.testing.assert_allclose(volume.pixels, [colours @ LUMA], atol=0.51)
        assert volume.revision
    sparse = np.random.default_rng(0).random((3, 48, 64), np.float32) * (np.arange(64) < 8)
    for stack in (STACK[:2], STACK[:3], STACK, STACK[:3] / np.float32(3), sparse):
        volume = tiff(stack, **options)
        np.testing.assert_array_equal(volume.pixels, stack)
        assert not volume.revision
    assert len(tiff(STACK[[0, 0, 0]], {"axes": "frame,depth,width"}, **options).pixels) == 3


def test_channels_that_another_program_declares_are_colours(tiff):
    expected = STACK[:3].transpose(1, 2, 0) @ LUMA
    for options in (
        {"imagej": True, "software": False},
        {"photometric": "rgb", "planarconfig": "separate", "metadata": {"axes": "SYX"}},
    ):
        np.testing.assert_allclose(tiff(STACK[:3], **options).pixels, [expected], atol=0.51)
    planes = np.moveaxis(coloured("turbo", STACK), -1, 1)
    volume = tiff(planes, {"colormap": "turbo"}, imagej=True, software=False)
    np.testing.assert_array_equal(volume.pixels, STACK)
    with pytest.raises(octdl.InputError, match=r"2 channels.*data\.reader\.axes"):
        tiff(STACK[:2], imagej=True, software=False)


def test_colour_spaces(tiff):
    for pixels in (FRAME.astype(np.float32), FRAME.astype(np.int16)):
        np.testing.assert_allclose(tiff(-pixels, photometric="miniswhite").pixels[0], FRAME, atol=1)
    np.testing.assert_array_equal(
        tiff(STACK[:3].transpose(1, 2, 0), photometric="ycbcr").pixels, STACK[:1]
    )
    as_jpeg = tiff(coloured("copper"), photometric="rgb", compression="jpeg")
    assert np.abs(as_jpeg.pixels - coloured("copper") @ LUMA).mean() < 3
    assert not as_jpeg.revision
    with pytest.raises(octdl.InputError, match="colour space is SEPARATED"):
        tiff(STACK.transpose(1, 2, 0), photometric="separated")


def test_a_tiff_without_a_colour_space_is_not_inverted(tiff, tmp_path):
    tiff(FRAME, byteorder="<")
    content = (file := tmp_path / "a.tif").read_bytes()
    file.write_bytes(content.replace(b"\x06\x01\x03\x00", b"\x07\x01\x03\x00", 1))  # tag 262
    np.testing.assert_array_equal(octdl.read(file).pixels[0], FRAME)


def test_a_palettes_indices_are_intensities_only_if_it_is_a_ramp(tiff):
    ramp = coloured("copper", np.arange(256)).T.astype(np.uint16) * 257
    np.testing.assert_array_equal(tiff(FRAME, colormap=ramp).pixels[0], FRAME)
    for order in (np.arange(256)[::-1], np.random.default_rng(0).permutation(256)):
        volume = tiff(np.argsort(order).astype(np.uint8)[FRAME], colormap=ramp[:, order])
        np.testing.assert_allclose(volume.pixels[0], coloured("copper") @ LUMA, atol=0.51)


@pytest.mark.parametrize(
    ("description", "resolution", "unit", "expected", "revision"),
    [
        ("unit=um", (1 / 5, 1 / 6), 1, (6, 5), 0),
        ("unit=um", (1e4 / 5, 1e4 / 6), 3, (6, 5), 1),
        ("unit=um", (1 / 5, 1 / 6), 3, (6, 5), 0),
        ("unit=mm\nyunit=\\u00B5m", (1e3 / 5, 1 / 6), 1, (6, 5), 1),
        ("unit=cm", (1e4 / 5, 1e4 / 6), 3, (6, 5), 1),
        ("unit=cm", (118, 118), 3, (None, None), 0),
        (None, (1e4 / 5, 1e4 / 6), 3, (6, 5), 1),
        (None, (118, 118), 3, (None, None), 0),  # 300 dots per inch
        (None, (300, 300), 2, (None, None), 0),
    ],
)
def test_pixel_sizes_in_every_unit(tiff, description, resolution, unit, expected, revision):
    about = {"description": description and f"ImageJ=1.53\n{description}\n", "metadata": None}
    volume = tiff(FRAME, resolution=resolution, resolutionunit=unit, **about)
    assert (volume.axial_um, volume.lateral_um) == pytest.approx(expected)
    assert volume.revision == revision


def test_imagejs_calibration_is_applied_or_refused(tiff):
    def calibrated(pixels, **function):
        return tiff(pixels, imagej=True, metadata={"cf": 0, "vunit": "dB"} | function).pixels[0]

    np.testing.assert_allclose(calibrated(FRAME, c0=10, c1=-0.5), 10 - 0.5 * FRAME)
    assert calibrated(FRAME, c0=10, c1=-0.5, zeroclip=True).min() == 0
    signed = calibrated(FRAME + np.uint16(32700), c0=-32768, c1=1)
    np.testing.assert_array_equal(signed, FRAME - np.int16(68), strict=True)
    with pytest.raises(octdl.InputError, match="by a curve"):
        calibrated(FRAME, cf=4, c0=1, c1=2)


def test_an_ome_stack_that_lacks_planes_is_refused(tiff, tmp_path):
    tiff(STACK, ome=True, metadata={"axes": "ZYX"})
    text = tifffile.tiffcomment(tmp_path / "a.tif")
    tifffile.tiffcomment(tmp_path / "a.tif", text.replace('SizeZ="4"', 'SizeZ="6"'))
    with pytest.raises(octdl.InputError, match="other files"):
        octdl.read(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("unit", "um"), [("micrometer", 1), ("Microns", 1), ("millimetres", 1e3), ("meter", 1e6)]
)
def test_imagejs_units_may_be_spelt_out(tiff, unit, um):
    volume = tiff(FRAME, imagej=True, resolution=(um / 5, um / 6), metadata={"unit": unit})
    assert (volume.axial_um, volume.lateral_um, volume.revision) == pytest.approx((6, 5, 1))


@pytest.mark.parametrize("count", [2, 4, 5])
@pytest.mark.parametrize("software", [None, False])
def test_a_hyperstacks_channels_are_named_as_the_cause(tiff, count, software):
    noise = np.random.default_rng(0).integers(0, 255, (2, count, 7, 11), np.uint8)
    with pytest.raises(octdl.InputError, match=f"{count} channels in each frame"):
        tiff(noise, imagej=True, software=software)
