"""Change the size of B-scans."""

from typing import Any

import numpy as np
from PIL import Image


def resize(bscan: np.ndarray, shape: Any, box: Any = None) -> np.ndarray:
    """Resize to float32, bilinear and antialiased. `box` crops to (left, top, right, bottom)."""
    image = Image.fromarray(np.asarray(bscan, np.float32))
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR, box))


def resample_frames(frames: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize each frame of `[frame, depth, width]` to `shape`, keeping the dtype.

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
        values = resize(frame, shape)
        target[:] = values if frames.dtype.kind == "f" else values.round()
    return result
