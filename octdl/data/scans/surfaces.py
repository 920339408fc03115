"""The `data.surface.*` settings: which rule finds the tissue surface."""

from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from octdl.imaging.otsu import surface_of, tissue_mask
from octdl.imaging.surface import Surface, trace_surface
from octdl.settings import Settings

FORMAT_2_SURFACE = {"refine": False}
"""What studies and models of format 2 did, which lack this setting."""


class SurfaceSettings(Settings):
    rule: Literal["path", "otsu"] = "path"
    refine: bool = True
    smooth_px: PositiveInt = 21
    opening_px: PositiveInt = 1
    min_object_px: NonNegativeInt = 500
    median_px: PositiveInt = 69

    def find(self, bscan: np.ndarray, traced: Surface | None = None) -> tuple[np.ndarray, bool]:
        """Return the surface by this rule, and whether there is tissue. `traced` saves work."""
        if self.rule == "otsu":
            mask = tissue_mask(bscan, **self.model_dump(exclude={"rule", "refine", "median_px"}))
            return surface_of(mask, self.median_px), bool(mask.any())
        if not (traced and self.refine):
            traced = trace_surface(bscan, refine=self.refine)
        return traced.rows, not np.isnan(traced.support)
