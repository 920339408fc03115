"""What tests in several folders need."""

import os
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import tifffile
from scipy.special import softmax
from torch import nn

from octdl import Study
from octdl.data.audit import findings
from octdl.data.labels.disease import as_positive, disease_classes
from octdl.data.labels.source import COLUMNS, Source
from octdl.data.labels.table import read_label_table
from octdl.data.scans.bscan import LabelledScans
from octdl.data.scans.loading import SCAN_COLUMNS, ScanLoader
from octdl.data.scans.store import Store
from octdl.data.splits.folds import make_splits
from octdl.evaluation.aggregation import has_one_label, units_by_level
from octdl.evaluation.outcomes import Outcomes
from octdl.study.config.compose import composed
from octdl.study.config.settings import JobSettings
from octdl.study.storage.consistency import digest_of_data
from octdl.study.storage.fits import Fit
from octdl.study.storage.folder import StudyFolder

ACCELERATOR = os.environ.get("OCTDL_TEST_ACCELERATOR", "cpu")
QUICK_RESNET = [
    "method=resnet",
    "method.input_size=[32,16]",
    "method.roi.count=8",
    "trainer.max_epochs=2",
    f"trainer.accelerator={ACCELERATOR}",
    "split.folds=3",
]
QUICK_AUTO = [
    "method=auto",
    "method.backbone=test_vit",
    "method.pretrained=false",
    "method.most_patches=18",
    "method.views=3",
    "trainer.max_epochs=3",
    f"trainer.accelerator={ACCELERATOR}",
    "split.folds=3",
]
QUICK_XCEPTION = [
    "method=xception",
    "method.backbone=test_resnet",
    "method.pretrained=false",
    "method.input_size=32",
    "method.roi.depth_px=48",
    "method.roi.width_px=64",
    "trainer.max_epochs=2",
    f"trainer.accelerator={ACCELERATOR}",
    "split.folds=3",
]


def tissue(shape=(96, 160), top=30, seed=0):
    """An 8-bit B-scan of dark air above speckled tissue."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(0, 30, shape, np.uint8)
    pixels[top:] = rng.integers(120, 220, pixels[top:].shape, np.uint8)
    return pixels


def write_data(folder, images, labels):
    """Save each image as its own patient's TIFF, and return the label table."""
    folder.mkdir(exist_ok=True)
    names = [f"{index:03}.tif" for index in range(len(images))]
    for name, image in zip(names, images, strict=True):
        tifffile.imwrite(folder / name, image, photometric="minisblack")
    table = pd.DataFrame({"path": names, "label": labels, "patient": names})
    table.to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


@cache
def settings_of(*overrides):
    return JobSettings.of(composed(overrides))


def loaded(table_file, cache, *overrides):
    settings = settings_of(*overrides)
    rows = settings.data.label_table(Source(table_file), True).rows
    return ScanLoader(rows, Store(cache, settings.data.surface), settings.data).load()


def stored(table_file, cache, *overrides):
    """The table's B-scans, as the driver would hand them out."""
    data = loaded(table_file, cache, *overrides)
    labels = data.scans["label"].factorize(sort=True)[0]
    return LabelledScans(data.bscans, labels, units_by_level(data.scans))


def snapshot(folder):
    """Each file's modification time and content."""
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in files}


def outcomes(seed=0, *, patients=12, classes=2, seeds=2, folds=3, skill=1.0, most_frames=4):
    """Random decisions on the same patients whatever the `seed`. Some have two classes."""
    layout, rng = np.random.default_rng(patients), np.random.default_rng(seed)
    patient = np.arange(patients).repeat(layout.integers(1, most_frames + 1, patients))
    label = (patient + (layout.random(len(patient)) < 0.15)) % classes
    fold = np.concatenate([layout.permutation(patients)[patient] % folds for _ in range(seeds)])
    label, shape = np.tile(label, seeds), (len(fold), classes)
    logits = (skill * np.eye(classes)[label] + rng.normal(size=shape)).round()  # with ties
    probabilities = softmax(logits, axis=1).round(9)
    return Outcomes(
        seed=np.arange(seeds).repeat(len(patient)),
        fold=fold,
        unit=np.tile(np.arange(len(patient)), seeds),
        patient=np.tile(patient, seeds),
        label=label,
        predicted=probabilities.argmax(axis=1),
        probabilities=probabilities,
        positive=1,
    )


def scored_study(folder, table, methods, *, seeds=1, folds=3, frames=1, settings=()):
    """A study of random scores, without scans or training. `methods` maps names to skills."""
    folder.mkdir(exist_ok=True)
    for path in table["path"]:
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).touch()
    table.to_csv(folder / "labels.csv", index=False)
    labels = read_label_table(Source(folder), classes=dict(settings))
    scans = labels.rows.merge(pd.DataFrame({"frame": range(frames)}), how="cross")
    scans = scans.assign(position=scans["frame"])[list(SCAN_COLUMNS)]
    study, sources = StudyFolder(folder / "study"), labels.rows[list(COLUMNS)].assign(digest="")
    description = {
        "data_digest": digest_of_data(labels, sources),
        "classes": labels.classes,
        "positive": as_positive(disease_classes(labels.classes)),
        "left_out": labels.left_out_counts,
        "has_patients": True,
    }
    study.save_data(description, sources, scans, labels, pd.DataFrame(columns=findings.COLUMNS))
    split = settings_of(f"split.folds={folds}").split
    label, rng = pd.Index(labels.classes).get_indexer(scans["label"]), np.random.default_rng(0)
    levels = {k: units for k, units in units_by_level(scans).items() if has_one_label(units, label)}
    protocol, digest = f"patient_kfold{folds}", study.description()["data_digest"]
    patient, truth = scans["patient"].factorize()[0], np.eye(len(labels.classes))[label]
    for seed, (name, skill) in product(range(seeds), methods.items()):
        study.save_splits(protocol, seed, make_splits(scans, split, seed))
        for fold, sides in study.splits(protocol, seed).groupby("fold"):
            roles = scans["patient"].map(sides.set_index("patient")["role"]).to_numpy()
            noise = rng.normal(size=(2, *truth.shape))
            scores = softmax(skill * truth + noise[0] + noise[1][patient], axis=1)
            parts = []
            for role, (level, units) in product(("val", "test"), levels.items()):
                means = pd.DataFrame(scores[roles == role]).groupby(units[roles == role]).mean()
                part = pd.concat([means.add_prefix("p"), means.add_prefix("plain")], axis=1)
                parts.append(part.reset_index(names="unit").assign(role=role, level=level))
            fit = Fit(
                name=name,
                protocol=protocol,
                seed=seed,
                fold=fold,
                scheme="kfold",
                settings={"skill": skill},
                data_digest=digest,
            )
            study.fits.save_scores(fit, pd.concat(parts))
            study.fits.mark_planned(fit)
            details = {"remarks": {}, "versions": {"octdl": "0"}, "summary": "", "citation": ""}
            study.fits.mark_finished(fit, details)
    return Study(study.path)


def auc_by_pairs(patients, scores, is_diseased, within):
    """Over every pair of a diseased and a healthy row, of two patients, that agree in `within`."""
    table = pd.DataFrame(
        {"patient": patients, "score": scores, "sick": is_diseased, "within": within}
    )
    table["w"] = 1 / table.groupby(["patient", "sick"])["score"].transform("size")
    pairs = table[table["sick"]].merge(table[~table["sick"]], on="within")
    pairs = pairs[pairs["patient_x"] != pairs["patient_y"]]
    order = np.sign(pairs["score_x"] - pairs["score_y"])
    return np.average((order + 1) / 2, weights=pairs["w_x"] * pairs["w_y"])


def tiny_network(outputs=2):
    return nn.Sequential(
        nn.Conv2d(1, 4, 3, 2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(16, outputs),
    )
