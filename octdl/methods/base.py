"""The interface that every method, neural or handcrafted, implements."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from octdl.data.scans.bscan import Bscan
from octdl.data.scans.surfaces import FORMAT_2_SURFACE
from octdl.methods.scorer import Scorer, Scores
from octdl.progress import ProgressCallback
from octdl.settings import Settings, flattened

if TYPE_CHECKING:  # scoring with a handcrafted method needs no torch
    import torch
    from pytorch_lightning.loggers import Logger

    from octdl.data.datamodule import FoldDataModule


@dataclass(frozen=True)
class FitContext:
    """What a study gives one fit besides its data."""

    folder: Path
    progress: ProgressCallback
    loggers: Sequence["Logger"] = ()
    checkpoint: Path | None = None
    """Where the fit may keep its state, to go on from there if it is interrupted."""
    build: Callable[[str], Any] = lambda group: None
    """Makes the user's `callbacks`, `optimizer`, `scheduler` or `loss` anew, or returns None."""
    augment_key: str = ""
    """Identifies the transforms in `data.augment`, for caching what they lead to."""


@dataclass(frozen=True)
class Graph:
    """A module to export as ONNX."""

    file: Path
    module: "torch.nn.Module"
    examples: dict[str, "torch.Tensor"]
    """Its inputs, by name."""
    free_axes: dict[int, str]
    """The names of the first input's axes that may have any length."""
    output: str


class Method[SettingsT: Settings](Scorer):
    """Each fit gets a new object, so that nothing learnt in one fold reaches another."""

    settings_type: ClassVar[type[Settings]]
    """The type of the `method` section of the method's file in `conf/method`."""

    uses_trainer: ClassVar[bool] = False
    """Whether it trains by epochs, and so heeds `trainer.*`."""

    needs_validation: ClassVar[bool] = False

    revision: int = 1
    """Rises when a version of octdl computes something else, so that no study mixes the two."""

    format_2_settings: ClassVar[dict[str, Any]] = dict(flattened(FORMAT_2_SURFACE, "data.surface."))
    """What a fit of study format 2 did, in terms of the settings that it did not have yet."""

    is_calibrated: bool = False
    """Whether a B-scan's scores are probabilities, for equally common classes."""

    summary: str = ""
    """What the method is, to follow its name and "is" in the report's methods paragraph."""

    citation: str = ""

    def __init__(self, settings: SettingsT, trainer: Mapping[str, Any]) -> None:
        self.settings = settings
        self.trainer_arguments = trainer
        self.shared: dict[str, Any] = {}
        """Handed on to the next fold's object. Only for what nothing was fitted for."""

    def code_sources(self) -> list[Any]:
        """Return the classes and functions whose code decides the results, if it is the user's."""
        return [type(self)]

    def prepare(self) -> None:
        """Fetch and check what `fit` needs, so that a mistake shows before any work is done."""
        self.hardware()

    def hardware(self) -> dict[str, str]:
        """The `device` and `precision` of training, and the `reason` if it passes over a GPU."""
        if not self.uses_trainer:
            return {"device": "cpu", "precision": "full"}
        from octdl.training.trainer import hardware_of

        return hardware_of(self.trainer_arguments)

    @abstractmethod
    def fit(self, data: "FoldDataModule", context: FitContext) -> None:
        """Learn from one fold's training and validation scans. Randomness follows `data.seed`."""

    def score_validation(self, scans: Sequence[Bscan], progress: ProgressCallback) -> Scores:
        """Score the last fit's `data.val`. A method that learnt from them must hold them out."""
        return self.score(scans, progress)

    def graphs(self, folder: Path) -> Iterator[Graph]:
        """The networks that let the model saved in `folder` run without PyTorch."""
        yield from ()

    def feature_table(self, scans: Sequence[Bscan]) -> pd.DataFrame | None:
        """Named features for users to open, one row per scan, if the method has any."""
        return None

    def embed(self, scans: Sequence[Bscan]) -> np.ndarray:
        features = self.feature_table(scans)
        return super().embed(scans) if features is None else features.to_numpy()

    def remarks(self) -> dict[str, float | str]:
        """Facts about the last fit for the results' notes. Numbers are averaged over the fits."""
        return {}

    def seen_files(self) -> set[str]:
        """The `seen_key` of each file that its starting weights were trained on."""
        return set()

    def learning_curves(self) -> list[dict[str, float]]:
        """The last fit's `train/loss` and `val/loss` after each epoch, if it had epochs."""
        return []

    def selected_features(self) -> list[tuple[str, int, float]]:
        """The name, class and weight of each feature that the last fit selected, if it selects."""
        return []

    def partial_scores(self, scores: Scores) -> dict[str, np.ndarray]:
        """The named scores that it combined into these, in SDs from their training mean."""
        return {}

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write all that was learnt, without pickle."""

    @abstractmethod
    def load(self, folder: Path) -> None:
        """Undo `save`, without a download."""
