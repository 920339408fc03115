"""The one route from a B-scan's pixels to a network's input, for training and scoring alike.

Choosing crops is separate from cutting them, so all randomness stays in the main process. Only
resizing needs torch, and an ONNX graph holds that step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from octdl.data.layouts import Layout
from octdl.data.scans.bscan import Bscan, LabelledScans
from octdl.errors import InputError
from octdl.imaging.intensity import IntensityMap
from octdl.imaging.rois import Roi
from octdl.transforms import Augment, Flip, Transform, View, draw_views

if TYPE_CHECKING:
    from torch import Tensor

_MAX_CACHED_BYTES = 2 << 30


class Crop(NamedTuple):
    """What to cut: the number of a scan, a ROI on it, and how to view that."""

    scan: int
    roi: Roi
    view: View = View()


class Cutout(NamedTuple):
    """A crop's pixels in the scan's units, with the values that stand for black and white."""

    pixels: np.ndarray
    limits: tuple[float, float]
    seed: int = 0


@dataclass(frozen=True)
class Cutter:
    layout: Layout
    intensity: IntensityMap

    def rois(self, scan: Bscan) -> list[Roi]:
        """Place the ROIs without augmentation. A scan with a flaw has none."""
        return [] if scan.flaw else self.layout.rois(scan, self.intensity.range_of(scan.scale)[0])

    def cut(self, scans: Sequence[Bscan], crops: Sequence[Crop]) -> list[Cutout]:
        cutouts = []
        for number, group in groupby(crops, lambda crop: crop.scan):
            scan, pairs = scans[number], [(crop.roi, crop.view) for crop in group]
            limits = self.intensity.range_of(scan.scale)
            for pixels, (_, view) in zip(self.layout.cut(scan, pairs, limits), pairs, strict=True):
                # A copy frees the map's file handle. Not every device has 16-bit integers.
                dtype = np.uint8 if pixels.dtype == np.uint8 else np.float32
                cutouts.append(Cutout(pixels.astype(dtype, order="C"), limits, view.seed))
        return cutouts


def resize_and_scale(pixels: "Tensor", low: Any, high: Any, size: tuple[int, int]) -> "Tensor":
    """Resize `[count, 1, rows, columns]`, and take `low` to 0 and `high` to 1."""
    from torch.nn.functional import interpolate

    return interpolate(pixels, size, mode="bilinear", antialias=True).sub_(low).div_(high - low)


def to_images(
    cutouts: Sequence[Cutout], size: tuple[int, int], device: Any = None, augment: Augment = ()
) -> "Tensor":
    """Make a network's input `[count, 1, rows, columns]`, and apply the functions in `augment`."""
    import torch

    parts = []
    for (_, (low, high)), alike in groupby(cutouts, lambda x: (x.pixels.shape, x.limits)):
        stack = _stacked([x.pixels for x in alike], device)
        parts.append(resize_and_scale(stack[:, None].float(), low, high, size))
    images = torch.cat(parts) if parts[1:] else parts[0]
    if functions := [x for x in augment if not isinstance(x, Transform)]:
        images = images.cpu()  # whose random numbers alone are seeded here
        with torch.random.fork_rng([]):
            for image, cutout in zip(images, cutouts, strict=True):
                torch.default_generator.manual_seed(cutout.seed)
                for function in functions:
                    changed = function(image.clone())
                    if not isinstance(changed, torch.Tensor) or changed.shape != image.shape:
                        raise InputError(
                            f"The transform {function} must return a tensor {list(image.shape)}."
                        )
                    image.copy_(changed)
    return images.to(device)


def _stacked(arrays: Sequence[np.ndarray], device: Any) -> "Tensor":
    """Stack arrays on the device. From pinned memory, the copy does not wait for the GPU's work."""
    import torch

    is_cuda = device is not None and torch.device(device).type == "cuda"
    dtype = torch.uint8 if all(x.dtype == np.uint8 for x in arrays) else torch.float32
    stack = torch.empty(len(arrays), *arrays[0].shape, dtype=dtype, pin_memory=is_cuda)
    np.stack(arrays, out=stack.numpy())
    return stack.to(device, non_blocking=is_cuda)


def cache_limit_bytes(device: Any) -> int:
    """Return how much may be kept on the device: a quarter of a GPU's free memory, or 2 GB."""
    import torch

    if device is None or device.type != "cuda":
        return _MAX_CACHED_BYTES
    unused_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (torch.cuda.mem_get_info(device)[0] + unused_bytes) // 4


class CropDataset:
    """A map-style dataset of `(image, label)`. A key is the number of a plain crop, or a `Crop`."""

    def __init__(
        self,
        side: LabelledScans,
        role: str,
        classes: list[str],
        cutter: Cutter,
        size: tuple[int, int],
    ) -> None:
        self.scans, self.labels = scans, labels = side.scans, side.labels
        self.role, self.classes, self.cutter, self.size = role, classes, cutter, size
        self.augment: Augment = ()
        self.crops = [Crop(n, roi) for n, scan in enumerate(scans) for roi in cutter.rois(scan)]
        self.crop_labels = labels[[crop.scan for crop in self.crops]]
        self.device: Any = None
        self._cached: dict[tuple[int, Roi], Tensor] = {}

    @property
    def is_fixed(self) -> bool:
        """Whether every epoch has the same images, apart from flips."""
        only_flips = all(isinstance(x, Flip) for x in self.augment)
        return self.role != "train" or (only_flips and not self.cutter.layout.has_jitter)

    def __len__(self) -> int:
        return len(self.crops)

    def __getitem__(self, key: int | Crop) -> tuple["Tensor", int]:
        return self.__getitems__([key])[0]

    def __getitems__(self, keys: Sequence[int | Crop]) -> list[tuple["Tensor", int]]:
        """Return the items of a batch. A DataLoader calls this once for each."""
        crops = [key if isinstance(key, Crop) else self.crops[key] for key in keys]
        augment = self.augment if isinstance(keys[0], Crop) else ()
        if self._cached:
            images: Any = [self._cached[x.scan, x.roi] for x in crops]
        else:
            to_cut = [Crop(x.scan, x.roi) for x in crops] if self.is_fixed else crops
            images = to_images(self.cutter.cut(self.scans, to_cut), self.size, self.device, augment)
        if self.is_fixed:  # mirrored last, so that caching does not even change the rounding
            images = [
                x.flip(-1) if crop.view.flip else x for x, crop in zip(images, crops, strict=True)
            ]
        return [(x, int(self.labels[crop.scan])) for x, crop in zip(images, crops, strict=True)]

    def plain_batches(self, batch_size: int = 64) -> Iterator["Tensor"]:
        """Yield the images of all crops in order, without augmentation."""
        import torch

        for start in range(0, len(self), batch_size):
            numbers = range(len(self))[start : start + batch_size]
            yield torch.stack([image for image, _ in self.__getitems__(numbers)])

    def cache_images(self) -> None:
        """Resize each crop once and keep it. From then on, a view can only flip it."""
        if not self._cached:
            images = (image for batch in self.plain_batches() for image in batch)
            self._cached = {x[:2]: image for x, image in zip(self.crops, images, strict=True)}

    def clear_cache(self) -> None:
        self._cached = {}


class CropSampler:
    """Yields shuffled, augmented crops. An epoch's crops depend only on the seed and its number."""

    def __init__(self, dataset: CropDataset, batch_size: int, oversample: bool, seed: int) -> None:
        self._dataset, self.batch_size, self._seed = dataset, batch_size, seed
        labels = dataset.crop_labels
        self._members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        largest = max(map(len, self._members))
        self._draws = [largest if oversample else len(members) for members in self._members]
        self.next_epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.next_epoch = epoch

    def __len__(self) -> int:
        """Count the crops, less a last batch of one, on which batch normalisation fails."""
        return sum(self._draws) - int(sum(self._draws) % self.batch_size == 1)

    def __iter__(self) -> Iterator[Crop]:
        dataset, rng = self._dataset, np.random.default_rng([self._seed, self.next_epoch])
        self.next_epoch += 1
        # Repeating a shuffled class uses each of its crops before any is used again.
        by_class = map(np.resize, map(rng.permutation, self._members), self._draws)
        chosen = rng.permutation(np.concatenate(list(by_class)))[: len(self)].tolist()
        for start in range(0, len(chosen), self.batch_size):
            crops = [dataset.crops[n] for n in chosen[start : start + self.batch_size]]
            jitters = rng.random((2, len(crops))).T.tolist()
            views = draw_views(dataset.augment, rng, len(crops))
            for (scan, roi, _), jitter, view in zip(crops, jitters, views, strict=True):
                roi = dataset.cutter.layout.jitter(dataset.scans[scan], roi, *jitter)
                yield Crop(scan, roi, view)
