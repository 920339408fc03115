"""Time the handcrafted features against a plain library loop that gives the same values.

With --paper-size, time a whole leave-one-patient-out study of `scores` instead: 180 patients,
182 sections of which 109 are diseased, and 9,289 B-scans.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import plain_features

import octdl
from octdl import features
from octdl.data.simulate import simulate
from octdl.imaging import phantom
from octdl.imaging.ribbon import flattened_tissue
from octdl.imaging.rois import flatten


def phantom_scans() -> list[np.ndarray]:
    rng, scans = np.random.default_rng(0), []
    for disorder in np.linspace(0, 1, 10):
        patient = phantom.Patient.draw(rng)
        power, _ = phantom.backscatter(patient, disorder, (1, 512, 1000), rng)
        scans.append(phantom.simulate_image(power, patient.noise_db, rng)[0])
    return scans


def milliseconds(function, inputs) -> tuple[float, np.ndarray]:
    function(inputs[0])  # loads compiled code
    rounds = []
    for _ in range(3):
        started = time.perf_counter()
        values = [function(x) for x in inputs]
        rounds.append(1000 * (time.perf_counter() - started) / len(inputs))
    return min(rounds), np.array(values)


def compare_features(scans: list[np.ndarray]) -> None:
    bands = [flatten(scan / 255, octdl.find_surface(scan), 30, 0)[0] for scan in scans]
    tissues = [flattened_tissue(scan / 255) for scan in scans]
    print("| Features | Plain, ms | octdl, ms | Ratio | Values that agree |\n|---|---|---|---|---|")
    for name, inputs in (("tile_features", bands), ("morphology", tissues)):
        plain_ms, expected = milliseconds(getattr(plain_features, name), inputs)
        our_ms, values = milliseconds(getattr(features, name), inputs)
        agree = np.isclose(values, expected, atol=1e-5).mean()
        print(
            f"| {name} | {plain_ms:.1f} | {our_ms:.2f} | {plain_ms / our_ms:.0f}x | {agree:.1%} |"
        )


def paper_size_study(folder: Path, fringes: bool) -> None:
    file = simulate(
        folder, patients=180, frames=52, depth_px=64, width_px=1000, seed=0, fringes=fringes
    )
    table = pd.read_csv(file)
    # Of the 60 patients with both classes, 2 keep both, 11 the normal site and 47 the tumour.
    paired = table[table["patient"].duplicated(keep=False)]
    normal, tumour = (paired.index[paired["label"] == name] for name in ("normal", "tumour"))
    table = table.drop([*normal[13:], *tumour[2:13]])
    table.assign(last_frame=50 + (np.arange(len(table)) < 7)).to_csv(file, index=False)
    started = time.perf_counter()
    study = octdl.train(file, folder / "study", ["experiment=photiou2025", "data.frame_step=1"])
    minutes = (time.perf_counter() - started) / 60
    folds = study.metrics["folds_done"][0]
    print(f"{len(study.predictions)} B-scans, {folds} folds: {minutes:.1f} minutes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="*", type=Path, help="8-bit B-scans; default: the phantom")
    parser.add_argument("--paper-size", choices=["images", "fringes"])
    arguments = parser.parse_args()
    if arguments.paper_size:
        with tempfile.TemporaryDirectory() as folder:
            paper_size_study(Path(folder), arguments.paper_size == "fringes")
    else:
        compare_features([octdl.read(x).pixels[0] for x in arguments.images] or phantom_scans())


if __name__ == "__main__":
    main()
