"""What tests in several folders need."""

import numpy as np
import pandas as pd
import tifffile

from octdl.data.scans import LabelledScans, expand_to_bscans
from octdl.data.store import Store, SurfaceSettings
from octdl.data.table import read_label_table
from octdl.evaluation.aggregation import units_by_level

SURFACE = SurfaceSettings(smooth_px=21, opening_px=1, min_object_px=500, median_px=69)
QUICK_RESNET = [
    "method=resnet",
    "method.input_size=[32,16]",
    "method.learning_rate=1e-3",
    "trainer.max_epochs=2",
    "trainer.accelerator=cpu",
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
    "trainer.accelerator=cpu",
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


def stored(table_file, cache):
    """The table's B-scans, as the driver would hand them out."""
    table = read_label_table(table_file, columns={}, classes={})
    store = Store(cache, SURFACE)
    digests = store.digests(list(table.rows["file"]))
    rows = table.rows.assign(digest=table.rows["file"].map(digests))
    scans, bscans = expand_to_bscans(rows, store.add(digests))
    labels = pd.Index(table.classes).get_indexer(scans["label"])
    return LabelledScans(bscans, labels, units_by_level(scans))


def snapshot(folder):
    """Each file's modification time and content."""
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in files}
