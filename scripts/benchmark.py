"""Time whole commands against their baselines, and print the table of docs/performance.md.

Every side is a fresh process, timed from its start to its end. A study has five folds, and all
sides have the same network, folds, batch size and epochs, with no pretrained weights and no
test-time augmentation.

With --accelerator cuda, the default is the two studies against the expert, on more scans.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import imagecodecs
import numpy as np
import pandas as pd
from PIL import Image

import octdl
from octdl.data.scans.store import Store
from octdl.data.scans.surfaces import SurfaceSettings
from octdl.data.simulate import simulate
from octdl.io.settings import ReaderSettings

# Frames per phantom volume, of which there are 20, and epochs.
WORK = {
    "cpu": {"resnet": (4, 5), "xception": (4, 3)},
    "cuda": {"resnet": (25, 10), "xception": (25, 10)},
}
SETTINGS = {
    "resnet": ["method.plateau=null", "method.flip=false"],
    "xception": [
        "method.pretrained=false",
        "method.tta_draws=0",
        "method.cosine=false",
        "method.roi.min_width_share=1",
    ],
}
LEARNING_RATE = {"resnet": 1e-3, "xception": 1e-4}
BASELINES = Path(__file__).with_name("baselines.py")
OCTDL = "-m", "octdl"


def as_png(volumes: Path) -> Path:
    """The table of the same scans as one file per B-scan, in `png` beside them."""
    rows, folder = [], volumes.with_name("png")
    folder.mkdir()
    for volume in pd.read_csv(volumes).itertuples():
        for frame, pixels in enumerate(octdl.read(volumes.parent / volume.path).pixels):
            name = f"{Path(volume.path).stem}_{frame}.png"
            Image.fromarray(pixels).save(folder / name)
            rows.append({"path": name, "label": volume.label, "patient": volume.patient})
    pd.DataFrame(rows).to_csv(folder / "frames.csv", index=False)
    return folder / "frames.csv"


def phantom_as_png(folder: Path, frames: int) -> Path:
    """So that the obvious loader need not decode a whole stack per draw."""
    return as_png(simulate(folder, patients=15, frames=frames, depth_px=512, width_px=1000, seed=0))


def run(*arguments) -> tuple[float, str]:
    """The seconds that Python takes, and the last word that it prints."""
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started, ["", *done.stdout.split()][-1]


def quickest(*arguments) -> float:
    return min(run(*arguments)[0] for _ in range(3))


def row(work: str, baseline: str, theirs_s: float, ours_s: float, note: str = "") -> None:
    figures = f"{theirs_s:.2f} | {ours_s:.2f} | {theirs_s / ours_s:.2f}x"
    print(f"| {work} | {baseline} | {figures} | {note} |", flush=True)


def study(method: str, arguments: argparse.Namespace, folder: Path) -> None:
    frames, epochs = WORK[arguments.accelerator][method]
    table = arguments.data or phantom_as_png(folder / "data", frames)
    epochs, device = arguments.epochs or epochs, arguments.accelerator
    settings = [f"trainer.max_epochs={epochs}", f"trainer.accelerator={device}"]
    settings += [f"method={method}", f"method.patience={epochs}", *SETTINGS[method]]
    settings += [f"method.learning_rate={(rate := LEARNING_RATE[method])}"]
    ours_s, theirs = [], defaultdict(list)
    for out in (folder / f"study{number}" for number in range(arguments.repeats)):
        ours_s.append(run(*OCTDL, "train", table, "--out", out, *settings, *arguments.settings)[0])
        for side in arguments.sides:
            theirs[side].append(run(BASELINES, side, method, table, out, epochs, rate, device))
    results = octdl.Study(out)
    auc = results.table("folds").query("level == 'bscan' and metric == 'auc'")["value"].mean()
    work = f"`{method}`, {len(results.predictions)} B-scans, {epochs} epochs"
    for side, runs in theirs.items():
        theirs_s, aucs = np.array(runs, float).T
        ratios = ", ".join(f"{x:.2f}" for x in theirs_s / ours_s)
        note = f"AUC {aucs[-1]:.2f} and {auc:.2f}; by round {ratios}"
        row(work, side, np.median(theirs_s), np.median(ours_s), note)


def store(arguments: argparse.Namespace, folder: Path) -> None:
    table = phantom_as_png(folder / "data", frames=25)
    files = [table.parent / path for path in pd.read_csv(table)["path"]]
    scans = [(str(file), ReaderSettings()) for file in files]
    surface = SurfaceSettings()

    def seconds() -> np.ndarray:
        with TemporaryDirectory(dir=folder) as cache, ThreadPoolExecutor(os.cpu_count()) as pool:
            marks = [time.perf_counter()]
            list(pool.map(lambda file: imagecodecs.png_decode(file.read_bytes()).shape, files))
            marks.append(time.perf_counter())
            store = Store(Path(cache), surface)
            volumes = store.decoded(dict(zip(store.digests(scans), scans, strict=True))).values()
            marks.append(time.perf_counter())
            store.measured([(volume, volume.shape[1:], None) for volume in volumes])
            return np.diff([*marks, time.perf_counter()])

    decoding, storing, measuring = np.median([seconds() for _ in range(5)], axis=0)
    row(f"Storing {len(files)} PNGs", "decoding alone", decoding, storing)
    measured = "The same with surfaces and the audit's measures"
    row(measured, "decoding alone", decoding, storing + measuring)


def start(arguments: argparse.Namespace, folder: Path) -> None:
    table = simulate(folder / "data", patients=30, frames=6, depth_px=256, width_px=512, seed=0)
    command = *OCTDL, "train", table, "--out", folder / "study", "method=resnet"
    command += "trainer.max_epochs=1", "method.input_size=[32,16]"
    run(*command)
    lightning_s, torch_s = (quickest("-c", f"import {x}") for x in ("pytorch_lightning", "torch"))
    row("A repeated `train`", "importing Lightning", lightning_s, quickest(*command))
    row("`octdl --help`", "importing torch", torch_s, quickest(*OCTDL, "--help"))


def paths(arguments: argparse.Namespace, folder: Path) -> None:
    """Time each special path against the same work without it."""
    table = simulate(folder / "data", patients=15, frames=4, depth_px=512, width_px=1000, seed=0)
    settings = "method=resnet", "fold=0", "trainer.max_epochs=3"
    untuned = "-c", "import sys, octdl.cli; octdl.cli.main(sys.argv[1:])"
    seconds = [
        [run(*x, "train", table, "--out", folder / f"{n}{x[0]}", *settings)[0] for n in range(2)]
        for x in (untuned, OCTDL)
    ]
    row("One fold of `resnet`", "the allocator untuned", *np.min(seconds, axis=1))

    command, unstamped = (*OCTDL, "train", table, "--out", folder / "0-m", *settings), []
    for _ in range(3):
        shutil.rmtree(folder / "0-m/cache/stamps")
        unstamped.append(run(*command)[0])
    row("A repeated `train`", "no stamp", min(unstamped), quickest(*command))


def main() -> None:
    parts = ["resnet", "xception", "store", "start", "paths"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts)
    parser.add_argument(
        "--sides",
        nargs="+",
        choices=["obvious", "expert", "compiled"],
        help="compiled is expert with torch.compile",
    )
    parser.add_argument("--data", type=Path, help="a table of 8-bit images in two classes")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--repeats", type=int, default=1, help="of a study; the sides take turns")
    parser.add_argument("--accelerator", choices=WORK, default="cpu")
    parser.add_argument("--settings", nargs="+", default=[], help="octdl's, such as processes=5")
    arguments = parser.parse_args()
    on_cpu = arguments.accelerator == "cpu"
    arguments.parts = arguments.parts or (parts if on_cpu else list(SETTINGS))
    arguments.sides = arguments.sides or (["obvious", "expert"] if on_cpu else ["expert"])

    print(f"{platform.machine()}, {os.cpu_count()} cores, {arguments.accelerator}\n")
    print("| Work | Baseline | Baseline, s | octdl, s | Ratio | |\n|---|---|---|---|---|---|")
    for part in arguments.parts:
        with TemporaryDirectory() as name:
            if part in SETTINGS:
                study(part, arguments, Path(name))
            else:
                {"store": store, "start": start, "paths": paths}[part](arguments, Path(name))


if __name__ == "__main__":
    main()
