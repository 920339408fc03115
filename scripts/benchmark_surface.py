"""Compare both surface rules with reference masks, and time them.

    python scripts/benchmark_surface.py SCANS CATHETER

SCANS has NAME.tif and NAME_mask.png, whose last non-zero row in each column is the surface.
CATHETER has circular img/NAME.png and mask/NAME.tiff, whose first channel is the lumen.
"""

import sys
import timeit
from pathlib import Path

import numpy as np
import tifffile
from obvious import find_surface as otsu
from PIL import Image

import octdl
from octdl.imaging.polar import unwrap
from octdl.imaging.resampling import resample_frames


def errors(find, pixels, mask):
    filled = mask.any(axis=0)
    return np.abs(find(pixels) - (len(mask) - 1 - mask[::-1].argmax(axis=0)))[filled]


def main(scans, catheter):
    flat = [
        (
            octdl.read(file).pixels[0],
            np.array(Image.open(file.with_name(f"{file.stem}_mask.png"))) > 0,
        )
        for file in sorted(scans.glob("*.tif"))
    ]
    polar = []
    for file in sorted(catheter.glob("img/*.png")):
        lumen = tifffile.imread(catheter / "mask" / f"{file.stem}.tiff")[None, ..., 0] > 0
        mask = unwrap(lumen.astype(np.float32), None, None)[0] > 0.5
        polar.append((octdl.read(file, circular=True).pixels[0], mask))
    timed = resample_frames(flat[-1][0][None], (512, 1000))[0]
    for name, find in {"path": octdl.find_surface, "otsu": otsu}.items():
        found = [errors(find, *pair) for pair in flat]
        passes = sum(x.mean() < 10 and np.percentile(x, 90) < 40 for x in found)
        median_px = np.median(np.concatenate([errors(find, *pair) for pair in polar]))
        ms = 1000 * np.median(timeit.repeat(lambda find=find: find(timed), number=1, repeat=200))
        print(f"{name}: {passes} of {len(flat)} pass; catheter {median_px:g} px; {ms:.1f} ms")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
