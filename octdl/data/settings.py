"""The `data.*` settings."""

from typing import Annotated, Any

import pandas as pd
from pydantic import BeforeValidator, NonNegativeInt, PositiveInt

from octdl.data.labels.disease import Positive
from octdl.data.labels.source import Source
from octdl.data.labels.spelling import identity
from octdl.data.labels.table import LabelTable, read_label_table
from octdl.data.scans.store import SurfaceSettings
from octdl.errors import InputError
from octdl.io.settings import AxialUm, LateralUm, ReaderSettings
from octdl.settings import Settings, as_list, checked


class DataSettings(Settings):
    """`conf/config.yaml` describes each setting."""

    positive: Positive = None
    classes: dict[str, Annotated[list[str], BeforeValidator(as_list)]] = {}
    columns: dict[str, str] = {}
    sheet: str | None = None
    reader: dict[str, Any] = {}
    scanners: dict[str, dict[str, Any]] = {}
    resample: bool = True
    axial_um: AxialUm | None = None
    lateral_um: LateralUm | None = None
    link_copies: bool = True
    frame_step: PositiveInt = 1
    workers: NonNegativeInt = 0
    surface: SurfaceSettings = SurfaceSettings()

    def label_table(self, source: Source, needs_patients: bool, **needs: Any) -> LabelTable:
        options = self.model_dump(include={"columns", "classes", "sheet"})
        return read_label_table(source, **options, needs_patients=needs_patients, **needs)

    def used_frames(self, scans: pd.DataFrame) -> pd.DataFrame:
        return scans[scans["position"] % self.frame_step == 0]

    def readers(self, scanners: list[str]) -> dict[str, ReaderSettings]:
        """Return the reader settings of each scanner, which take the place of `data.reader`."""
        readers = dict.fromkeys(scanners, checked(ReaderSettings, self.reader, "data.reader."))
        known = {identity(name): name for name in scanners}
        for name, values in self.scanners.items():
            if identity(name) not in known:
                raise InputError(
                    f"data.scanners.{name} is not in the scanner column, which has: "
                    f"{', '.join(scanners) or 'nothing'}."
                )
            prefix = f"data.scanners.{name}."
            readers[known[identity(name)]] = checked(ReaderSettings, self.reader | values, prefix)
        return readers
