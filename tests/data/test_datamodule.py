import numpy as np
import pytest
import torch
from helpers import stored, tissue, write_data
from torch.nn.functional import interpolate

from octdl.data.crops import Crop, Cutter, to_images
from octdl.data.datamodule import FoldDataModule
from octdl.data.layouts import Strips, Window
from octdl.errors import InputError
from octdl.imaging.intensity import IntensityMap
from octdl.imaging.rois import Roi
from octdl.methods.rois import RoiScorer, ScoringSettings
from octdl.transforms import Flip, View

WINDOW = Window(depth_px=40, width_px=32, max_width_px=None, flatten=False)
STRIPS = Strips(count=8, depth_px=512, top_row=None, min_brightness=0.7)
BYTES = IntensityMap.from_json({"uint8": (0, 255)})


@pytest.fixture
def scans_of(tmp_path):
    def scans_of(images, labels=None):
        labels = labels or ["ab"[index % 2] for index in range(len(images))]
        return stored(write_data(tmp_path / "data", images, labels), tmp_path / "cache")

    return scans_of


def serving(
    scans, layout=WINDOW, *, val=None, workers=0, oversample=False, flip=True, size=(40, 32)
):
    options = {
        "num_workers": workers,
        "oversample": oversample,
        "augment": [Flip()] if flip else [],
    }
    options |= {"roi": layout, "input_size": size, "batch_size": 10}
    data = FoldDataModule(scans, val or scans, "ab", positive=1, **options)
    data.setup()
    return data


def epoch(loader):
    return [torch.cat(parts) for parts in zip(*loader, strict=True)]


def test_oversampling_balances_training_but_not_validation(scans_of):
    scans = scans_of([tissue(seed=seed) for seed in range(20)], ["a"] * 18 + ["b"] * 2)
    data = serving(scans, oversample=True)
    images, labels = epoch(data.train_dataloader())
    assert labels.bincount().tolist() == [18, 18]
    assert len(images[labels == 1].unique(dim=0)) > 15
    assert epoch(data.val_dataloader())[1].bincount().tolist() == [18, 2]


def test_spawned_workers_give_the_same_fresh_crops(scans_of):
    scans = scans_of([tissue((96, 2000), seed=seed) for seed in range(12)])

    def two_epochs(workers):
        data = serving(scans, workers=workers)
        loader = data.train_dataloader()
        return torch.cat([epoch(loader)[0] for _ in range(2)])

    crops = two_epochs(workers=2)
    assert len(crops.unique(dim=0)) == 24
    assert torch.equal(crops, two_epochs(workers=0))


@pytest.mark.parametrize("flip", [False, True])
def test_draws_cover_the_range_of_widths_and_flip_half(scans_of, flip):
    layout = WINDOW.model_copy(update={"max_width_px": 36})
    data = serving(scans_of([np.stack([tissue()] * 100)] * 2), layout, flip=flip)
    crops = data.train_dataloader().sampler
    top, left, height, width, flipped = np.array([(*x.roi, x.view.flip) for x in crops]).T
    assert (set(top), set(height), set(width)) == ({30}, {40}, {32, 33, 34, 35, 36})
    assert (left + width).max() <= 160
    assert 0.4 < flipped.mean() < 0.6 if flip else not flipped.any()


def test_a_batch_of_mixed_sizes_and_types_equals_its_crops_one_by_one(scans_of):
    images = [tissue(), tissue((80, 100), 20, seed=1)]
    scans = scans_of([images[0], images[1].astype(np.uint16) * 257]).scans
    boxes = np.array(
        [[1, 20, 3, 40, 50, 0], [0, 30, 0, 40, 70, 1], [0, 9, 9, 40, 50, 0], [1, 5, 7, 40, 50, 1]]
    )
    crops = [Crop(scan, Roi(*roi), View(flip)) for scan, *roi, flip in boxes.tolist()]
    batch = to_images(Cutter(WINDOW, BYTES).cut(scans, crops), (25, 30))
    for image, (scan, top, left, height, width, flip) in zip(batch, boxes, strict=True):
        crop = torch.tensor(images[scan][top : top + height, left : left + width]) / 255
        crop = crop.flip(-1) if flip else crop
        expected = interpolate(crop[None, None], (25, 30), mode="bilinear", antialias=True)
        torch.testing.assert_close(image, expected[0])


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("uint16", 0, 65535), ("uint16", 0, 4095), ("float32", -90, -10)]
)
def test_the_training_range_sets_the_scale_and_nothing_clips(scans_of, dtype, low, high):
    ramp = np.tile(np.linspace(0, 1, 16), (16, 1))
    scans = scans_of([(low + (high - low) * x).astype(dtype) for x in (ramp / 2, ramp / 2, ramp)])
    whole = Strips(count=1, depth_px=16, top_row=0, min_brightness=0, mask_padding=False)
    data = serving(scans.take([0, 1]), whole, val=scans.take([2]), size=(16, 16))
    np.testing.assert_allclose(epoch(data.val_dataloader())[0][0, 0], 2 * ramp, atol=2e-3)


def test_strips_start_at_the_top_unless_they_would_miss_the_tissue(scans_of):
    scans = scans_of([tissue((1024, 80), top) for top in (100, 600, 900)]).scans
    assert [STRIPS.rois(scan, 0)[0].top for scan in scans] == [0, 344, 512]
    assert STRIPS.model_copy(update={"top_row": 0}).rois(scans[1], 0)[0].top == 0


def test_flattened_windows_hold_no_air(scans_of):
    slope = np.where(np.arange(200)[:, None] >= 20 + np.arange(160) // 2, 200, 0).astype(np.uint8)
    scan = scans_of([slope, slope]).scans[0]
    flat = WINDOW.model_copy(update={"flatten": True})
    assert flat.cut(scan, [(flat.rois(scan, 0)[0], View())], (0, 255))[0][3:].min() == 200
    assert WINDOW.cut(scan, [(WINDOW.rois(scan, 0)[0], View())], (0, 255))[0][3:].min() == 0


def test_test_time_draws_spread_across_the_scan_and_flip_in_turn(scans_of):
    scorer, scans = RoiScorer(), scans_of([tissue(), tissue(seed=1)]).scans
    scorer.settings, scorer.cutter = ScoringSettings(tta_draws=10, flip=True), Cutter(WINDOW, BYTES)
    _, *draws = (crop for (crop,) in scorer.views(scans[0]))
    assert scorer.views(scans[0]) == scorer.views(scans[1])
    assert (len({x.roi.left for x in draws}), sum(x.view.flip for x in draws)) == (10, 5)


def test_a_class_of_blank_scans_is_refused(scans_of):
    with pytest.raises(InputError, match="class b can be used: blank"):
        serving(scans_of([tissue(), np.zeros((96, 160), np.uint8)]))
