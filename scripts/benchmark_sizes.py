"""Time every command and method on few and many B-scans, and on narrow and wide ones.

Commands are timed as whole processes. Methods are timed by their fit's own record, for one fold.
Networks train for one epoch from random weights: xception as ResNet-18 without test-time
augmentation, and on the small frames both at 32 px.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from benchmark import OCTDL, as_png, run

import octdl
from octdl.data.simulate import simulate
from octdl.files import read_json
from octdl.study.config.compose import options

# Patients, of whom a third have two volumes; frames; depth; width.
SIZES = {
    "50 of 256×32": (19, 2, 256, 32),
    "50 of 512×4000": (19, 2, 512, 4000),
    "50,000 of 64×64": (375, 100, 64, 64),
}
SETTINGS = {
    "auto": ["method.pretrained=false"],
    "resnet": ["method.roi.count=8"],
    "xception": ["method.backbone=resnet18", "method.pretrained=false", "method.tta_draws=0"],
}
SMALL = {
    "resnet": ["method.roi.count=1", "method.input_size=[32,32]"],
    "xception": ["method.roi.depth_px=64", "method.roi.width_px=64", "method.input_size=32"],
}


def measure(size, methods, png, folder):
    patients, frames, depth, width = SIZES[size]
    table = simulate(
        folder, patients=patients, frames=frames, depth_px=depth, width_px=width, seed=0
    )
    table, scans = (as_png(table), folder / "png") if png else (table, folder / "scans")
    study, model = folder / "study", folder / "model"
    yield "`inspect`", run(*OCTDL, "inspect", table, "--out", folder / "check")[0]
    common = ["fold=0", "trainer.max_epochs=1"]
    for number, method in enumerate(methods):
        own = SETTINGS.get(method, []) + (SMALL.get(method, []) if depth == 64 else [])
        settings = [*common, f"method={method}", f"name={method}", *own]
        if number:
            octdl.train(table, study, settings)
        else:
            command = *OCTDL, "train", table, "--out", study, *settings
            yield f"`train method={method}`, from the files", run(*command)[0]
            yield "The same again", run(*command)[0]
        record = read_json(next(study.glob(f"fits/*/*/{method}/*/fit.json")))
        yield f"A fit of `{method}`", record["seconds"]
    yield "`report`", run(*OCTDL, "report", study)[0]
    yield "`export`", run(*OCTDL, "export", study, "--method", methods[0], "--out", model)[0]
    yield "`predict`", run(*OCTDL, "predict", model, scans, "--out", folder / "out")[0]
    started = time.perf_counter()
    octdl.load_model(model).predict(scans)
    yield "`model.predict`", time.perf_counter() - started


def main():
    every = ["resnet", *sorted(set(options("method")) - {"resnet", "auto_quick"})]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=range(len(SIZES)), help="from 0")
    parser.add_argument("--methods", nargs="+", default=every, help="the first is exported")
    parser.add_argument("--png", action="store_true", help="a file per B-scan, not per volume")
    arguments, seconds = parser.parse_args(), {}
    for size in (list(SIZES)[number] for number in arguments.sizes):
        with TemporaryDirectory() as name:
            for work, taken in measure(size, arguments.methods, arguments.png, Path(name)):
                seconds.setdefault(size, {})[work] = taken
                print(f"{size}: {work}: {taken:.1f} s", flush=True)
    print(pd.DataFrame(seconds).round(1).to_string())


if __name__ == "__main__":
    main()
