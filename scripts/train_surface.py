"""Train the network of `octdl/imaging/surface_network.py` on simulated scans, and save its graph.

python scripts/train_surface.py [--scenes N] [--steps N] [--out FILE]

Models depend on the graph that found their study's surfaces, so a released one must stay.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed
from surface_scenes import DEPTH, Scene
from torch import nn
from torch.nn import functional

from octdl.imaging.surface import averaged_blocks
from octdl.imaging.surface_network import GRAPH, network_input
from octdl.memory import tune_allocator

BATCH, CELL_ROWS = 16, 4
TARGET_SD_PX = 1.5
NO_TISSUE_WEIGHT = 0.2


def convolution(inputs, outputs, kernel=(3, 3), stride=1, dilation=1):
    padding = [dilation * (side - 1) // 2 for side in kernel]
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU())


class Level(nn.Module):
    """One level of a U-Net, which adds to its input what the coarser levels have seen."""

    def __init__(self, width, coarser, *others):
        super().__init__()
        inner = Level(coarser, *others) if others else convolution(coarser, coarser, dilation=2)
        self.down = nn.Sequential(
            convolution(width, coarser, stride=2),
            convolution(coarser, coarser),
            inner,
            nn.Conv2d(coarser, width, 1),
            nn.Upsample(scale_factor=2),
        )
        self.merge = convolution(width, width)

    def forward(self, cells):
        return self.merge(cells + self.down(cells))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            convolution(3, 16, (3, 7), (1, CELL_ROWS)),
            Level(16, 32, 32, 48),
            nn.Conv2d(16, CELL_ROWS, 1),
        )

    def forward(self, channels):
        return self.layers(channels).permute(0, 2, 3, 1).flatten(2)


def example(seed):
    scene = Scene(seed)
    blocks = averaged_blocks(scene.bscan)[0]
    return blocks.astype(np.float16), scene.surface.reshape(len(blocks), -1).mean(axis=1)


def batch_of(examples, rng):
    """Crop, flip and change the gamma. All of a batch have one size."""
    count, depth = rng.choice([48, 96, 96, 96]), rng.choice([224, 288, 352, DEPTH])
    inputs, surfaces = [], []
    while len(inputs) < BATCH:
        blocks, surface = examples[rng.integers(len(examples))]
        left, step = rng.integers(len(blocks) - count + 1), rng.choice([1, -1])
        blocks, surface = (x[left : left + count][::step] for x in (blocks, surface))
        if np.isnan(surface).all() or np.isnan(blocks).all():
            continue
        first = int(np.clip(np.nanmax(surface) + 40 - depth, 0, DEPTH - depth))
        last = int(np.clip(np.nanmin(surface) - 20, 0, DEPTH - depth))
        if first <= last:
            top = first if rng.random() < 0.5 else rng.integers(first, last + 1)
            blocks = blocks.astype(np.float32) ** rng.uniform(0.8, 1.3)
            inputs.append(network_input(blocks, slice(top, top + depth)))
            surfaces.append(surface - top)
    return torch.from_numpy(np.stack(inputs)), torch.from_numpy(np.stack(surfaces)).float()


def loss_of(logits, surfaces):
    """Where there is no tissue, all rows should be equally probable."""
    distance = (torch.arange(logits.shape[2]) - surfaces[..., None]).nan_to_num()
    targets = torch.softmax((-((distance / TARGET_SD_PX) ** 2) / 2).clamp(-40), dim=2)
    losses = functional.kl_div(logits.log_softmax(2), targets, reduction="none").sum(2)
    return (losses * torch.where(surfaces.isnan(), NO_TISSUE_WEIGHT, 1)).mean()


def train(examples, steps):
    torch.manual_seed(0)
    rng, network = np.random.default_rng(0), Network().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.03, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, steps, pct_start=0.08)
    losses = []
    for step in range(1, steps + 1):
        channels, surfaces = batch_of(examples, rng)
        logits = network(channels.contiguous(memory_format=torch.channels_last))
        optimizer.zero_grad()
        (loss := loss_of(logits, surfaces)).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 2)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if step % 500 == 0:
            print(f"Step {step}: loss {np.mean(losses[-500:]):.3f}", flush=True)
    return network.eval().to(memory_format=torch.contiguous_format)


def save(network, file):
    sizes = {1 + axis: torch.export.Dim.DYNAMIC for axis in (1, 2)}
    sample = (torch.zeros(1, 3, 96, 256),)
    program = torch.onnx.export(network, sample, input_names=["channels"], dynamic_shapes=[sizes])
    for node in program.model.graph:
        node.metadata_props.clear()  # these hold this machine's paths
    program.save(file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=40_000)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--out", type=Path, default=GRAPH)
    arguments = parser.parse_args()
    tune_allocator()
    examples = Parallel(-1)(map(delayed(example), range(arguments.scenes)))
    save(train(examples, arguments.steps), arguments.out)
