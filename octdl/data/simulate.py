"""Writing a phantom data set: one file per site, and a label table."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tifffile

from octdl.errors import InputError
from octdl.files import write_csv
from octdl.imaging import phantom, phantom_fringes
from octdl.imaging.phantom_layers import TOP_LAYERS
from octdl.progress import in_parallel
from octdl.scratch import scratch_folder

# Patients take these in turn, so a third of them have both classes.
_SITES = (("normal",), ("tumour",), ("normal", "tumour"))
_MAX_VOXELS = 2**26  # per volume; simulating one takes some 70 bytes a voxel
_MIN_SIDE_PX = 16


def simulate(
    folder: Path,
    *,
    patients: int,
    frames: int,
    depth_px: int,
    width_px: int,
    seed: int,
    fringes: bool = False,
    top_layer: str | None = None,
) -> Path:
    """Write `folder/scans` and `folder/labels.csv`, and return the latter."""
    if min(patients, frames) < 1 or min(depth_px, width_px) < _MIN_SIDE_PX or seed < 0:
        raise InputError(
            f"--patients and --frames must be at least 1, --depth and --width at least "
            f"{_MIN_SIDE_PX}, and --seed at least 0."
        )
    if frames * depth_px * width_px > _MAX_VOXELS:
        raise InputError(f"--frames × --depth × --width may be at most {_MAX_VOXELS:,}.")
    table, scans = folder / "labels.csv", folder / "scans"
    for existing in (table, scans):
        if existing.exists():
            raise InputError(f"{existing} already exists. Simulate into another folder.")

    def write_patient(number: int) -> list[tuple[str, str, str]]:
        rng = np.random.default_rng([seed, number])
        patient, name = phantom.Patient.draw(rng), f"P{number + 1:03}"
        rows = []
        for label in _SITES[number % len(_SITES)]:
            disorder = phantom.draw_disorder(label == "tumour", rng)
            power, surface = phantom.backscatter(
                patient, disorder, (frames, depth_px, width_px), rng
            )
            if top_layer:
                power, surface = TOP_LAYERS[top_layer](power, surface, patient.noise_db, rng)
            file_name = f"{name}_{label}.{'npz' if fringes else 'tif'}"
            if fringes:
                spectra = phantom_fringes.simulate_fringes(
                    power,
                    surface,
                    scatterer_um=phantom_fringes.scatterer_um(disorder),
                    gvd_rad_per_mm=phantom_fringes.gvd_rad_per_mm(disorder),
                    noise_db=patient.noise_db,
                    rng=rng,
                )
                _write_fringes(draft / file_name, spectra)
            else:
                _write_stack(
                    draft / file_name, phantom.simulate_image(power, patient.noise_db, rng)
                )
            rows.append((f"{scans.name}/{file_name}", label, name))
        return rows

    with scratch_folder(folder) as draft:
        written = in_parallel(write_patient, range(patients), "Simulating")
        draft.rename(scans)
    rows = [row for patient_rows in written for row in patient_rows]
    write_csv(table, pd.DataFrame(rows, columns=["path", "label", "patient"]))
    return table


def _write_stack(file: Path, pixels: np.ndarray) -> None:
    tifffile.imwrite(
        file,
        pixels,
        imagej=True,
        resolution=(1 / phantom.LATERAL_UM, 1 / phantom.AXIAL_UM),
        metadata={"axes": "ZYX", "unit": "um", "spacing": phantom.FRAME_SPACING_UM},
    )


def _write_fringes(file: Path, spectra: np.ndarray) -> None:
    calibration, reference = phantom_fringes.system(spectra.shape[-1])
    sizes = {"axial_um": phantom.AXIAL_UM, "lateral_um": phantom.LATERAL_UM}
    arrays: dict[str, Any] = asdict(calibration) | sizes
    np.savez(file, fringes=spectra, background=reference, **arrays)
