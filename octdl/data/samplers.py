"""Which boxes are drawn for training."""

from collections.abc import Iterator

import numpy as np
from torch.utils.data import Sampler

from octdl.data.crops import SCAN, CropDataset, in_batches


class TrainingSampler(Sampler[np.ndarray]):
    """Batches of freshly drawn boxes. An epoch's draws depend on the seed and its number alone."""

    def __init__(
        self,
        dataset: CropDataset,
        boxes: np.ndarray,
        labels: np.ndarray,
        *,
        batch_size: int,
        oversample: bool,
        flip: bool,
        seed: int,
    ) -> None:
        self._dataset, self._boxes = dataset, boxes
        self._batch_size, self._flip, self._seed = batch_size, flip, seed
        box_labels = labels[boxes[:, SCAN]]
        self._members = [np.flatnonzero(box_labels == label) for label in np.unique(box_labels)]
        largest = max(map(len, self._members))
        self._draws = [largest if oversample else len(members) for members in self._members]
        self._epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        full, rest = divmod(sum(self._draws), self._batch_size)
        return full + (rest > 1)  # batch normalisation cannot learn from one image

    def __iter__(self) -> Iterator[np.ndarray]:
        rng = np.random.default_rng([self._seed, self._epoch])
        # Repeating a shuffled class uses each of its boxes before any is used again.
        chosen = np.concatenate(
            [
                np.resize(rng.permutation(members), draws)
                for members, draws in zip(self._members, self._draws, strict=True)
            ]
        )
        for rows in in_batches(rng.permutation(chosen), self._batch_size)[: len(self)]:
            position, size, coin = rng.random((3, len(rows)))
            flip = (coin < 0.5) & self._flip
            yield self._dataset.augmented(self._boxes[rows], position, size, flip)
