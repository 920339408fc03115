"""The `data.*` settings."""

from typing import Annotated, Any

from pydantic import BeforeValidator, NonNegativeInt, PositiveInt

from octdl.data.labels.disease import Positive
from octdl.data.labels.spelling import identity
from octdl.data.scans.store import SurfaceSettings
from octdl.errors import InputError
from octdl.io.settings import AxialUm, LateralUm, ReaderSettings
from octdl.settings import Settings, as_list, checked


class DataSettings(Settings):
    positive: Positive
    classes: dict[str, Annotated[list[str], BeforeValidator(as_list)]]
    columns: dict[str, str]
    sheet: str | None
    reader: dict[str, Any]
    scanners: dict[str, dict[str, Any]]
    resample: bool
    axial_um: AxialUm | None
    lateral_um: LateralUm | None
    link_copies: bool
    frame_step: PositiveInt
    workers: NonNegativeInt
    surface: SurfaceSettings

    def readers(self, scanners: list[str]) -> dict[str, ReaderSettings]:
        """For each scanner, its own settings over those of `data.reader`."""
        readers = dict.fromkeys(scanners, checked(ReaderSettings, self.reader, "data.reader."))
        known = {identity(name): name for name in scanners}
        for name, own in self.scanners.items():
            if identity(name) not in known:
                raise InputError(
                    f"data.scanners.{name} is not in the scanner column, which has: "
                    f"{', '.join(scanners) or 'nothing'}."
                )
            prefix = f"data.scanners.{name}."
            readers[known[identity(name)]] = checked(ReaderSettings, self.reader | own, prefix)
        return readers
