"""What a user may have to say about their files. `docs/formats.md` describes each key."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator

from octdl.settings import Settings

MIN_UM = 0.1
MAX_UM = {"axial_um": 100, "lateral_um": 1000}

Axis = Literal["frame", "depth", "width"]
AxialUm = Annotated[float, Field(ge=MIN_UM, le=MAX_UM["axial_um"])]
LateralUm = Annotated[float, Field(ge=MIN_UM, le=MAX_UM["lateral_um"])]


def _split(value: Any) -> Any:
    return [word.strip() for word in value.split(",")] if isinstance(value, str) else value


class ReaderSettings(Settings):
    variable: str | None = None
    axes: Annotated[tuple[Axis, ...] | None, BeforeValidator(_split)] = None
    shape: Annotated[tuple[int, ...] | None, BeforeValidator(_split)] = None
    dtype: str | None = None
    header_bytes: NonNegativeInt = 0
    fringes: bool = False
    dispersion: tuple[float, float] | None = None
    colormap: str | None = None
    circular: bool = False
    centre_px: tuple[float, float] | None = None
    radius_px: PositiveInt | None = None
    upside_down: bool = False
    any_modality: bool = Field(default=False, repr=False)  # a Volume's digest covers the repr
    axial_um: AxialUm | None = None
    lateral_um: LateralUm | None = None

    @field_validator("axes")
    @classmethod
    def _name_each_axis_once(cls, axes: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if axes and sorted(axes) not in (["depth", "width"], ["depth", "frame", "width"]):
            raise ValueError(
                "The reader's axes must name depth, width and perhaps frame, each once"
            )
        return axes

    @field_validator("dtype", mode="before")
    @classmethod
    def _is_a_number_type(cls, dtype: Any) -> str | None:
        try:
            if dtype is None or np.dtype(dtype).kind in "uifc":
                return dtype and np.dtype(dtype).str
        except (TypeError, SyntaxError):
            pass
        raise ValueError(
            f"The reader's dtype is {dtype}, not a type such as uint16, float32 or >u2"
        )
