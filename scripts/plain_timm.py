"""Plain timm recipes on a study's folds: whole scans at 224×224, without any of octdl.

    python scripts/plain_timm.py DATA STUDY --out DIR

DATA is a folder of single B-scans with `labels.csv`. Each recipe learns from a fold's training and
validation patients, and writes its test probabilities and seconds to `DIR/<recipe>.csv`.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import cross_entropy

RESNET, DINO = "resnet18.a1_in1k", "vit_small_patch14_dinov2.lvd142m"
EPOCHS, BATCH = 10, 32
# Without hardware for it, bf16 is emulated and slower than float32.
HAS_BF16 = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


def load(files):
    grey = np.stack([Image.open(file).convert("L").resize((224, 224)) for file in files])
    mean, sd = torch.tensor([timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD])
    images = (torch.from_numpy(grey)[:, None] / 255 - mean[:, None, None]) / sd[:, None, None]
    return images.contiguous(memory_format=torch.channels_last)


@torch.inference_mode()
def outputs(network, images):
    network.eval()
    with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BF16):
        return torch.cat([network(batch) for batch in images.split(BATCH)]).float()


def frozen(name, images, labels):
    size = {"img_size": 224} if name == DINO else {}
    features = outputs(timm.create_model(name, pretrained=True, num_classes=0, **size), images)

    def fit_and_score(train, test):
        logistic = LogisticRegression(class_weight="balanced", max_iter=1000)
        model = make_pipeline(StandardScaler(), logistic).fit(features[train], labels[train])
        return model.predict_proba(features[test])

    return fit_and_score


def fine_tuned(name, images, labels):
    def fit_and_score(train, test):
        counts = labels[train].bincount()
        network = timm.create_model(name, pretrained=True, num_classes=len(counts))
        network.to(memory_format=torch.channels_last)
        optimizer = torch.optim.AdamW(network.parameters(), fused=True)
        steps = EPOCHS * -(-len(train) // BATCH)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=steps)
        for _ in range(EPOCHS):
            for rows in train[torch.randperm(len(train))].tensor_split(steps // EPOCHS):
                flip = torch.rand(len(rows), 1, 1, 1) < 0.5
                batch = torch.where(flip, images[rows].flip(-1), images[rows])
                with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BF16):
                    logits = network(batch.contiguous(memory_format=torch.channels_last))
                optimizer.zero_grad()
                cross_entropy(logits.float(), labels[rows], 1 / counts).backward()
                optimizer.step()
                schedule.step()
        return outputs(network, images[test]).softmax(1).numpy()

    return fit_and_score


RECIPES = {
    "frozen_resnet18": (frozen, RESNET),
    "frozen_dinov2": (frozen, DINO),
    "fine_tuned_resnet18": (fine_tuned, RESNET),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--recipes", nargs="+", default=list(RECIPES), choices=RECIPES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    table = pd.read_csv(arguments.data / "labels.csv", dtype=str)
    splits = pd.read_csv(arguments.study / "splits.csv", dtype={"patient": str})
    numbers, classes = pd.factorize(table["label"], sort=True)
    arguments.out.mkdir(parents=True, exist_ok=True)

    for recipe in arguments.recipes:
        make, name = RECIPES[recipe]
        for seed in arguments.seeds:
            started, tables = time.perf_counter(), []
            torch.manual_seed(seed)
            images = load([arguments.data / path for path in table["path"]])
            fit_and_score = make(name, images, torch.from_numpy(numbers))
            for fold, split in splits[splits["seed"] == seed].groupby("fold"):
                tested = table["patient"].isin(split["patient"][split["role"] == "test"])
                train, test = (torch.from_numpy(np.flatnonzero(x)) for x in (~tested, tested))
                scores = pd.DataFrame(fit_and_score(train, test), table.index[tested], classes)
                tables.append(table[tested].join(scores.add_prefix("p_")).assign(fold=fold))
            seconds = time.perf_counter() - started
            result = pd.concat(tables).assign(seed=seed, seconds=seconds)
            result.to_csv(arguments.out / f"{recipe}-{seed}.csv", index=False)
            print(f"{recipe}, seed {seed}: {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
