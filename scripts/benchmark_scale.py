"""Time a whole study of 9,500 and of 95,000 small B-scans, with its peak private memory (Linux).

python scripts/benchmark_scale.py
"""

import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from octdl.data.simulate import simulate

FRAMES = 95
SWEEP = [
    *("-m", "method=resnet,contours", "split.scheme=holdout", "split.folds=1"),
    *("method.roi.count=1", "method.input_size=[16,16]", "method.batch_size=128"),
    "trainer.max_epochs=1",
]


def measure(bscans):
    with TemporaryDirectory() as name:
        patients = bscans // FRAMES * 3 // 4
        simulate(Path(name), patients=patients, frames=FRAMES, depth_px=64, width_px=64, seed=0)
        started, peak_kb = time.perf_counter(), 0
        command = [
            sys.executable,
            "-m",
            "octdl",
            "train",
            name,
            "--out",
            Path(name, "study"),
            *SWEEP,
        ]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak_kb = max([peak_kb, *map(int, re.findall(r"RssAnon:\s+(\d+)", status))])
            time.sleep(0.1)
        assert not process.returncode
        print(
            f"{bscans:,} B-scans: {time.perf_counter() - started:.0f} s, {peak_kb / 1024:,.0f} MiB"
        )


if __name__ == "__main__":
    for count in (9_500, 95_000):
        measure(count)
