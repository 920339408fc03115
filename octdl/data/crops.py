"""The one route from stored pixels to network input, for training and scoring alike.

A box is the row `scan, top, left, height, width, flip`. Drawing boxes is separate from cutting
them, so all randomness stays in the main process. Only resizing needs torch, and ONNX graphs hold
that step.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from octdl.data.layouts import Layout
from octdl.data.scans.bscan import Bscan
from octdl.imaging.intensity import IntensityMap, Scale
from octdl.imaging.rois import Roi

if TYPE_CHECKING:
    import torch

SCAN, ROI, FLIP = 0, slice(1, 5), 5

_TTA_SEED = 0


@dataclass(frozen=True)
class Preprocessing:
    layout: Layout
    intensity: IntensityMap


def network_input(
    pixels: "torch.Tensor", low: Any, high: Any, size: tuple[int, int]
) -> "torch.Tensor":
    """Resize and scale `[box, 1, rows, columns]`."""
    from torch.nn.functional import interpolate

    return interpolate(pixels, size, mode="bilinear", antialias=True).sub_(low).div_(high - low)


def flipped(images: "torch.Tensor", flip: "torch.Tensor") -> "torch.Tensor":
    """Mirror those images whose `flip` is true."""
    return images.flip(-1).where(flip[:, None, None, None], images)


def in_batches(rows: np.ndarray, batch_size: int) -> list[np.ndarray]:
    return [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]


class Crops(NamedTuple):
    """A batch as it travels to the device: unscaled pixels, stacked by size and type.

    Its arrays are NumPy's until a loader makes tensors of them.
    """

    stacks: list[Any]
    ranges: list[tuple[float, float]]
    order: Any
    """Where each of the batch's boxes is in the joined stacks."""
    flip: Any
    scan: Any

    def images(self, size: tuple[int, int], device: Any = None) -> "torch.Tensor":
        """Resize, scale and flip, on `device` or where the crops are: `[box, 1, rows, columns]`."""
        import torch

        order, flip, *stacks = (
            torch.as_tensor(x, device=device) for x in (self.order, self.flip, *self.stacks)
        )
        resized = [
            network_input(stack[:, None].float(), low, high, size)
            for stack, (low, high) in zip(stacks, self.ranges, strict=True)
        ]
        images = resized[0] if len(resized) == 1 else torch.cat(resized)[order]
        return flipped(images, flip)


class CropDataset:
    """Indexed by an array of boxes, it gives their batch."""

    def __init__(self, scans: Sequence[Bscan], preprocessing: Preprocessing) -> None:
        self.scans = scans
        self.layout = preprocessing.layout
        self.range_of = preprocessing.intensity.range_of
        boxes = [
            (index, *roi, False)
            for index, scan in enumerate(scans)
            if not scan.flaw
            for roi in self.layout.fixed(scan, black=self.range_of(scan.scale)[0])
        ]
        self.boxes = np.array(boxes, np.int64).reshape(-1, FLIP + 1)
        """The boxes without augmentation. A scan with a flaw has none."""

    def augmented(
        self, boxes: np.ndarray, position: np.ndarray, size: np.ndarray, flip: np.ndarray
    ) -> np.ndarray:
        """Move and flip `boxes`. The other arguments hold one value per box."""
        moved = boxes.copy()
        moved[:, FLIP] = flip
        for row, box in enumerate(boxes.tolist()):
            scan = self.scans[box[SCAN]]
            moved[row, ROI] = self.layout.moved(scan, Roi(*box[ROI]), position[row], size[row])
        return moved

    def spread(self, *, draws: int, flip: bool) -> np.ndarray:
        """`draws` augmented copies of every box, spread across the scan and flipped in turn.

        All scans get the same random numbers, so no score depends on what else is being scored.
        """
        rng = np.random.default_rng(_TTA_SEED)
        position, size = (np.arange(draws) + rng.random((2, draws))) / draws
        flips = (np.arange(draws) % 2 == 1) & flip
        per_box = (np.tile(x, len(self.boxes)) for x in (position, rng.permutation(size), flips))
        return self.augmented(self.boxes.repeat(draws, axis=0), *per_box)

    def __getitem__(self, boxes: np.ndarray) -> Crops:
        kinds: dict[tuple[Scale, int, int], dict[int, np.ndarray]] = defaultdict(dict)
        for row, box in enumerate(boxes.tolist()):
            scan, roi = self.scans[box[SCAN]], Roi(*box[ROI])
            pixels = self.layout.cut(scan, roi, black=self.range_of(scan.scale)[0])
            # A copy frees the map's file handle. Not every device has 16-bit integers.
            sent = pixels.astype(np.uint8 if pixels.dtype == np.uint8 else np.float32)
            kinds[scan.scale, roi.height, roi.width][row] = sent
        return Crops(
            stacks=[np.stack(list(crops.values())) for crops in kinds.values()],
            ranges=[self.range_of(scale) for scale, _, _ in kinds],
            order=np.argsort([row for crops in kinds.values() for row in crops]),
            flip=boxes[:, FLIP].astype(bool),
            scan=boxes[:, SCAN].copy(),
        )
