"""Kill a sweep at 20 random moments, restart it each time, and compare it with an unbroken one.

python scripts/check_kills.py
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch

import octdl
from octdl.data.simulate import simulate

KILLS = 20
SWEEP = [
    *("-m", "method=resnet,contours", "split.folds=3", "method.input_size=[64,32]"),
    *(
        "method.learning_rate=2e-3",
        "method.patience=25",
        "method.min_steps=0",
        "method.roi.count=8",
        "method.plateau.epochs=4",
    ),
    *("trainer.max_epochs=60", "trainer.accelerator=cpu"),
]
# These fits are so short that they would otherwise end before their first checkpoint.
PROGRAM = (
    "import sys, octdl.cli, octdl.training.callbacks as x; x._SAVE_EVERY_S = 0;"
    "sys.exit(octdl.cli.main(sys.argv[1:]))"
)
PIPED = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
READERS = {
    ".json": lambda file: json.loads(file.read_bytes()),
    ".csv": pd.read_csv,
    ".npy": np.load,
    ".ckpt": lambda file: torch.load(file, weights_only=True),
}


def seconds_until_training(process):
    started = time.monotonic()
    next(line for line in process.stderr if b"fits to run" in line)
    return time.monotonic() - started


def main(folder):
    simulate(folder, patients=12, frames=4, depth_px=96, width_px=160, seed=0)
    train = [sys.executable, "-c", PROGRAM, "train", folder, *SWEEP, "--out"]
    unbroken = subprocess.Popen([*train, folder / "unbroken"], **PIPED)
    starting_s = seconds_until_training(unbroken)
    unbroken.communicate()
    training_s = sum(json.loads(x.read_bytes())["seconds"] for x in folder.glob("**/fit.json"))

    rng, resumed = np.random.default_rng(0), 0
    for _ in range(KILLS):
        process = subprocess.Popen([*train, folder / "killed"], **PIPED)
        if rng.random() < 0.2:  # while it reads, audits and splits
            time.sleep(rng.uniform(0.6, 1) * starting_s)
        else:
            seconds_until_training(process)
            time.sleep(rng.uniform(0, 2.5 * training_s / KILLS))
        assert process.poll() is None, "it ended before it could be killed"
        process.kill()
        process.wait()
        for file in folder.glob("killed/**/*"):
            READERS.get(file.suffix, str)(file)
        resumed += any(folder.glob("killed/**/*.ckpt"))
    finished = len(list(folder.glob("killed/**/fit.json")))
    subprocess.run([*train, folder / "killed"], check=True, capture_output=True)

    expected, found = (octdl.Study(folder / name).predictions for name in ("unbroken", "killed"))
    pd.testing.assert_frame_equal(found, expected, check_exact=True)
    print(
        f"{KILLS} kills, {resumed} with a checkpoint; {finished} of 6 fits were done by then. "
        f"All {len(found)} predictions are identical."
    )


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name))
