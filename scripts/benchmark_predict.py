"""Time `model.predict` on one raw 512×2234 frame, for one fold of each method.

python scripts/benchmark_predict.py [METHOD ...]    `resnet` is timed beside eager PyTorch
python scripts/benchmark_predict.py --memory        peak memory for 100 and 10,000 frames
"""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tifffile
import torch
from torch.nn.functional import interpolate

import octdl
from octdl.data.simulate import simulate
from octdl.study.config.compose import options

ROOT = Path(__file__).parents[1]
QUICK = ["fold=0", "split.folds=3", "trainer.max_epochs=1", "trainer.limit_train_batches=1"]
MAX_SECONDS, MAX_RUNS = 15, 300


@torch.no_grad()
def eager(network, frame):
    pixels = torch.from_numpy(frame).float() / 255
    strips = torch.stack(pixels[:, :2232].split(279, dim=1))[:, None]
    strips = strips[strips.mean((1, 2, 3)) > 0.7 * strips.mean()]
    images = interpolate(strips, (256, 128), mode="bilinear", antialias=True)
    return network(images).softmax(dim=1).mean(dim=0).numpy()


def timed(name, work):
    times = []
    for _ in range(3):
        work()
    while len(times) < MAX_RUNS and sum(times) < MAX_SECONDS:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    median, slow = 1000 * np.percentile(times, [50, 99])
    print(f"{name}: median {median:.1f} ms, 99th percentile {slow:.1f} ms, {len(times)} runs")
    return median


def speed(folder, methods):
    simulate(folder, patients=6, frames=1, depth_px=512, width_px=2234, seed=0)
    frame = octdl.read(folder / "scans/P001_normal.tif").pixels[0]
    for method in methods:
        random = ["method.pretrained=false"] if method.startswith(("xception", "auto")) else []
        octdl.train(folder, folder / f"{method}_study", [f"method={method}", *QUICK, *random])
        model = octdl.load_model(octdl.export(folder / f"{method}_study", folder / method))
        ours = timed(method, partial(model.predict, frame))
        if method == "resnet":
            network = octdl.load_model(model.path, device="cpu").folds[0].network
            network = network.to(memory_format=torch.contiguous_format).eval()
            np.testing.assert_allclose(eager(network, frame), model.predict(frame)[0], atol=1e-3)
            print(f"{timed('eager PyTorch', partial(eager, network, frame)) / ours:.1f}x")


def memory(folder):
    simulate(folder, patients=1, frames=10, depth_px=256, width_px=512, seed=0)
    frames = octdl.read(folder / "scans/P001_normal.tif").pixels
    program = (
        "import sys; from octdl.cli import main; main(sys.argv[1:]);"
        "print(*(line for line in open('/proc/self/status') if 'VmHWM' in line))"
    )
    for count in (100, 10_000):
        pages = (frames[number % len(frames)] for number in range(count))
        tifffile.imwrite(folder / "a.tif", pages, shape=(count, 256, 512), dtype="u1")
        arguments = (
            "predict",
            ROOT / "checkpoints/example",
            folder / "a.tif",
            "--out",
            folder / "out",
        )
        print(f"{count:,} frames", flush=True)
        subprocess.run([sys.executable, "-c", program, *arguments], check=True)


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        if sys.argv[1:] == ["--memory"]:
            memory(Path(name))
        else:
            speed(Path(name), sys.argv[1:] or options("method"))
