"""The settings of a command, apart from its method's. They need no torch."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import NonNegativeInt

from octdl.data.labels.source import Source
from octdl.data.labels.table import LabelTable, read_label_table
from octdl.data.settings import DataSettings
from octdl.data.splits.folds import SplitSettings
from octdl.settings import Settings, checked


class JobSettings(Settings):
    name: str | None
    seed: NonNegativeInt
    fold: NonNegativeInt | None
    data: DataSettings
    split: SplitSettings
    trainer: dict[str, Any]

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        """From a whole composed configuration."""
        own = {key: value for key, value in config.items() if key not in ("method", "method_name")}
        return checked(cls, own, "")

    def label_table(self, source: Source, *, needs_files: bool = True) -> LabelTable:
        return read_label_table(
            source,
            columns=self.data.columns,
            classes=self.data.classes,
            sheet=self.data.sheet,
            needs_patients=self.split.by == "patient",
            needs_files=needs_files,
        )
