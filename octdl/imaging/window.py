"""Find and remove the border of the window that a screenshot shows, from that frame alone."""

import numpy as np

# These are shares of the intensity range.
_FLAT_SHARE = 0.005  # half of a drawn line's pixels lie within this
_RIPPLE_SHARE = 0.06  # or within this, where JPEG spills the scan's speckle into a border
_STEP_SHARE = (
    0.05  # a border is this much brighter than the darkest pixels, and ends in such a step
)
_MAX_BORDER = 0.25  # of the frame
_FRINGE_PX = 2  # smoothing and compression spread a border this far
_SAMPLES = 48


def without_window(frames: np.ndarray) -> np.ndarray:
    """Mirror each scan into its border, if it has one. Return `frames` if none has."""
    cleaned = frames
    for number, frame in enumerate(frames):
        if widths_px := _border_px(frame):
            cleaned = np.array(frames) if cleaned is frames else cleaned
            (top, bottom), (left, right) = widths_px
            inside = frame[top : len(frame) - bottom, left : frame.shape[1] - right]
            cleaned[number, top:] = np.pad(inside, ((0, bottom), (left, right)), "reflect")
            cleaned[number, :top] = cleaned[number, top]  # a mirror would put tissue in the air
    return cleaned


def _border_px(frame: np.ndarray) -> list[list[int]] | None:
    """Return its widths around both axes. It must lie on the left, the right and the top."""
    row_step, column_step = (max(side // _SAMPLES, 1) for side in frame.shape)
    sample = np.sort(frame[::row_step, ::column_step], axis=None)
    dark, span = float(sample[len(sample) // 50]), float(sample[-1]) - float(sample[0])
    sides_px = []
    for lines in (frame[::row_step].T, frame[::row_step, ::-1].T):
        if not (width_px := _drawn_lines(lines, dark, span)):
            return None
        sides_px.append(width_px)
    ends_px = [_drawn_lines(frame[::step, ::column_step], dark, span) for step in (1, -1)]
    return [ends_px, sides_px] if ends_px[0] else None


def _drawn_lines(lines: np.ndarray, dark: float, span: float) -> int:
    """Count the first lines that have one value each, up to their last step. Tissue has speckle."""
    count, before, ripple = 0, dark, np.inf
    for number, line in enumerate(lines[: int(_MAX_BORDER * len(lines)) - _FRINGE_PX]):
        low, level, high = np.sort(line)[[len(line) * x // 4 for x in (1, 2, 3)]].astype(float)
        is_step = number > 0 and abs(level - before) > _STEP_SHARE * span
        is_drawn = high - low <= (_FLAT_SHARE if is_step else _RIPPLE_SHARE) * span
        is_rougher = not is_drawn and high - low > 2 * ripple
        if (is_step or is_rougher) and before - dark > _STEP_SHARE * span:
            count = number + _FRINGE_PX
        if not is_drawn or (is_step and level - dark <= _STEP_SHARE * span):
            break
        before, ripple = level, high - low
    return count
