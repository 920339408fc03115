"""Which new scans a study already has."""

from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from octdl.data.audit.copies import find_copies
from octdl.data.audit.findings import load_measurements
from octdl.data.labels.spelling import patient_keys
from octdl.data.scans.loading import ScanLoader
from octdl.data.scans.store import Store
from octdl.deploy.model import Model
from octdl.errors import InputError
from octdl.methods.bundle import read_seen, seen_key
from octdl.scratch import scratch_for_scans
from octdl.study.storage.folder import StudyFolder

PATIENT, COPY = "a patient of the study", "shares a picture with the study"


def overlap_with(
    study: StudyFolder, model: Model, rows: pd.DataFrame, has_patients: bool, scratch: Path
) -> pd.Series:
    """Say why each row must be left out, if it must. A copy excludes its whole patient."""
    old = study.loaded(surface := model.manifest.surface.model_dump())
    sources = study.table("sources.csv")
    is_seen = sources["digest"].map(seen_key).isin(read_seen(model.path).keys())
    if not is_seen.any():
        raise InputError(f"{model.path} was not exported from {study.path}: they share no scan.")
    readers = {x["scanner"]: x["reader"].model_dump() for x in rows.to_dict("records")}
    plain = {"reader": {}, "scanners": readers, "resample": False}
    settings = study.data_settings(surface).model_copy(update=plain)

    # Patients who were reserved for a final test never reached the model.
    used = old.scans["patient"].isin(sources["patient"][is_seen]).to_numpy()
    old = replace(old, scans=old.scans[used], bscans=list(compress(old.bscans, used)))
    with scratch_for_scans(scratch) as cache:
        new = ScanLoader(rows, Store(cache, settings.surface), settings).load(tolerant=True)
        # Each side is one owner, so only pairs across the two are looked for.
        sides = [
            x.scans.assign(patient=side, label="", path=side + x.scans["path"])
            for side, x in (("a", old), ("b", new))
        ]
        bscans = [*old.bscans, *new.bscans]
        quality = load_measurements(bscans)["quality"]
        pairs = find_copies(pd.concat(sides, ignore_index=True), bscans, quality).to_numpy()
    across = pairs[(pairs >= len(old.bscans)).sum(axis=1) == 1].max(axis=1, initial=0)
    copied = rows["patient"].isin(new.scans["patient"].iloc[across - len(old.bscans)])
    keys = patient_keys([*rows["patient"], *old.scans["patient"]])
    known = rows["patient"].map(keys).isin(old.scans["patient"].map(keys)) & has_patients
    return pd.Series(np.select([known, copied], [PATIENT, COPY], ""), rows.index)
