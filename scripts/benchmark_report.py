"""Time `octdl report` on random scores for 100,000 B-scans, five methods and three seeds.

python scripts/benchmark_report.py [--classes 4] [--patients 5000 --files 100000]
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers import scored_study

BSCANS = 100_000


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"classes": 2, "patients": 180, "files": 250}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    files = np.arange(arguments.files)
    table = pd.DataFrame(
        {
            "path": [f"scans/volume_{file:06}.tif" for file in files],
            "label": [
                f"class {file % (arguments.patients + 1) % arguments.classes}" for file in files
            ],
            "patient": [f"patient {file % arguments.patients}" for file in files],
        }
    )
    methods = {f"method {number}": 1 + number / 2 for number in range(5)}
    with TemporaryDirectory() as folder:
        frames = BSCANS // arguments.files
        study = scored_study(Path(folder), table, methods, seeds=3, folds=5, frames=frames)
        started = time.perf_counter()
        command = [sys.executable, "-m", "octdl", "report", study.path]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds, size = time.perf_counter() - started, (study.path / "report.html").stat().st_size
    print(f"{seconds:.1f} s, and a page of {size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
