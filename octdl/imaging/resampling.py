"""Changing the size of a B-scan."""

from typing import Any

import numpy as np
from PIL import Image


def resized(bscan: np.ndarray, shape: Any, box: Any = None) -> np.ndarray:
    """As float32, bilinear and antialiased. `box` is the left, top, right and bottom to take."""
    image = Image.fromarray(np.asarray(bscan, np.float32))
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR, box))


def resampled(frames: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`[frame, depth, width]` in another size and the same type.

    Complex A-scans take their nearest neighbours, since averaging would cancel their phases.
    """
    if np.iscomplexobj(frames):
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int)
            for old, new in zip(frames.shape[1:], shape, strict=True)
        )
        return frames[:, rows[:, None], columns]
    result = np.empty((len(frames), *shape), frames.dtype)
    for target, frame in zip(result, frames, strict=True):
        values = resized(frame, shape)
        target[:] = values if frames.dtype.kind == "f" else values.round()
    return result
