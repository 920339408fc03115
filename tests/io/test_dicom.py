"""The fields of DICOM files that change what their pixels mean."""

from functools import partial

import imagecodecs
import numpy as np
import pytest
import writers
from helpers import tissue
from PIL import Image
from pydicom import uid
from writers import SECRET, dataset, per_frame

import octdl
from octdl.data.labels.pattern import scan_files

STACK = np.stack([tissue((24, 32), 6, seed) for seed in range(3)])
FUNDUS = uid.OphthalmicPhotography8BitImageStorage
CAPTURE = uid.SecondaryCaptureImageStorage
LOSSLESS = partial(imagecodecs.jpeg8_encode, lossless=True, predictor=1)


@pytest.fixture
def read(tmp_path):
    def read(frames=STACK, settings=None, **tags):
        writers.dicom(tmp_path / "a.IMA", frames, **tags)
        return octdl.read(tmp_path / "a.IMA", **settings or {})

    return read


def write_folder(folder, tags_by_file):
    """Each file's pixels hold its place in the order of names."""
    for place, tags in enumerate(tags_by_file):
        writers.dicom(folder / f"IM{place}", np.full((1, 7, 11), place, np.uint8), **tags)


def order_in(folder):
    return octdl.read(folder).pixels[:, 0, 0].tolist()


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLossless, partial(LOSSLESS, predictor=4)),
        (uid.JPEGLosslessSV1, LOSSLESS),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, partial(imagecodecs.jpeg2k_encode, codecformat="j2k")),
        (uid.HTJ2KLossless, imagecodecs.htj2k_encode),
    ],
    ids=["jpeg", "jpeg sv1", "jpeg-ls", "jpeg 2000", "htj2k"],
)
def test_lossless_codecs(read, syntax, encode):
    for frames in (STACK, STACK * np.uint16(16)):
        np.testing.assert_array_equal(read(frames, codec=(syntax, encode)).pixels, frames)
    colours = np.stack([STACK, STACK // 2, STACK // 4], axis=-1)
    expected = read(colours, photometric="RGB").pixels
    found = read(colours, photometric="RGB", codec=(syntax, encode)).pixels
    np.testing.assert_array_equal(found, expected)
    for damaged in (lambda x: encode(x)[:400], lambda x: encode(x.T.copy())):
        with pytest.raises(octdl.InputError, match="damaged or cut short"):
            read(codec=(syntax, damaged))


def test_twelve_bits_with_and_without_a_sign(read):
    frames, bits = STACK * np.uint16(16), {"BitsStored": 12, "HighBit": 11}
    lossy = uid.JPEGExtended12Bit, partial(imagecodecs.jpeg8_encode, level=100, bitspersample=12)
    np.testing.assert_allclose(read(frames, codec=lossy, **bits).pixels, frames, atol=4)
    signed = frames.astype(np.int16) - 2048
    codec = uid.JPEGLosslessSV1, lambda x: LOSSLESS(x.view("u2") & 4095, bitspersample=12)
    np.testing.assert_array_equal(read(signed, codec=codec, **bits).pixels, signed)
    np.testing.assert_array_equal(read(frames | 0xF000, **bits).pixels, frames)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"RescaleSlope": 1, "RescaleIntercept": 0, "WindowCenter": 9, "WindowWidth": 5}, STACK),
        ({"photometric": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}, 255 - STACK),
        ({"PresentationLUTShape": "INVERSE"}, 255 - STACK),
        ({"RescaleSlope": -0.5, "RescaleIntercept": 3}, 3 - 0.5 * STACK),
        (
            per_frame("PixelValueTransformationSequence", RescaleSlope=[1, 2, 3]),
            STACK * np.arange(1, 4)[:, None, None],
        ),
        (
            {"PixelPaddingValue": 255, "PixelPaddingRangeLimit": 100},
            np.where(STACK >= 100, STACK.min(), STACK),
        ),
    ],
)
def test_scale_and_sign(read, tags, expected):
    volume = read(**tags)
    np.testing.assert_array_equal(volume.pixels, expected)
    assert volume.revision == (expected is not STACK and "photometric" not in tags)


def test_values_are_rescaled_before_they_are_inverted(read):
    volume = read(photometric="MONOCHROME1", RescaleSlope=2, RescaleIntercept=10)
    np.testing.assert_array_equal(volume.pixels, -(2.0 * STACK + 10))
    assert volume.revision == 1


def test_a_modality_table_and_floating_point_pixels(read, tmp_path):
    table = dataset(LUTDescriptor=[256, 0, 16], LUTData=(np.arange(256, dtype="<u2") * 3).tobytes())
    np.testing.assert_array_equal(read(ModalityLUTSequence=[table]).pixels, 3.0 * STACK)
    layout = {"Rows": 24, "Columns": 32, "SamplesPerPixel": 1, "BitsAllocated": 64}
    content = dataset(SOPClassUID=CAPTURE, SOPInstanceUID="1.2", **layout)
    content.PhotometricInterpretation = "MONOCHROME2"
    content.DoubleFloatPixelData = (STACK[0] / 2).tobytes()
    content.save_as(tmp_path / "b.dcm", implicit_vr=True, enforce_file_format=True)
    np.testing.assert_array_equal(octdl.read(tmp_path / "b.dcm").pixels, STACK[:1] / 2)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"sop": FUNDUS}, "class Ophthalmic Photography 8 Bit Image Storage, not an OCT B-scan"),
        ({"sop": CAPTURE, "Modality": "OP"}, "a fundus photograph"),
        ({"sop": uid.CTImageStorage}, "class CT Image Storage, not OCT"),
        ({"sop": uid.UltrasoundImageStorage, "Modality": "US"}, "ultrasound.*any_modality=true"),
        ({"sop": CAPTURE, "Modality": "DOE"}, "of another modality"),
        ({"sop": writers.CIRCULAR, "ImageType": ["DERIVED", "", "LONGITUDINAL"]}, "longitudinal"),
        ({"BitsStored": 6}, "lowest bits"),
        ({"PhotometricInterpretation": "YBR_PARTIAL_420"}, "colour space"),
        ({"NumberOfFrames": 2}, "more pixels than the 2 frames"),
        ({"codec": (uid.MPEG4HP41, bytes)}, "MPEG-4.*export them uncompressed"),
    ],
)
def test_what_is_no_bscan_or_cannot_be_obeyed_is_refused(read, tags, message):
    with pytest.raises(octdl.InputError, match=message):
        read(**tags)


def test_oct_under_another_class_is_read(read):
    ultrasound = uid.UltrasoundMultiFrameImageStorage
    for tags in ({"sop": CAPTURE}, {"sop": "1.2.3"}, {"sop": ultrasound, "Modality": "OCT"}):
        np.testing.assert_array_equal(read(**tags).pixels, STACK)
    assert read(STACK, {"any_modality": True}, sop=ultrasound, Modality="US").axial_um == 6


def test_text_in_place_of_a_number_is_not_quoted(read, tmp_path):
    read(RescaleSlope="12345678", InstanceNumber="12345678")
    damaged = (tmp_path / "a.IMA").read_bytes().replace(b"12345678", SECRET.encode())
    for name in ("a.IMA", "b.IMA"):
        (tmp_path / name).write_bytes(damaged)
    for path in (tmp_path / "a.IMA", tmp_path):
        with pytest.raises(octdl.InputError, match=r"no number|damaged") as error:
            octdl.read(path)
        assert SECRET not in str(error.value)


def test_a_files_frames_are_sorted_by_their_place_in_the_stack(read):
    places = per_frame("FrameContentSequence", InStackPositionNumber=[3, 1, 2])
    np.testing.assert_array_equal(read(**places).pixels, STACK[[1, 2, 0]])
    places = per_frame("FrameContentSequence", InStackPositionNumber=[1, 1, 2], StackID="aba")
    np.testing.assert_array_equal(read(**places).pixels, STACK[[0, 2, 1]])


def test_frames_of_different_pixel_sizes_are_refused(read, tmp_path):
    sizes = [[0.004, 0.010], [0.004, 0.0101], [0.004, 0.015]]
    tags = per_frame("PixelMeasuresSequence", PixelSpacing=sizes)
    with pytest.raises(octdl.InputError, match=r"differ in pixel size.*lateral_um"):
        read(SharedFunctionalGroupsSequence=[], **tags)
    assert read(STACK, {"lateral_um": 9}, SharedFunctionalGroupsSequence=[], **tags).axial_um == 4
    (folder := tmp_path / "folder").mkdir()
    write_folder(folder, [{"SharedFunctionalGroupsSequence": [], "PixelSpacing": x} for x in sizes])
    with pytest.raises(octdl.InputError, match="IM2 has lateral_um=15, but IM0 has lateral_um=10"):
        octdl.read(folder)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"SeamLineIndex": 2}, [2, 3, 4, 5, 6, 7, 0, 1]),
        ({"FirstALineLocation": 90}, [6, 7, 0, 1, 2, 3, 4, 5]),
        ({"CatheterDirectionOfRotation": "CC", "SeamLineIndex": 1}, [1, 0, 7, 6, 5, 4, 3, 2]),
        ({"PixelIntensityRelationship": "LIN"}, 10 * np.log10([1, 1, 2, 3, 4, 5, 6, 7])),
    ],
)
def test_polar_frames_run_clockwise_from_twelve_in_decibels(read, tags, expected):
    lines = np.zeros((1, 8, 5), np.uint8) + np.arange(8, dtype=np.uint8)[:, None]
    volume = read(lines, sop=writers.POLAR, **tags)
    np.testing.assert_allclose(volume.pixels[0, 0], expected, rtol=1e-6)
    assert volume.revision


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ([{"InstanceNumber": n} for n in (10, 2, 9)], [1, 2, 0]),
        ([{"InstanceNumber": n, "SeriesInstanceUID": f"1.{n}"} for n in (3, 1, 2)], [1, 2, 0]),
        ([{"InstanceNumber": 1, "ImagePositionPatient": [0, n, 0]} for n in (3, 1, 2)], [1, 2, 0]),
        (
            [
                {"ImagePositionPatient": [0, 0, n], "ImageOrientationPatient": [0, 1, 0, 1, 0, 0]}
                for n in (3, 1, 2)
            ],
            [0, 2, 1],
        ),
        ([per_frame("FrameContentSequence", InStackPositionNumber=[n]) for n in (2, 1)], [1, 0]),
        ([{"ConcatenationFrameOffsetNumber": n, "InstanceNumber": 1} for n in (1, 0)], [1, 0]),
        (
            [
                {"InstanceNumber": n, "SeriesInstanceUID": f"1.{series}", "SeriesNumber": series}
                for n in (2, 1)
                for series in (8, 7)
            ],
            [3, 1, 2, 0],
        ),
        ([{"InstanceNumber": 2}, {}, {"InstanceNumber": 1}], [0, 1, 2]),
        ([{"InstanceNumber": n} for n in (1, 2, 3)], [0, 1, 2]),
    ],
)
def test_a_folder_is_ordered_by_its_headers(tmp_path, tags, expected):
    write_folder(tmp_path, tags)
    assert order_in(tmp_path) == expected
    assert octdl.read(tmp_path).revision == (expected != sorted(expected))


def test_what_an_export_holds_beside_its_bscans_is_passed_over(tmp_path):
    write_folder(tmp_path, [{"sop": FUNDUS}, {}, {"sop": CAPTURE}, {}])
    Image.new("L", (11, 7)).save(tmp_path / "fundus.png")
    assert order_in(tmp_path) == [1, 3]
    assert list(scan_files(tmp_path)) == ["IM1", "IM2", "IM3", "fundus.png"]
    for length in (140, 400):
        (tmp_path / "IM3").write_bytes((tmp_path / "IM1").read_bytes()[:length])
        with pytest.raises(octdl.InputError, match="IM3 cannot be read"):
            octdl.read(tmp_path)


def test_a_folder_without_oct_is_refused_with_the_cause(tmp_path):
    write_folder(tmp_path, [{"sop": FUNDUS}, {"sop": uid.CTImageStorage, "Modality": "CT"}])
    with pytest.raises(octdl.InputError, match="IM1 cannot be read: it is a CT image"):
        octdl.read(tmp_path)


@pytest.mark.parametrize("remains", [b"", bytes(500), b"x" * 60])
def test_what_a_failed_copy_has_left_is_not_passed_over(tmp_path, remains):
    write_folder(tmp_path, [{}, {}, {}])
    (tmp_path / "LOCKFILE").touch()
    assert order_in(tmp_path) == [0, 1, 2]
    (tmp_path / "IM1").write_bytes(remains)
    assert list(scan_files(tmp_path)) == ["IM0", "IM1", "IM2"]
    with pytest.raises(octdl.InputError, match="IM1 cannot be read"):
        octdl.read(tmp_path)


def test_a_copy_counts_once_but_a_shared_uid_is_no_copy(tmp_path):
    write_folder(tmp_path, [{"SOPInstanceUID": "1.2"}] * 2)
    assert (order_in(tmp_path), octdl.read(tmp_path).revision) == ([0, 1], 0)
    (tmp_path / "IM0 - Copy").write_bytes((tmp_path / "IM0").read_bytes())
    assert (order_in(tmp_path), octdl.read(tmp_path).revision) == ([0, 1], 1)


def test_pictures_do_not_mix_with_secondary_captures(tmp_path):
    write_folder(tmp_path, [{"sop": CAPTURE}] * 2)
    Image.new("L", (11, 7)).save(tmp_path / "fundus.jpg")
    assert (order_in(tmp_path), octdl.read(tmp_path).revision) == ([0, 1], 1)
    Image.new("L", (11, 7)).save(tmp_path / "other.jpg")
    with pytest.raises(octdl.InputError, match=r"both IM0 and fundus\.jpg"):
        octdl.read(tmp_path)
