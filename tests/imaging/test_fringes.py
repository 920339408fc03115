import numpy as np
import pytest
from scipy.signal import peak_widths

import octdl
from octdl.imaging.phantom_fringes import system

TRUE, SOURCE = system(1024)


def mirror(row):
    """A negative row is on the other side of zero delay."""
    dispersion = np.interp(TRUE.chirp, np.arange(1024), TRUE.phase)
    return SOURCE * (1 + 0.3 * np.cos(dispersion - 2 * np.pi * row * TRUE.chirp / 1024))


def peak(spectrum, calibration):
    magnitude = np.abs(octdl.reconstruct(spectrum[None], calibration, SOURCE))[:, 0]
    return magnitude.argmax(), peak_widths(magnitude, [magnitude.argmax()])[0][0]


@pytest.mark.parametrize("reverse", [False, True], ids=["rising k", "falling k"])
def test_given_arrays_focus_a_mirror_at_its_row(reverse):
    order = slice(None, None, -1 if reverse else 1)
    calibration = octdl.Calibration(TRUE.chirp[order], TRUE.phase)
    ascan = octdl.reconstruct(mirror(150)[None, order], calibration, SOURCE[order])[:, 0]
    assert ascan.shape == (512,)
    assert octdl.decibels(ascan[:, None]).argmax() == 150
    assert peak_widths(np.abs(ascan), [150])[0][0] < 2.3
    assert peak(mirror(150), None)[1] > 8


def test_two_mirrors_recover_the_calibration():
    calibration = octdl.Calibration.from_mirrors(mirror(120), mirror(-200))
    np.testing.assert_allclose(calibration.chirp, TRUE.chirp, atol=0.2)
    for row, own in ((120, calibration), (300, calibration), (-200, calibration.for_other_side())):
        at, width = peak(mirror(row), own)
        assert at == pytest.approx(abs(row), abs=1)  # a linear phase only shifts the image
        assert width < 2.5 < 8 < peak(mirror(row), None)[1]


def test_the_mean_spectrum_is_the_background_of_last_resort():
    rows = 100 + 3 * np.arange(20)
    ascans = octdl.reconstruct(np.array([mirror(row) for row in rows]), TRUE)
    assert np.abs(ascans).argmax(axis=0).tolist() == rows.tolist()


@pytest.mark.parametrize(
    "calibration",
    [
        {"chirp": TRUE.chirp, "phase": TRUE.phase},
        {"mirror_sample_side": mirror(120), "mirror_other_side": mirror(-200)},
    ],
    ids=["arrays", "mirrors"],
)
def test_a_file_carries_its_calibration(tmp_path, calibration):
    fringes = np.array([mirror(100), mirror(110), mirror(120)]).astype(np.uint16)
    np.savez(tmp_path / "a.npz", fringes=fringes, background=SOURCE, axial_um=4, **calibration)
    volume = octdl.read(tmp_path / "a.npz")
    np.testing.assert_allclose(volume.pixels.argmax(axis=1), [[100, 110, 120]], atol=1)
    assert (volume.ascans.shape, volume.axial_um) == ((1, 512, 3), 4)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"chrip": TRUE.chirp}, "holds chrip"),
        ({"chirp": TRUE.chirp[:9]}, "chirp must be 1024"),
        ({"chirp": np.linspace(1250, 1350, 1024)}, "from about 0 to about 1023"),
        ({"chirp": np.ones(1024)}, "rise or fall"),
        ({"mirror_sample_side": mirror(100)}, "both mirrors"),
        (dict.fromkeys(["mirror_sample_side", "mirror_other_side"], np.ones(1024)), "no clear"),
        ({"background": np.array([{}])}, "pickled"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", fringes=np.ones((3, 1024)), **arrays)
    with pytest.raises(octdl.InputError, match=rf"a\.npz cannot be read: .*{message}"):
        octdl.read(tmp_path / "a.npz")
