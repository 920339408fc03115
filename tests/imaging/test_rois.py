import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from octdl.imaging import rois
from octdl.imaging.intensity import IntensityMap, Scale


def strips(image, black=0):
    return rois.strips(image, count=8, top=0, depth_px=512, min_brightness=0.7, black=black)


@pytest.mark.parametrize(("width", "strip_width"), [(2234, 279), (1000, 125)])
def test_strips_have_the_papers_sizes(width, strip_width):
    expected = [(0, index * strip_width, 512, strip_width) for index in range(8)]
    assert strips(np.ones((600, width))) == expected


@pytest.mark.parametrize("black", [0, -80])
def test_dim_strips_are_dropped(black):
    image = np.tile(np.repeat([10, 10, 10, 10, 10, 10, 3, 1], 4), (5, 1)) + black
    assert [roi.left for roi in strips(image, black)] == [0, 4, 8, 12, 16, 20]


def test_a_frame_narrower_than_its_strips_has_none():
    assert strips(np.ones((20, 7))) == []


def test_short_scans_are_padded_with_black_and_narrow_ones_mirrored():
    pixels = rois.cut(np.array([[1, 2, 3], [4, 5, 6]]), rois.Roi(1, 0, 2, 7), black=-1)
    assert pixels.tolist() == [[4, 5, 6, 6, 5, 4, 4], [-1] * 7]


def test_flattening_marks_rows_below_the_scan():
    pixels, valid = rois.flatten(np.array([[1, 2], [3, 4], [5, 6]]), np.array([0, 2]), 2, black=0)
    assert pixels.tolist() == [[1, 6], [3, 0]]
    assert valid.tolist() == [[True, True], [True, False]]


@pytest.mark.parametrize("dtype", ["u1", ">u2", "f4", "c8"])
def test_flattening_shifts_each_column_whatever_the_type_and_layout(dtype):
    rng = np.random.default_rng(0)
    bscan = rng.integers(1, 200, (30, 12)).astype(dtype).T[:, ::2]
    surface = rng.integers(-20, 20, 15)
    pixels, valid = rois.flatten(bscan, surface, 9, black=0)
    padded = np.pad(bscan, ((20, 30), (0, 0)))
    expected = np.transpose([padded[20 + top :, at][:9] for at, top in enumerate(surface)])
    np.testing.assert_array_equal(pixels, expected)
    np.testing.assert_array_equal(valid, expected != 0)


@given(
    st.lists(st.integers(0, 999), min_size=1, max_size=60),
    st.integers(1, 80),
    st.floats(0, 1, exclude_max=True),
)
def test_a_window_stays_on_the_scan_and_holds_tissue_in_half_its_columns(rows, width, position):
    roi = rois.window(np.array(rows), depth_px=100, width_px=width, position=position)
    assert 0 <= roi.left <= max(len(rows) - width, 0)
    inside = np.array(rows[roi.left : roi.left + width])
    assert roi.top >= inside.min()
    assert np.mean(inside <= roi.top + 50) >= 0.5


def test_each_pixel_type_has_its_own_range():
    byte, word, other = Scale("", "uint8"), Scale("", "uint16"), Scale("a/b", "uint8")
    mapping = IntensityMap.fit([(byte, 3, 200), (word, 0, 4095), (byte, 9, 250), (other, 5, 50)])
    assert [mapping.range_of(x) for x in (byte, word, other)] == [(3, 250), (0, 4095), (5, 50)]
    assert IntensityMap.from_json(mapping.to_json()) == mapping
    assert IntensityMap.fit([(byte, 0, 255)]).range_of(word) == (0, 65535)
