"""The two baselines of `benchmark.py`. Each runs the folds of a study and prints its mean AUC.

obvious: Lightning's defaults, and a loader that decodes a file and finds its surface for each draw.
expert: all of that done once and held in memory, bf16, channels-last and fused Adam.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from pytorch_lightning import LightningModule, Trainer
from sklearn.metrics import roc_auc_score
from torch.nn.functional import cross_entropy, interpolate
from torch.utils.data import DataLoader, Dataset, WeightedRandomSampler

from octdl.imaging import rois
from octdl.imaging.otsu import surface_of, tissue_mask
from octdl.networks.resnet import StripResNet

BATCH_SIZE = {"resnet": 32, "xception": 24}
LEARNING_RATE = {"resnet": 1e-3, "xception": 1e-4}  # resnet's own would learn nothing so soon


def prepared(path):
    pixels = np.array(Image.open(path).convert("L"))
    return pixels, surface_of(tissue_mask(pixels, smooth_px=21, min_object_px=500), median_px=69)


def resized(pixels, size):
    image = torch.tensor(pixels.copy())[None, None] / 127.5 - 1
    return interpolate(image, size, mode="bilinear", antialias=True)[0]


def strips_of(pixels):
    return rois.strips(pixels, count=8, top=0, depth_px=512, min_brightness=0.7, black=0)


def strip(pixels, surface, roi):
    top = min(rois.highest_useful_top(surface, 512), len(pixels) - roi.height)
    return resized(rois.cut(pixels, roi._replace(top=top), 0), (256, 128))


class Windows(Dataset):
    def __init__(self, scans, load, augment):
        self.items = list(zip(scans["path"], scans["class"], strict=True))
        self.load, self.augment, self.rng = load, augment, np.random.default_rng(0)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        path, label = self.items[index]
        pixels, surface = self.load(path)
        position, coin = self.rng.random(2) if self.augment else (0.5, 1)
        roi = rois.window(surface, depth_px=224, width_px=512, position=position)
        image = resized(rois.cut(pixels, roi, 0), (299, 299)).expand(3, -1, -1)
        return image.flip(-1) if coin < 0.5 else image, label, index


class Strips(Dataset):
    def __init__(self, scans, rois_of, image_of):
        pairs = enumerate(zip(scans["path"], scans["class"], strict=True))
        self.items = [(path, x, label, n) for n, (path, label) in pairs for x in rois_of[path]]
        self.image_of = image_of

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        path, roi, label, scan = self.items[index]
        return self.image_of(path, roi), label, scan


class Classifier(LightningModule):
    def __init__(self, network, learning_rate, expert):
        super().__init__()
        self.network, self.learning_rate, self.expert = network, learning_rate, expert
        self.layout = torch.channels_last if expert else torch.contiguous_format
        self.to(memory_format=self.layout)

    def forward(self, images):
        return self.network(images.contiguous(memory_format=self.layout))

    def training_step(self, batch, index):
        return cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, index):
        self.log("val_loss", self.training_step(batch, index))

    def predict_step(self, batch, index):
        return self(batch[0]).float().softmax(1)[:, 1].cpu(), batch[2].cpu()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.learning_rate, fused=self.expert or None)


def datasets(method, paths, expert):
    """A function from one side's scans, and whether to augment them, to its dataset."""
    load = prepared
    if expert:
        with ThreadPoolExecutor() as pool:
            load = dict(zip(paths, pool.map(prepared, paths), strict=True)).get
    if method == "xception":
        return lambda scans, augment: Windows(scans, load, augment)
    rois_of = {x: strips_of(load(x)[0] if expert else np.array(Image.open(x))) for x in paths}

    def image_of(path, roi):
        return strip(*load(path), roi)

    source = cache(image_of) if expert else image_of
    return lambda scans, _: Strips(scans, rois_of, source)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=["obvious", "expert", "compiled"])
    parser.add_argument("method", choices=BATCH_SIZE)
    parser.add_argument("table", type=Path)
    parser.add_argument("study", type=Path)
    parser.add_argument("epochs", type=int)
    parser.add_argument("accelerator")
    arguments = parser.parse_args()
    method, expert = arguments.method, arguments.side != "obvious"
    scans = pd.read_csv(arguments.table, dtype=str)
    scans["path"] = [arguments.table.parent / path for path in scans["path"]]
    scans["class"], classes = scans["label"].factorize(sort=True)
    dataset_of, size, aucs = datasets(method, scans["path"], expert), BATCH_SIZE[method], []
    options = {"precision": "bf16-mixed", "enable_checkpointing": False, "num_sanity_val_steps": 0}
    pinned = expert and arguments.accelerator == "cuda"

    for fold, split in pd.read_csv(arguments.study / "splits.csv", dtype=str).groupby("fold"):
        torch.manual_seed(int(fold))
        roles = scans["patient"].map(split.set_index("patient")["role"])
        train, val, test = (scans[roles == role] for role in ("train", "val", "test"))
        if method == "xception":
            network = timm.create_model("legacy_xception", num_classes=len(classes))
            counts = train["class"].value_counts()
            weights = (1 / train["class"].map(counts)).tolist()
            order = {"sampler": WeightedRandomSampler(weights, int(counts.max()) * len(classes))}
        else:
            network, order = StripResNet(len(classes)), {"shuffle": True}
        model = Classifier(network, LEARNING_RATE[method], expert)
        if arguments.side == "compiled":
            network.compile()
        trainer = Trainer(
            max_epochs=arguments.epochs,
            accelerator=arguments.accelerator,
            devices=1,
            default_root_dir=arguments.study.parent,
            enable_progress_bar=False,
            **(options if expert else {}),
        )
        training = DataLoader(dataset_of(train, True), size, pin_memory=pinned, **order)
        trainer.fit(model, training, DataLoader(dataset_of(val, False), size))
        predicted = trainer.predict(model, DataLoader(dataset_of(test, False), size))
        scores, scan = (torch.cat(parts).numpy() for parts in zip(*predicted, strict=True))
        means = pd.Series(scores).groupby(scan).mean()
        aucs.append(roc_auc_score(test["class"].iloc[means.index] == 1, means))
    print(np.mean(aucs))


if __name__ == "__main__":
    main()
