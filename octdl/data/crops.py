"""The one route from stored pixels to network input, for training and scoring alike.

A box is the row `scan, top, left, height, width, flip`. Drawing boxes is separate from cutting
them, so all randomness stays in the main process.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import interpolate
from torch.utils.data import Dataset

from octdl.data.layouts import Layout
from octdl.data.scans import Bscan
from octdl.imaging.intensity import IntensityMap, Scale
from octdl.imaging.rois import Roi

SCAN, ROI, FLIP = 0, slice(1, 5), 5


@dataclass(frozen=True)
class Preprocessing:
    layout: Layout
    intensity: IntensityMap
    input_size: tuple[int, int]


class Crops(NamedTuple):
    """A batch as it travels to the device: unscaled pixels, stacked by size and type."""

    stacks: list[torch.Tensor]
    ranges: list[tuple[float, float]]
    order: torch.Tensor
    """Where each of the batch's boxes is in the joined stacks."""
    flip: torch.Tensor
    scan: torch.Tensor

    def images(self, size: tuple[int, int]) -> torch.Tensor:
        """Resize, scale and flip on the crops' device. Returns `[box, 1, rows, columns]`."""
        resized = [
            interpolate(stack[:, None].float(), size, mode="bilinear", antialias=True)
            .sub_(low)
            .div_(high - low)
            for stack, (low, high) in zip(self.stacks, self.ranges, strict=True)
        ]
        images = resized[0] if len(resized) == 1 else torch.cat(resized)[self.order]
        return torch.where(self.flip[:, None, None, None], images.flip(-1), images)


class CropDataset(Dataset[Crops]):
    """Indexed by an array of boxes, it gives their batch."""

    def __init__(self, scans: Sequence[Bscan], preprocessing: Preprocessing) -> None:
        self.scans = scans
        self.layout = preprocessing.layout
        self.range_of = preprocessing.intensity.range_of
        boxes = [
            (index, *roi, False)
            for index, scan in enumerate(scans)
            if not scan.is_blank
            for roi in self.layout.fixed(scan, black=self.range_of(scan.scale)[0])
        ]
        self.boxes = np.array(boxes, np.int64).reshape(-1, FLIP + 1)
        """The boxes without augmentation. A blank scan has none."""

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

    def __getitem__(self, boxes: np.ndarray) -> Crops:
        kinds: dict[tuple[Scale, int, int], dict[int, np.ndarray]] = defaultdict(dict)
        for row, box in enumerate(boxes.tolist()):
            scan, roi = self.scans[box[SCAN]], Roi(*box[ROI])
            pixels = self.layout.cut(scan, roi, black=self.range_of(scan.scale)[0])
            # A copy frees the map's file handle. Not every device has 16-bit integers.
            sent = pixels.astype(np.uint8 if scan.dtype == "uint8" else np.float32)
            kinds[scan.scale, roi.height, roi.width][row] = sent
        return Crops(
            stacks=[torch.from_numpy(np.stack(list(crops.values()))) for crops in kinds.values()],
            ranges=[self.range_of(scale) for scale, _, _ in kinds],
            order=torch.tensor([row for crops in kinds.values() for row in crops]).argsort(),
            flip=torch.from_numpy(boxes[:, FLIP].astype(bool)),
            scan=torch.from_numpy(boxes[:, SCAN].copy()),
        )
