"""Time `octdl inspect` on 10,000 and 100,000 small phantom B-scans with planted copies.

python scripts/benchmark_audit.py
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import tifffile
from PIL import Image

import octdl
from octdl.data.audit import findings
from octdl.data.simulate import simulate

COPIES = 100
FRAMES = 100


def plant(table, folder):
    """Save random frames again, rescaled, flipped and as JPEG, each under a new patient."""
    rng, rows = np.random.default_rng(0), []
    for number, source in enumerate(rng.choice(table["path"], COPIES, replace=False)):
        frame = tifffile.imread(folder / source, key=int(rng.integers(FRAMES)))
        image = Image.fromarray(frame[:, :: rng.choice([1, -1])])
        size = (rng.uniform(0.6, 1.5) * np.array(image.size)).astype(int)
        image.resize(tuple(size)).save(folder / f"copy{number}.jpg", quality=80)
        rows.append(
            {"path": f"copy{number}.jpg", "label": "normal", "patient": number, "of": source}
        )
    return pd.DataFrame(rows)


def measure(bscans):
    search_s, find_copies = [], findings.find_copies

    def timed(*arguments):
        started = time.perf_counter()
        copies = find_copies(*arguments)
        search_s.append(time.perf_counter() - started)
        return copies

    with TemporaryDirectory() as name, patch.object(findings, "find_copies", timed):
        folder, patients = Path(name), bscans // FRAMES * 3 // 4
        file = simulate(folder, patients=patients, frames=FRAMES, depth_px=64, width_px=96, seed=0)
        planted = plant(table := pd.read_csv(file), folder)
        pd.concat([table, planted]).to_csv(file, index=False)
        started = time.perf_counter()
        found = octdl.inspect(file, folder / "out").findings.query("kind == 'duplicate'")
        total_s = time.perf_counter() - started
    pairs, truth = (
        set(map(frozenset, x.to_numpy()))
        for x in (found[["path", "other_path"]], planted[["path", "of"]])
    )
    print(
        f"{bscans:,} B-scans: {total_s:.1f} s, of which {search_s[0]:.1f} s to search. "
        f"Found {len(pairs & truth)} of {COPIES} copies, and {len(pairs - truth)} false ones."
    )


if __name__ == "__main__":
    for count in (10_000, 100_000):
        measure(count)
