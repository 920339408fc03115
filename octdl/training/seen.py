"""Which scans a network has learnt from, so that a script cannot test it on them by mistake."""

from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

from octdl.data.crops import CropDataset
from octdl.errors import InputError
from octdl.files import digest_of_value

# For each trained network, the sum of its weights at that time and the scans that it had seen.
_trained: "WeakKeyDictionary[nn.Module, tuple[float, set[str]]]" = WeakKeyDictionary()


class SeenScans:
    """Hashes of the B-scans that a network was trained or validated on."""

    def __init__(self, network: nn.Module) -> None:
        """A network that an earlier classifier has trained brings its scans along."""
        total, keys = _trained.get(network, (None, set()))
        self.keys = set(keys) if keys and total == _sum_of_weights(network) else set()

    def add(self, *loaders: Any) -> None:
        for dataset in _datasets(loaders):
            self.keys.update(_keys(dataset))

    def attach_to(self, network: nn.Module) -> None:
        _trained[network] = _sum_of_weights(network), self.keys

    def check(self, classes: list[str], *loaders: Any) -> None:
        """Refuse data with other classes, and a test set with scans that have been seen."""
        for dataset in _datasets(loaders):
            if dataset.classes != classes:
                raise InputError(
                    f"The model has the classes {classes}, the data {dataset.classes}."
                )
            if dataset.role == "test" and not self.keys.isdisjoint(_keys(dataset)):
                raise InputError(
                    "This network has been trained or validated on some of these test scans. Each "
                    "fold needs a new network, and a checkpoint needs its own fold, seed and split."
                )


def _datasets(loaders: Any) -> list[CropDataset]:
    if isinstance(loaders, list | tuple):
        return [dataset for loader in loaders for dataset in _datasets(loader)]
    return [x for x in [getattr(loaders, "dataset", None)] if isinstance(x, CropDataset)]


def _keys(dataset: CropDataset) -> list[str]:
    return [digest_of_value(scan.source)[:12] for scan in dataset.scans if not scan.flaw]


def _sum_of_weights(network: nn.Module) -> float:
    return sum(x.detach().cpu().double().sum().item() for x in network.parameters())
