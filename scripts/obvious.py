"""The benchmark's baseline: Lightning's defaults, and a loader that decodes for each draw."""

from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from pytorch_lightning import LightningModule, Trainer
from torch.nn.functional import cross_entropy, interpolate
from torch.utils.data import DataLoader, Dataset, WeightedRandomSampler

from octdl.imaging import rois
from octdl.imaging.otsu import surface_of, tissue_mask
from octdl.networks.resnet import StripResNet


def find_surface(pixels: np.ndarray) -> np.ndarray:
    return surface_of(tissue_mask(pixels, smooth_px=21, min_object_px=500), median_px=69)


def decoded(path: Path) -> np.ndarray:
    return np.array(Image.open(path).convert("L"))


def resized(pixels: np.ndarray, size: tuple[int, int]) -> torch.Tensor:
    image = torch.tensor(pixels.copy())[None, None] / 127.5 - 1
    return interpolate(image, size, mode="bilinear", antialias=True)[0]


class Windows(Dataset):
    def __init__(self, scans: pd.DataFrame, augment: bool) -> None:
        self.items, self.augment = list(zip(scans["path"], scans["class"], strict=True)), augment
        self.rng = np.random.default_rng(0)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, label = self.items[index]
        pixels = decoded(path)
        position, coin = self.rng.random(2) if self.augment else (0.5, 1)
        roi = rois.window(find_surface(pixels), depth_px=224, width_px=512, position=position)
        image = resized(rois.cut(pixels, roi, 0), (299, 299)).repeat(3, 1, 1)
        return image.flip(-1) if coin < 0.5 else image, label


class Strips(Dataset):
    def __init__(self, scans: pd.DataFrame) -> None:
        self.items = [
            (path, roi, label)
            for path, label in zip(scans["path"], scans["class"], strict=True)
            for roi in rois.strips(
                decoded(path), count=8, top=0, depth_px=512, min_brightness=0.7, black=0
            )
        ]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, roi, label = self.items[index]
        pixels = decoded(path)
        top = min(rois.highest_useful_top(find_surface(pixels), 512), len(pixels) - roi.height)
        return resized(rois.cut(pixels, roi._replace(top=top), 0), (256, 128)), label


class Classifier(LightningModule):
    def __init__(self, network: torch.nn.Module, learning_rate: float) -> None:
        super().__init__()
        self.network, self.learning_rate = network, learning_rate

    def training_step(self, batch, index):
        return cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch, index):
        self.log("val_loss", self.training_step(batch, index))

    def predict_step(self, batch, index):
        return self.network(batch[0]).softmax(1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.learning_rate)


def run(method: str, scans: pd.DataFrame, epochs: int, accelerator: str, folder: Path) -> None:
    """Train on the rows whose `role` is train, validate each epoch, and score the test rows."""
    scans["class"], classes = scans["label"].factorize()
    train, val, test = (scans[scans["role"] == role] for role in ("train", "val", "test"))
    if method == "xception":
        model = Classifier(timm.create_model("legacy_xception", num_classes=len(classes)), 1e-4)
        counts = train["class"].value_counts()
        weights = (1 / train["class"].map(counts)).tolist()
        sampler = WeightedRandomSampler(weights, int(counts.max()) * len(classes))
        training = DataLoader(Windows(train, augment=True), 24, sampler=sampler)
        validation, testing = (DataLoader(Windows(side, augment=False), 24) for side in (val, test))
    else:
        model = Classifier(StripResNet(len(classes)), 5e-5)
        training = DataLoader(Strips(train), 32, shuffle=True)
        validation, testing = (DataLoader(Strips(side), 32) for side in (val, test))
    trainer = Trainer(
        max_epochs=epochs,
        accelerator=accelerator,
        devices=1,
        default_root_dir=folder,
        enable_progress_bar=False,
    )
    trainer.fit(model, training, validation)
    trainer.predict(model, testing)
