"""Compare both surface rules with reference masks, and time them.

    python scripts/benchmark_surface.py SCANS CATHETER SKIN

SCANS has NAME.tif and NAME_mask.png, whose last non-zero row in each column is the surface.
CATHETER has circular img/NAME.png and mask/NAME.tiff, whose first channel is the lumen.
SKIN has NAME.png and NAME_mask.png, whose first white row in each column is the surface.
"""

import sys
import timeit
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import octdl
from octdl.data.scans.surfaces import SurfaceSettings
from octdl.imaging import phantom
from octdl.imaging.phantom_layers import TOP_LAYERS
from octdl.imaging.polar import unwrap
from octdl.imaging.resampling import resample_frames


def errors(find, pixels, mask):
    filled = mask.any(axis=0)
    return np.abs(find(pixels) - (len(mask) - 1 - mask[::-1].argmax(axis=0)))[filled]


def passes(find, pairs):
    found = [errors(find, *pair) for pair in pairs]
    return f"{sum(x.mean() < 10 and np.percentile(x, 90) < 40 for x in found)} of {len(found)}"


def above(surface, depth):
    return np.arange(depth)[:, None] <= surface


def simulated(kind, seed):
    rng = np.random.default_rng(seed)
    patient = phantom.Patient.draw(rng)
    wall = phantom.backscatter(patient, rng.random(), (1, 512, 500), rng)
    power, surface = TOP_LAYERS[kind](*wall, patient.noise_db, rng)
    return phantom.simulate_image(power, patient.noise_db, rng)[0], above(surface[0], 512)


def main(scans, catheter, skin):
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
    sets = {"excised": flat, "skin": []}
    for file in sorted(skin.glob("*_mask.png")):
        line = np.array(Image.open(file).convert("L")) > 127
        pixels = octdl.read(file.with_name(file.name.replace("_mask", ""))).pixels[0]
        sets["skin"].append((pixels, above(line.argmax(axis=0), len(line)) & line.any(axis=0)))
    sets |= {kind: [simulated(kind, seed) for seed in range(1000, 1100)] for kind in TOP_LAYERS}
    for settings in ({}, {"refine": False}, {"rule": "otsu"}):

        def find(pixels, rule=SurfaceSettings(**settings)):  # noqa: B008
            return rule.find(pixels)[0]

        median_px = np.median(np.concatenate([errors(find, *pair) for pair in polar]))
        ms = 1000 * np.median(timeit.repeat(lambda find=find: find(timed), number=1, repeat=200))
        counts = "; ".join(f"{name} {passes(find, pairs)}" for name, pairs in sets.items())
        print(f"{settings or 'default'}: {counts}; catheter {median_px:g} px; {ms:.1f} ms")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
