"""Turn colours into one intensity, in which higher is brighter."""

import numpy as np

from octdl.imaging.polar import intensity_of_colours

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601
_MIN_COLOURS = 16
_MAX_ENTROPY_RATIO = 1.55  # of all planes to one: 1.4 for a console's colours, 2 for B-scans
_MIN_CORRELATION = 0.9
_MAX_RAMP_STEP = 8  # the mean difference between neighbouring colours of a palette, out of 255
_SAMPLED_ROWS = 128


def grey(pixels: np.ndarray, colormap: str | None) -> np.ndarray:
    """Collapse the last axis: grey, grey and alpha, RGB or RGBA."""
    if pixels.shape[-1] > 4:
        raise ValueError(f"it has {pixels.shape[-1]} channels; save it as a stack of grey frames")
    if pixels.shape[-1] < 3 or (pixels[..., 1:3] == pixels[..., :1]).all():
        return pixels[..., 0]
    result = np.empty(pixels.shape[:-1], pixels.dtype)
    for frame in np.ndindex(pixels.shape[:-3]):
        colours = pixels[frame][..., :3]
        values = intensity_of_colours(colours, colormap) if colormap else colours @ _LUMA
        result[frame] = values if pixels.dtype.kind == "f" else values.round()
    return result


def inverted(pixels: np.ndarray, bits: int) -> np.ndarray:
    """Swap dark and bright, in pixels of which `bits` are used."""
    if pixels.dtype.kind == "u":
        return 2**bits - 1 - pixels
    return -pixels if pixels.dtype.kind == "f" else ~pixels


def is_ramp(palette: np.ndarray) -> bool:
    """Whether an 8-bit palette `[index, rgb]` is a colour map, whose indices are intensities."""
    colours = palette.astype(float)
    is_smooth = np.abs(np.diff(colours, axis=0)).mean() < _MAX_RAMP_STEP
    return bool(is_smooth and colours[0] @ _LUMA <= colours[-1] @ _LUMA)


def is_one_picture(planes: np.ndarray) -> bool:
    """Whether `[plane, row, column]` are the colours of one B-scan, and not three or four B-scans.

    B-scans differ in their speckle. Colours share it, or at least lie along one colour map.
    """
    if len(planes) not in (3, 4) or (planes[3:] != planes[-1, 0, 0]).any():  # alpha is constant
        return False
    if (planes[1:3] == planes[0]).all():
        return True
    sample = np.nan_to_num(planes[:3, :: -(-planes.shape[1] // _SAMPLED_ROWS)].astype(np.float32))
    codes = [np.unique(plane, return_inverse=True)[1].ravel() for plane in sample]
    colours = np.ravel_multi_index(codes, [x.max() + 1 for x in codes])
    counts = np.unique(colours, return_counts=True)[1]
    if len(counts) < _MIN_COLOURS:
        return False
    # Entropy tells only where colours recur, and not just that of a blank background.
    recur = 4 * len(counts) <= counts.sum() - counts.max()
    if recur and _entropy(counts) < _MAX_ENTROPY_RATIO * max(
        _entropy(np.bincount(x)) for x in codes
    ):
        return True
    with np.errstate(all="ignore"):  # a flat plane has no correlation
        return bool(np.corrcoef(np.diff(sample).reshape(3, -1)).min() > _MIN_CORRELATION)


def _entropy(counts: np.ndarray) -> float:
    shares = counts / counts.sum()
    return float(-shares @ np.log(shares))
