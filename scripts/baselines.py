"""The baselines of `benchmark.py`. Each runs the folds of a study and prints its mean AUC.

obvious: Lightning's defaults, and a loader that decodes and cuts a file for each draw.
expert: scans decoded once, strips resized once and held on the device, loader processes for random
    windows on a GPU, bf16 where the hardware has it, channels-last, fused Adam and cuDNN's tuner.
compiled: the expert with torch.compile, which on a GPU also uses CUDA graphs.

All of them keep the weights with the lowest validation loss, as octdl does.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from pytorch_lightning import LightningModule, Trainer
from sklearn.metrics import roc_auc_score
from torch.nn.functional import cross_entropy, interpolate
from torch.utils.data import DataLoader, Dataset, WeightedRandomSampler

from octdl.imaging import rois
from octdl.imaging.otsu import surface_of, tissue_mask
from octdl.networks.resnet import StripResNet
from octdl.training.hardware import best_precision

BATCH_SIZE = {"resnet": 32, "xception": 24}
STRIP_DEPTH_PX = 512


def surface(pixels):
    return surface_of(tissue_mask(pixels, smooth_px=21, min_object_px=500), median_px=69)


def with_surface(path):
    pixels = np.array(Image.open(path).convert("L"))
    return pixels, surface(pixels)


def strips_of(path):
    """Return `[strip, row, column]`. Only a scan deeper than its strips needs its surface."""
    pixels = np.array(Image.open(path).convert("L"))
    if top := max(len(pixels) - STRIP_DEPTH_PX, 0):
        top = min(rois.highest_useful_top(surface(pixels), STRIP_DEPTH_PX), top)
    found = rois.strips(pixels, 8, top, STRIP_DEPTH_PX, min_brightness=0.7, black=0)
    return np.stack([rois.cut(pixels, roi, 0) for roi in found])


def resized(pixels, size, device="cpu"):
    images = torch.from_numpy(pixels.copy()).to(device)[:, None] / 127.5 - 1
    return interpolate(images, size, mode="bilinear", antialias=True)


class Windows(Dataset):
    def __init__(self, scans, load, augment):
        self.items = list(zip(scans["path"], scans["class"], strict=True))
        self.load, self.augment = load, augment

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        path, label = self.items[index]
        pixels, rows = self.load(path)
        position, coin = torch.rand(2).tolist() if self.augment else (0.5, 1)
        roi = rois.window(rows, depth_px=224, width_px=512, position=position)
        image = resized(rois.cut(pixels, roi, 0)[None], (299, 299))[0]
        return image.flip(-1) if coin < 0.5 else image, label, index


class StripsFromFiles(Dataset):
    def __init__(self, scans, counts):
        pairs = enumerate(zip(scans["path"], scans["class"], strict=True))
        self.items = [(x, n, label, scan) for scan, (x, label) in pairs for n in range(counts[x])]

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        path, number, label, scan = self.items[index]
        return resized(strips_of(path)[number, None], (256, 128))[0], label, scan


class StripsOnDevice:
    """A loader that indexes three tensors."""

    def __init__(self, scans, images, shuffle):
        parts = [images[path] for path in scans["path"]]
        scan = torch.arange(len(parts)).repeat_interleave(torch.tensor(list(map(len, parts))))
        labels, self.device = torch.tensor(scans["class"].tolist())[scan], parts[0].device
        self.tensors = [x.to(self.device) for x in (torch.cat(parts), labels, scan)]
        self.order, self.count = torch.randperm if shuffle else torch.arange, len(scan)

    def __len__(self):
        return -(-self.count // BATCH_SIZE["resnet"])

    def __iter__(self):
        for rows in self.order(self.count, device=self.device).split(BATCH_SIZE["resnet"]):
            yield [x[rows] for x in self.tensors]


class Classifier(LightningModule):
    def __init__(self, network, channels, learning_rate, expert):
        super().__init__()
        self.network, self.channels, self.learning_rate = network, channels, learning_rate
        self.expert, self.best = expert, (np.inf, None)
        self.layout = torch.channels_last if expert else torch.contiguous_format
        self.to(memory_format=self.layout)

    def forward(self, images):
        images = images.expand(-1, self.channels, -1, -1)
        return self.network(images.contiguous(memory_format=self.layout))

    def training_step(self, batch, index):
        return cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, index):
        self.log("val_loss", self.training_step(batch, index), batch_size=len(batch[1]))

    def on_train_epoch_end(self):
        if (loss := self.trainer.callback_metrics["val_loss"].item()) < self.best[0]:
            self.best = loss, {name: x.clone() for name, x in self.state_dict().items()}

    def on_train_end(self):
        self.load_state_dict(self.best[1])

    def predict_step(self, batch, index):
        return self(batch[0]).float().softmax(1)[:, 1].cpu(), batch[2].cpu()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.learning_rate, fused=self.expert or None)


def for_each(work, paths):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(paths, pool.map(work, paths), strict=True))


def strip_loaders(paths, expert, device):
    """Return a function from one side's scans, and whether to train on them, to its loader."""
    if expert:
        images = {k: resized(x, (256, 128), device) for k, x in for_each(strips_of, paths).items()}
        return lambda scans, training: StripsOnDevice(scans, images, training)
    counts, size = {path: len(strips_of(path)) for path in paths}, BATCH_SIZE["resnet"]
    return lambda scans, training: DataLoader(StripsFromFiles(scans, counts), size, training)


def window_loaders(paths, expert, device):
    load, size = (
        for_each(with_surface, paths).get if expert else with_surface,
        BATCH_SIZE["xception"],
    )
    feeds_gpu = expert and device == "cuda"

    def loader(scans, training):
        windows = Windows(scans, load, training)
        if not training:
            return DataLoader(list(windows) if expert else windows, size, pin_memory=feeds_gpu)
        counts = scans["class"].value_counts()
        weights = (1 / scans["class"].map(counts)).tolist()
        sampler = WeightedRandomSampler(weights, int(counts.max()) * len(counts))
        options = {"num_workers": 4, "persistent_workers": True, "pin_memory": True}
        return DataLoader(windows, size, sampler=sampler, **(options if feeds_gpu else {}))

    return loader


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=["obvious", "expert", "compiled"])
    parser.add_argument("method", choices=BATCH_SIZE)
    parser.add_argument("table", type=Path)
    parser.add_argument("study", type=Path)
    parser.add_argument("epochs", type=int)
    parser.add_argument("learning_rate", type=float)
    parser.add_argument("accelerator")
    arguments = parser.parse_args()
    expert, device = arguments.side != "obvious", arguments.accelerator
    scans = pd.read_csv(arguments.table, dtype=str)
    scans["path"] = [arguments.table.parent / path for path in scans["path"]]
    scans["class"], classes = scans["label"].factorize(sort=True)
    loaders = strip_loaders if arguments.method == "resnet" else window_loaders
    loader, aucs = loaders(scans["path"], expert, device), []
    options = {
        "precision": best_precision(torch.device(device)),
        "benchmark": True,
        "enable_checkpointing": False,
        "num_sanity_val_steps": 0,
    }

    for fold, split in pd.read_csv(arguments.study / "splits.csv", dtype=str).groupby("fold"):
        torch.manual_seed(int(fold))
        roles = scans["patient"].map(split.set_index("patient")["role"])
        train, val, test = (scans[roles == role] for role in ("train", "val", "test"))
        if arguments.method == "xception":
            import timm

            network, channels = timm.create_model("legacy_xception", num_classes=len(classes)), 3
        else:
            network, channels = StripResNet(len(classes)), 1
        model = Classifier(network, channels, arguments.learning_rate, expert)
        if arguments.side == "compiled":
            network.compile(mode="reduce-overhead" if device == "cuda" else None)
        trainer = Trainer(
            max_epochs=arguments.epochs,
            accelerator=device,
            devices=1,
            default_root_dir=arguments.study.parent,
            enable_progress_bar=False,
            **(options if expert else {}),
        )
        trainer.fit(model, loader(train, True), loader(val, False))
        predicted = trainer.predict(model, loader(test, False))
        scores, scan = (torch.cat(parts).numpy() for parts in zip(*predicted, strict=True))
        means = pd.Series(scores).groupby(scan).mean()
        aucs.append(roc_auc_score(test["class"].iloc[means.index] == 1, means))
    print(np.mean(aucs))


if __name__ == "__main__":
    main()
