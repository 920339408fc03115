"""What NumPy, MATLAB, HDF5 and Thorlabs files hold beside a plain array."""

import h5py
import numpy as np
import pytest
import scipy.io
import writers
from helpers import tissue

import octdl

FRAME = tissue((48, 64), 12)


def test_numpys_byte_order_and_fortran_order(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(FRAME.astype(">u2")))
    np.testing.assert_array_equal(octdl.read(tmp_path / "a.npy").pixels[0], FRAME)


def test_matlabs_objects_and_text_are_passed_over(tmp_path):
    def element(kind, data):
        return np.array([kind, len(data)], "<u4").tobytes() + data + bytes(-len(data) % 8)

    def matrix(kind, shape, name, data):
        flags, sides = np.array([kind, 0], "<u4"), np.array(shape, "<i4")
        head = element(6, flags.tobytes()) + element(5, sides.tobytes()) + element(1, name)
        return element(14, head + data)

    names = b"".join(element(1, name) for name in (b"acquired", b"MCOS", b"datetime"))
    handle = matrix(13, (6, 1), b"", element(6, bytes(24)))
    date = element(14, element(6, np.array([17, 0], "<u4").tobytes()) + names + handle)
    workspace = matrix(9, (8, 8), b"", element(2, bytes(64)))
    scipy.io.savemat(file := tmp_path / "v5.mat", {"scan": FRAME, "axial_um": 3.5})
    content = file.read_bytes()
    file.write_bytes(content[:128] + date + content[128:] + workspace)
    scipy.io.savemat(tmp_path / "v4.mat", {"scan": FRAME / 1, "axial_um": 3.5}, format="4")
    with h5py.File(tmp_path / "v73.mat", "w") as content:
        content["scan"], content["axial_um"] = FRAME.T, [[3.5]]
        for kind in ("char", "datetime"):
            content[kind] = np.ones((5, 6), np.uint16)
            content[kind].attrs["MATLAB_class"] = np.bytes_(kind)
    for file in tmp_path.iterdir():
        volume = octdl.read(file)
        np.testing.assert_array_equal(volume.pixels[0], FRAME)
        assert (volume.axial_um, volume.revision) == (3.5, 0)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"scale_factor": 0.5, "add_offset": [-3]}, 0.5 * FRAME - 3),
        ({"IMAGE_WHITE_IS_ZERO": 1}, 255 - FRAME),
        ({"DISPLAY_ORIGIN": np.bytes_("LL")}, FRAME[::-1]),
        ({"DIMENSION_LABELS": ["width", "depth"]}, FRAME.T),
    ],
    ids=lambda x: next(iter(x)) if isinstance(x, dict) else "",
)
def test_hdf5s_attributes(tmp_path, attributes, expected):
    with h5py.File(tmp_path / "a.h5", "w") as content:
        content.create_dataset("scan", data=FRAME).attrs.update(attributes)
        content.create_dataset("palette", (256, 3), "u1").attrs["CLASS"] = "PALETTE"
    volume = octdl.read(tmp_path / "a.h5")
    np.testing.assert_array_equal(volume.pixels[0], expected)
    assert volume.revision


def test_processed_thorlabs_cameras_add_their_powers(tmp_path):
    about = {"SizeZ": 48, "SizeX": 64, "SizeY": 2, "RangeZ": 48 * 0.006, "RangeX": 64 * 0.005}
    amplitude = np.stack([FRAME.T, FRAME.T[::-1]]) + 100.0
    members = {"Complex": ((0.6j * amplitude).astype("<c8"), about)}
    writers.thorlabs_archive(tmp_path / "one.oct", members)
    members["Complex_Cam1"] = (0.8 * amplitude).astype("<c8"), about
    writers.thorlabs_archive(tmp_path / "two.oct", members)
    one, two = (octdl.read(tmp_path / name) for name in ("one.oct", "two.oct"))
    np.testing.assert_allclose(one.ascans, 0.6j * amplitude.swapaxes(1, 2), rtol=1e-6)
    np.testing.assert_allclose(two.pixels, 20 * np.log10(amplitude.swapaxes(1, 2)), rtol=1e-5)
    assert (two.axial_um, two.lateral_um, two.ascans) == pytest.approx((6, 5, None))


def test_raw_thorlabs_cameras_each_have_their_own_calibration(tmp_path):
    members, about = {}, {"SizeZ": 256, "SizeX": 6, "BytesPerPixel": 2}
    for camera, depth, power, level in (("", 30, 1.15, 900), ("_Cam1", 70, 0.9, 2000)):
        chirp, background = 255 * np.linspace(0, 1, 256) ** power, level * (1 + np.hanning(256))
        spectra = np.tile(background + 200 * np.cos(2 * np.pi * depth * chirp / 256), (6, 1))
        members[f"Chirp{camera}"] = chirp.astype("<f4"), {}
        members[f"ApodizationSpectrum{camera}"] = background.astype("<f4"), {}
        members[f"Spectral0{camera}"] = spectra.astype("<u2"), about
    writers.thorlabs_archive(file := tmp_path / "a.oct", members)
    volume = octdl.read(file)
    assert set(volume.pixels[0, :, 0].argsort()[-2:]) == {30, 70}
    assert volume.revision
    for extra, message in (
        ({"Spectral1": members["Spectral0"]}, "two cameras have data of different sizes"),
        ({"Spectral0": (spectra, about | {"ScanRegionStart1": 3})}, "several scan regions"),
    ):
        writers.thorlabs_archive(file, members | extra)
        with pytest.raises(octdl.InputError, match=message):
            octdl.read(file)
