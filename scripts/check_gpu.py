"""Check that a GPU gives the CPU's scores, and time it.

python scripts/check_gpu.py [DEVICE]    the device is cuda, unless you name another such as mps

Each network trains briefly on the phantom, from random weights, so nothing is downloaded. Its
scores from the device are compared with those of the exported model on the CPU. For CUDA,
`benchmark.py` then times studies against the expert's.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import octdl
from octdl.data.simulate import simulate

TOLERANCE = 1e-3
SETTINGS = {
    "resnet": ["trainer.max_epochs=3"],
    "xception": ["trainer.max_epochs=10", "method.pretrained=false", "method.tta_draws=1"],
    "auto": ["method.pretrained=false"],
}


def differences(method, data, device):
    """Return how far the study's scores and a model's on the device are from the CPU's."""
    settings = [f"method={method}", f"trainer.accelerator={device}", "fold=0", *SETTINGS[method]]
    rows = octdl.train(data, data / f"{method}_study", settings).predictions
    model = octdl.export(data / f"{method}_study", data / method)
    files = [data / path for path in rows["path"].unique()]
    on_cpu, on_device = (octdl.load_model(model, device=x).predict(files) for x in (None, device))
    return abs(on_cpu - rows.filter(like="p_").to_numpy()).max(), abs(on_cpu - on_device).max()


def time_encoder(data, device):
    """Time `auto` from frames in memory to their patches, and then to their scores."""
    model = octdl.load_model(data / "auto", device=device)
    frames = np.concatenate([octdl.read(x).pixels for x in sorted(data.glob("scans/*"))] * 5)
    model.predict(frames[:64])
    scans = [scan for part in model._frames(frames, "") for scan in part.scans]
    started = time.perf_counter()
    views, tiles = np.mean([x.shape[:2] for x in model.folds[0].outputs(scans)], axis=0)
    encoded = time.perf_counter()
    model.predict(frames)
    rates = len(frames) / np.diff([started, encoded, time.perf_counter()])
    print(f"auto encodes {rates[0]:.0f} B-scans a second, in {views:g} views of {tiles:g} tiles.")
    print(f"model.predict scores {rates[1]:.0f} a second.", flush=True)


def main(device="cuda"):
    with TemporaryDirectory() as name:
        data = simulate(
            Path(name), patients=15, frames=5, depth_px=512, width_px=1000, seed=0
        ).parent
        found = {method: differences(method, data, device) for method in SETTINGS}
        for method, (study, model) in found.items():
            print(f"{method} is off the CPU by {study:.1e} in a study, {model:.1e} as a model.")
        time_encoder(data, device)
    if not np.max(list(found.values())) <= TOLERANCE:
        sys.exit(f"A score differs by more than {TOLERANCE}.")
    if device == "cuda":
        benchmark = Path(__file__).with_name("benchmark.py")
        subprocess.run([sys.executable, benchmark, "--accelerator", device], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
