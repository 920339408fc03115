"""Train and evaluate tissue classifiers for optical coherence tomography."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from octdl import transforms as transforms
    from octdl.data.datamodule import OCTDataModule as OCTDataModule
    from octdl.deploy.exporting import export as export
    from octdl.deploy.model import Model as Model
    from octdl.deploy.model import load_model as load_model
    from octdl.deploy.predicting import predict as predict
    from octdl.errors import FitError as FitError
    from octdl.errors import InputError as InputError
    from octdl.imaging.fringes import Calibration as Calibration
    from octdl.imaging.fringes import decibels as decibels
    from octdl.imaging.fringes import reconstruct as reconstruct
    from octdl.imaging.surface import find_surface as find_surface
    from octdl.io.readers import read as read
    from octdl.io.volume import Volume as Volume
    from octdl.study.driver import train as train
    from octdl.study.evaluating import evaluate as evaluate
    from octdl.study.inspection import inspect as inspect
    from octdl.study.results.study import Study as Study
    from octdl.training.classifier import OCTClassifier as OCTClassifier

# Imported on first use, which keeps `import octdl` and `octdl --help` quick.
_HOMES = {
    "Calibration": "octdl.imaging.fringes",
    "FitError": "octdl.errors",
    "InputError": "octdl.errors",
    "Model": "octdl.deploy.model",
    "OCTClassifier": "octdl.training.classifier",
    "OCTDataModule": "octdl.data.datamodule",
    "Study": "octdl.study.results.study",
    "Volume": "octdl.io.volume",
    "decibels": "octdl.imaging.fringes",
    "evaluate": "octdl.study.evaluating",
    "export": "octdl.deploy.exporting",
    "find_surface": "octdl.imaging.surface",
    "inspect": "octdl.study.inspection",
    "load_model": "octdl.deploy.model",
    "predict": "octdl.deploy.predicting",
    "read": "octdl.io.readers",
    "reconstruct": "octdl.imaging.fringes",
    "train": "octdl.study.driver",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "transforms":
        return import_module("octdl.transforms")
    if name not in _HOMES:
        raise AttributeError(f"module 'octdl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
