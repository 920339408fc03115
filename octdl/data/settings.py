"""The `data.*` settings."""

from typing import Annotated, Any

import pandas as pd
from pydantic import BeforeValidator, NonNegativeInt, PositiveInt

from octdl.data.labels.disease import Positive
from octdl.data.labels.source import Source
from octdl.data.labels.spelling import identity
from octdl.data.labels.table import LabelTable, read_label_table
from octdl.data.scans.surfaces import SurfaceSettings
from octdl.errors import InputError
from octdl.files import numeric_order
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
    remove_marks: bool = True
    link_copies: bool = True
    frame_step: PositiveInt = 1
    workers: NonNegativeInt = 0
    surface: SurfaceSettings = SurfaceSettings()

    def label_table(self, source: Source, needs_patients: bool, **needs: Any) -> LabelTable:
        options = self.model_dump(include={"columns", "classes", "sheet"})
        return read_label_table(source, **options, needs_patients=needs_patients, **needs)

    def used_frames(self, scans: pd.DataFrame) -> pd.DataFrame:
        """Keep every nth frame of a stack, and every nth single B-scan of a volume or site."""
        if self.frame_step == 1:
            return scans
        row = [scans["path"], scans["first_column"], scans["frame"] - scans["position"]]
        singles = scans[scans.groupby(row)["frame"].transform("size") == 1]
        order = sorted(singles["path"].unique(), key=numeric_order)
        singles = singles.assign(
            order=pd.Index(order).get_indexer(singles["path"]),
            # Without a name, a volume or an area is called after its file.
            volume=singles["volume"].mask(singles["volume"] == singles["path"], ""),
            area=singles["area"].mask(singles["area"] == "volume " + singles["path"], ""),
        ).sort_values(["order", "frame"])
        series = singles.groupby(["patient", "label", "area", "volume", "scanner"])
        places = series.cumcount()
        return scans[places.reindex(scans.index).fillna(scans["position"]) % self.frame_step == 0]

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
