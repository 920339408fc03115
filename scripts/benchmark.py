"""Time one fold of octdl against the obvious code, on the same network, split and epochs.

Each side runs in a fresh process, and is timed from the scan files to the test scores. octdl's
time includes building its store, and writing its logs, model and tables. Imports are not timed,
and neither side uses pretrained weights or test-time augmentation.
"""

import argparse
import multiprocessing
import platform
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import obvious
import pandas as pd
import torch
from PIL import Image

import octdl
from octdl.data.simulate import simulate
from octdl.study.driver import train

# Frames per phantom volume and epochs: the obvious code then takes a few minutes on two cores.
WORK = {"resnet": (8, 5), "xception": (4, 4)}
SETTINGS = {"resnet": [], "xception": ["method.pretrained=false", "method.tta_draws=0"]}


def phantom_as_png(folder: Path, frames: int) -> Path:
    """One file per B-scan, so that the obvious loader need not decode a whole stack per draw."""
    volumes = simulate(folder, patients=15, frames=frames, depth_px=512, width_px=1000, seed=0)
    rows = []
    for volume in pd.read_csv(volumes).itertuples():
        for frame, pixels in enumerate(octdl.read(folder / volume.path).pixels):
            name = f"{Path(volume.path).stem}_{frame}.png"
            Image.fromarray(pixels).save(folder / name)
            rows.append({"path": name, "label": volume.label, "patient": volume.patient})
    pd.DataFrame(rows).to_csv(folder / "frames.csv", index=False)
    return folder / "frames.csv"


def timed(work, *arguments) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def seconds_in_fresh_process(work, *arguments) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(timed, work, *arguments).result()


def compare(method: str, table: Path | None, epochs: int, accelerator: str, folder: Path) -> str:
    table = table or phantom_as_png(folder / "phantom", WORK[method][0])
    overrides = [
        f"method={method}",
        "fold=0",
        f"trainer.max_epochs={epochs}",
        f"trainer.accelerator={accelerator}",
        f"method.patience={epochs}",
        *SETTINGS[method],
    ]
    ours = seconds_in_fresh_process(train, table, folder / "study", overrides)
    splits = octdl.Study(folder / "study").splits.query("fold == 0")
    scans = pd.read_csv(table, dtype=str).merge(splits[["patient", "role"]])
    scans["path"] = [table.parent / path for path in scans["path"]]
    theirs = seconds_in_fresh_process(obvious.run, method, scans, epochs, accelerator, folder)
    return (
        f"| {method} | {len(scans)} | {epochs} | {theirs:.1f} | {ours:.1f} | {theirs / ours:.2f}x |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a table of 8-bit images; default: the phantom")
    parser.add_argument("--method", choices=WORK, help="default: both")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--accelerator", default="cpu")
    arguments = parser.parse_args()

    rows = []
    for method in [arguments.method] if arguments.method else WORK:
        epochs = arguments.epochs or WORK[method][1]
        with tempfile.TemporaryDirectory() as name:
            rows.append(compare(method, arguments.data, epochs, arguments.accelerator, Path(name)))
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    print("| Method | B-scans | Epochs | Obvious, s | octdl, s | Ratio |")
    print("|---|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
