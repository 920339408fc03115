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


def test_arrays_inside_matlabs_structs_and_cells(tmp_path):
    def read(content, **settings):
        scipy.io.savemat(tmp_path / "a.mat", content, do_compression=True)
        return octdl.read(tmp_path / "a.mat", **settings)

    preview, cell = FRAME[::2, ::2], np.array([["text", None]])
    cell[0, 1] = FRAME
    for content, name in (({"s": {"img": FRAME}}, "s/img"), ({"c": cell}, "c/2")):
        np.testing.assert_array_equal(read(content).pixels[0], FRAME)
        with pytest.raises(octdl.InputError, match=rf"variable: {name} \[48, 64\], preview"):
            read(content | {"preview": preview})
    assert read({"s": {"img": FRAME * 1j}, "x": preview}, variable="s.img").ascans is not None
    volume = read({"img": FRAME, "meta": {"turn": np.eye(3), "mask": FRAME > 9}})
    assert (volume.pixels.shape, volume.revision) == ((1, 48, 64), 0)
    with pytest.raises(octdl.InputError, match=r"no numeric array of that name\. Did you mean img"):
        read({"img": FRAME}, variable="im")
    with h5py.File(tmp_path / "v73.mat", "w") as content:
        content["preview"], content["#refs#/a"] = preview.T, FRAME.T
        cell = content.create_dataset("c", (2, 1), h5py.ref_dtype)
        cell[:, 0] = [content["#refs#/a"].ref, cell.ref]
    with pytest.raises(octdl.InputError, match=r"variable: c/1 \[48, 64\].*preview"):
        octdl.read(tmp_path / "v73.mat")
    np.testing.assert_array_equal(octdl.read(tmp_path / "v73.mat", variable="c/1").pixels[0], FRAME)


@pytest.mark.parametrize(
    ("arrays", "axial_um", "revision"),
    [
        ({"axial_um": 6}, 6, 0),
        ({"axial_um": 6, "s/axial_um": 4}, 4, 1),
        ({"meta/axial_um": 4}, 4, 1),
        ({"fundus/axial_um": 9, "fundus/img": FRAME}, None, 0),
    ],
)
def test_a_pixel_size_is_found_near_its_scan(tmp_path, arrays, axial_um, revision):
    with h5py.File(tmp_path / "a.h5", "w") as content:
        content.update(arrays | {"s/img": FRAME})
    volume = octdl.read(tmp_path / "a.h5", variable="s/img")
    assert (volume.axial_um, volume.revision) == (axial_um, revision)


@pytest.mark.parametrize("name", ["scan", "fringes"])
def test_a_pixel_size_in_another_unit_is_refused(tmp_path, name):
    np.savez(file := tmp_path / "a.npz", **{name: FRAME}, axial_um=0.006, lateral_um=5)
    with pytest.raises(octdl.InputError, match=r"axial_um is 0\.006.*data\.reader\.axial_um"):
        octdl.read(file)
    volume = octdl.read(file, axial_um=6)
    assert (volume.axial_um, volume.lateral_um, volume.revision) == (6, 5, 1)


@pytest.mark.parametrize(
    ("name", "fill", "value"),
    [("_FillValue", 999, 10), ("missing_value", -999, 10), ("_FillValue", 0, 0)],
)
def test_missing_pixels_become_dark(tmp_path, name, fill, value):
    frame = FRAME.clip(10).astype(np.int16)
    frame[0], frame[1] = fill, 10
    with h5py.File(tmp_path / "a.h5", "w") as content:
        content.create_dataset("scan", data=frame).attrs[name] = fill
    volume, frame[0] = octdl.read(tmp_path / "a.h5"), value
    np.testing.assert_array_equal(volume.pixels[0], frame)
    assert volume.revision == (fill != value)


@pytest.mark.parametrize(("mode", "axis"), [("INTERLACE_PIXEL", 2), ("INTERLACE_PLANE", 0)])
def test_a_true_colour_image_is_one_frame(tmp_path, mode, axis):
    with h5py.File(tmp_path / "a.h5", "w") as content:
        image = content.create_dataset("scan", data=np.stack([FRAME] * 3, axis))
        image.attrs.update(IMAGE_SUBCLASS="IMAGE_TRUECOLOR", INTERLACE_MODE=mode)
    np.testing.assert_array_equal(octdl.read(tmp_path / "a.h5").pixels, [FRAME])
    np.save(tmp_path / "a.npy", np.dstack([FRAME] * 3))
    with pytest.raises(octdl.InputError, match=r"colour picture\. Save that as grey"):
        octdl.read(tmp_path / "a.npy")
