"""The `data.surface.*` settings: which rule finds the tissue surface."""

from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from octdl.imaging.otsu import surface_of, tissue_mask
from octdl.imaging.surface import Surface, trace_surface
from octdl.settings import Settings

FORMAT_2_SURFACE = {"dim_layers": False}
"""What studies and models of format 2 did, which lack this setting."""


class SurfaceSettings(Settings):
    rule: Literal["path", "otsu"] = "path"
    dim_layers: bool = True
    smooth_px: PositiveInt = 21
    opening_px: PositiveInt = 1
    min_object_px: NonNegativeInt = 500
    median_px: PositiveInt = 69

    def find(self, bscan: np.ndarray, traced: Surface | None = None) -> tuple[np.ndarray, bool]:
        """Return the surface by this rule, and whether there is tissue. `traced` saves work."""
        if self.rule == "otsu":
            mask = tissue_mask(
                bscan, **self.model_dump(exclude={"rule", "dim_layers", "median_px"})
            )
            return surface_of(mask, self.median_px), bool(mask.any())
        traced = traced or trace_surface(bscan, dim_layers=self.dim_layers)
        return traced.rows if self.dim_layers else traced.bright_rows, not np.isnan(traced.support)
