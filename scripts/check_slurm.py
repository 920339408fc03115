"""Check that a sweep through Slurm survives a logout and equals the sequential run.

scripts/one_node_slurm.sh python scripts/check_slurm.py
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import octdl
from octdl.data.simulate import simulate

SWEEP = [
    *("-m", "method=resnet,contours", "seed=0,1", "fold=0,1", "split.folds=2"),
    *("method.input_size=[32,16]", "trainer.max_epochs=3"),
]
SLURM = ["hydra/launcher=slurm", "hydra.launcher.cpus_per_task=1", "hydra.launcher.mem_gb=2"]


def queue():
    command = ["squeue", "--noheader", "--array"]
    return subprocess.run(command, capture_output=True, check=True).stdout.splitlines()


def main(folder):
    os.environ["OMP_NUM_THREADS"] = "1"  # the last digits of a sum follow the number of threads
    simulate(folder, patients=12, frames=3, depth_px=96, width_px=160, seed=0)
    train = [sys.executable, "-m", "octdl", "train", folder, *SWEEP, "--out"]
    subprocess.run([*train, folder / "sequential"], check=True, capture_output=True)

    first = subprocess.Popen([*train, folder / "slurm", *SLURM], start_new_session=True)
    while not queue():
        assert first.poll() is None
        time.sleep(0.2)
    os.killpg(first.pid, signal.SIGHUP)
    first.wait()
    print(f"Logged out with {len(queue())} jobs in the queue.", flush=True)
    subprocess.run([*train, folder / "slurm", *SLURM], check=True, stdout=subprocess.DEVNULL)

    assert len(list(folder.glob("slurm/launches/*"))) == 1, "fits were submitted twice"
    expected, found = (octdl.Study(folder / name).predictions for name in ("sequential", "slurm"))
    pd.testing.assert_frame_equal(found, expected, check_exact=True)
    print(f"Nothing was submitted twice, and all {len(found)} predictions are identical.")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name))
