"""The settings of a command, apart from its method's. They need no torch."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, NonNegativeInt

from octdl.data.settings import DataSettings
from octdl.data.splits.folds import SplitSettings
from octdl.settings import Settings, checked

_TRAINER = {"accelerator": "auto", "devices": 1, "precision": "auto"}
_Component = dict[str, Any] | None


class JobSettings(Settings):
    name: str | None = None
    seed: NonNegativeInt = 0
    fold: NonNegativeInt | None = None
    report_level: Literal["bscan", "volume", "area", "patient"] | None = None
    data: DataSettings = DataSettings()
    split: SplitSettings = SplitSettings()
    trainer: Annotated[dict[str, Any], AfterValidator(lambda given: _TRAINER | given)] = _TRAINER
    logger: _Component = None
    callbacks: _Component = None
    optimizer: _Component = None
    scheduler: _Component = None
    loss: _Component = None
    augment: _Component = None

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        """Check a whole composed configuration, less its method."""
        return checked(
            cls, {k: x for k, x in config.items() if k not in ("method", "method_name")}, ""
        )
