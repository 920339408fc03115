import re
import struct
import subprocess
import sys
import zlib
from contextlib import suppress

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
import writers
from helpers import tissue
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import colormaps
from PIL import Image
from writers import WRITERS

import octdl
from octdl.imaging.polar import unwrap

FILES = [name for name in WRITERS if not name.endswith("s")]


def written(folder, name, frames):
    settings = WRITERS[name](folder / name, frames) or {}
    return folder / name, {key: str(value).strip("[]") for key, value in settings.items()}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("count", [1, 3, 31])
def test_every_format_keeps_frames_corners_and_pixel_sizes(tmp_path, name, count):
    frames = np.arange(count, dtype=np.uint8)[:, None, None] + np.zeros((7, 11), np.uint8)
    frames[:, 0, -1] = 250
    file, settings = written(tmp_path, name, frames)
    volume = octdl.read(file, **settings)
    np.testing.assert_array_equal(volume.pixels, frames)
    if name in ("a.ome.tif", "a.npz", "a.dcm", "a.oct"):
        assert (volume.axial_um, volume.lateral_um) == pytest.approx((6, 5))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("share", [0, 0.4, 0.8])
def test_a_truncated_file_is_refused_by_name(tmp_path, name, share):
    file, settings = written(tmp_path, name, np.stack([tissue(seed=i) for i in range(3)]))
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(octdl.InputError, match=re.escape(name)):
        octdl.read(file, **settings)


def test_a_doubt_gets_a_message_and_an_answer_settles_it(tmp_path):
    frames = np.stack([tissue((96, 64), seed=i) for i in range(40)])
    frames[:, 60:] //= 8
    np.save(tmp_path / "turned.npy", frames.transpose(0, 2, 1))
    np.save(tmp_path / "matlab.npy", frames.transpose(1, 2, 0))
    scipy.io.savemat(tmp_path / "a.mat", {"scan": frames})
    np.savez(tmp_path / "two.npz", scan=frames, mask=frames > 9)
    frames.tofile(tmp_path / "a.bin")
    for name, message, answer in [
        ("turned.npy", "along width", {"axes": ["frame", "width", "depth"]}),
        ("matlab.npy", "along frame", {"axes": "depth,width,frame"}),
        ("a.mat", "which axis", {"axes": "frame,depth,width"}),
        ("two.npz", r"variable: scan \[40, 96, 64\], mask", {"variable": "scan"}),
        ("a.bin", "no header", {"shape": [-1, 96, 64], "dtype": "uint8"}),
    ]:
        with pytest.raises(octdl.InputError, match=message):
            octdl.read(tmp_path / name)
        np.testing.assert_array_equal(octdl.read(tmp_path / name, **answer).pixels, frames)
    with pytest.raises(octdl.InputError, match="Did you mean axes"):
        octdl.read(tmp_path / "a.mat", axis="depth")


def test_hdf5_does_not_reach_into_other_files(tmp_path):
    (tmp_path / "private").write_bytes(bytes(77))
    with h5py.File(tmp_path / "a.h5", "w") as content:
        content.create_dataset("x", (7, 11), "u1", external=[(tmp_path / "private", 0, 77)])
    with pytest.raises(octdl.InputError, match="other files"):
        octdl.read(tmp_path / "a.h5")


def test_false_colour_unwraps_to_its_intensities(tmp_path):
    radius = np.hypot(*np.mgrid[-40:41, -40:41]).clip(max=42)
    frame = (6 * radius).astype(np.uint8)
    Image.fromarray(colormaps["turbo"](frame, bytes=True)).save(tmp_path / "a.png")
    pixels = octdl.read(tmp_path / "a.png", circular=True, colormap="turbo").pixels
    np.testing.assert_allclose(
        pixels[0, 1:], 6 * np.arange(1, 41)[:, None] + 0 * pixels[0, 1:], atol=2
    )


def test_intravascular_dicom_in_both_forms(tmp_path):
    frames = np.stack([tissue((41, 41), 9, seed) for seed in range(2)])
    writers.dicom(tmp_path / "round.dcm", frames, writers.CIRCULAR, BurnedInAnnotation="YES")
    volume = octdl.read(tmp_path / "round.dcm")
    np.testing.assert_array_equal(volume.pixels, unwrap(frames, None, None))
    assert (volume.axial_um, volume.lateral_um, volume.has_burnt_in_text) == (6, None, True)

    own = [writers.dataset(NumberOfPaddedALines=3, OCTZOffsetCorrection=n) for n in (2, -1)]
    groups = [writers.dataset(IntravascularOCTFrameContentSequence=[x]) for x in own]
    flags = {"OCTZOffsetApplied": "NO", "RefractiveIndexApplied": "NO"}
    sizes = {"ALinePixelSpacing": 0.006, "EffectiveRefractiveIndex": 1.5}
    lines = np.pad(frames.transpose(0, 2, 1), ((0, 0), (0, 3), (0, 0)))
    writers.dicom(
        tmp_path / "polar.dcm",
        lines,
        writers.POLAR,
        PerFrameFunctionalGroupsSequence=groups,
        **flags,
        **sizes,
    )
    volume = octdl.read(tmp_path / "polar.dcm")
    np.testing.assert_array_equal(volume.pixels[0], np.pad(frames[0, :-2], ((2, 0), (0, 0))))
    np.testing.assert_array_equal(volume.pixels[1], np.pad(frames[1, 1:], ((0, 1), (0, 0))))
    assert volume.axial_um == pytest.approx(4)


@pytest.mark.parametrize("layout", ["own lines", "first member", "spectrum file"])
def test_raw_thorlabs_data_show_a_level_mirror_at_its_depth(tmp_path, layout):
    chirp = 255 * np.linspace(0, 1, 256) ** 1.15
    background = 900 + 600 * np.hanning(256)
    members = {"Chirp": (chirp.astype("<f4"), {}), "OffsetErrors": (np.full(256, 9, "<f4"), {})}
    reference = np.tile(background, (4 * (layout != "spectrum file"), 1))
    if layout == "spectrum file":
        members["ApodizationSpectrum"] = (2 * background).astype("<f4"), {}
    for number in range(12):
        scan = np.tile(background + 200 * np.cos(2 * np.pi * (30 + number) * chirp / 256), (6, 1))
        if layout == "first member":
            scan, reference = (scan, reference[:0]) if number else (scan[:0], reference)
        about = {"SizeZ": 256, "SizeX": len(reference) + len(scan), "BytesPerPixel": 2}
        about |= {"ApoRegionStart0": 0, "ApoRegionEnd0": len(reference)}
        about |= {"ScanRegionStart0": len(reference), "ScanRegionEnd0": about["SizeX"]}
        members[f"Spectral{number}"] = np.vstack([reference, scan]).astype("<u2"), about
    header = (
        "<Instrument><BinaryToElectronCountScaling>2</BinaryToElectronCountScaling></Instrument>"
        "<Acquisition><RefractiveIndex>1.4</RefractiveIndex></Acquisition>"
        "<Image><PixelSpacing><SpacingZ>0.0035</SpacingZ></PixelSpacing></Image>"
    )
    writers.thorlabs_archive(tmp_path / "a.oct", dict(sorted(members.items())), header)
    volume = octdl.read(tmp_path / "a.oct")
    assert volume.pixels[:, :, 0].argmax(axis=1).tolist() == [
        *range(30 + (layout == "first member"), 42)
    ]
    assert (volume.ascans.shape[1:], volume.axial_um, volume.refractive_index) == (
        (128, 6),
        3.5,
        1.4,
    )


@given(st.tuples(*[st.integers(1, 9)] * 3), st.sampled_from("/\\"), st.integers(0, 10**6))
def test_a_thorlabs_file_reads_back_or_if_damaged_is_refused(tmp_path_factory, shape, slash, seed):
    file, rng = tmp_path_factory.mktemp("oct") / "a.oct", np.random.default_rng(seed)
    writers.thorlabs(file, frames := rng.normal(size=shape).astype(np.float32), slash)
    np.testing.assert_array_equal(octdl.read(file).pixels, frames)
    damaged = bytearray(file.read_bytes())
    damaged[rng.integers(len(damaged))] ^= 255
    file.write_bytes(damaged)
    with suppress(octdl.InputError):
        np.testing.assert_array_equal(octdl.read(file).pixels, frames)


@given(
    st.sampled_from(["SizeX", "SizeY", "SizeZ"]),
    st.sampled_from([0, -3, 10**12, 4, "", "nan", writers.SECRET]),
)
def test_a_thorlabs_header_that_misstates_a_size_is_refused(tmp_path_factory, key, value):
    file, sizes = tmp_path_factory.mktemp("oct") / "a.oct", {"SizeX": 3, "SizeY": 3, "SizeZ": 3}
    writers.thorlabs_archive(file, {"Intensity": (np.ones(27, "<f4"), sizes | {key: value})})
    with pytest.raises(octdl.InputError, match=r"a\.oct") as error:
        octdl.read(file)
    assert writers.SECRET not in str(error.value)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_huge_and_pickled_files_are_refused_within_2_gb(tmp_path):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 9000, 9000, 8, 0, 0, 0, 0))
    (tmp_path / "wide.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    with h5py.File(tmp_path / "big.h5", "w") as content:
        content.create_dataset("x", (9000, 1024, 1024), "f4", chunks=True)
    with h5py.File(tmp_path / "many.h5", "w") as content:
        content.create_dataset("x", (10**6, 8, 8), "u1", chunks=True)
    with (tmp_path / "short.npy").open("wb") as file:
        about = {"descr": "<f4", "fortran_order": False, "shape": (1000, 1024, 1024)}
        np.lib.format.write_array_header_1_0(file, about)
    tiles = (zlib.compress(bytes(1024**2)) for _ in range(100))
    tifffile.imwrite(
        tmp_path / "wide.tif",
        tiles,
        shape=(10240, 10240),
        dtype="u1",
        tile=(1024, 1024),
        compression="zlib",
    )
    sizes = {"SizeX": 2000, "SizeY": 2000, "SizeZ": 2000}
    writers.thorlabs_archive(tmp_path / "big.oct", {"Intensity": (np.ones(1), sizes)})
    np.save(tmp_path / "pickled.npy", np.array([[{}, {}]] * 2))
    np.savez(tmp_path / "pickled.npz", x=np.array([[{}, {}]] * 2))
    names = sorted(file.name for file in tmp_path.iterdir())
    (tmp_path / "labels.csv").write_text(
        "path,label,patient\n" + "".join(f"{x},a,p\n" for x in names)
    )
    program = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31));"
        "from octdl.cli import main; sys.exit(main(['inspect', '.', '--out', 'out']))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 2, done.stderr
    for name in names:
        why = {"short": "cut short", "pickled": "pickled"}.get(
            name.partition(".")[0], "the limit is"
        )
        assert re.search(f"{name} cannot be read: .*{why}", done.stderr), done.stderr
