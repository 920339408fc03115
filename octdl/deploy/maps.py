"""Pictures of scores: along each B-scan, over a whole volume, and of single features."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from octdl.data.scans.bscan import Bscan
from octdl.deploy.frames import Frames
from octdl.files import replacing
from octdl.methods.scorer import Scorer
from octdl.report.canvas import house_style, wrapped
from octdl.report.pictures import grey_picture

_COLOURS = colormaps["plasma"].with_extremes(bad="#b0b0b0")
_TINT = 0.45
_BAR_PX, _KEY_PX = 10, 16
_EN_FACE_COLUMNS = 128


class VolumeMaps:
    """Draws one volume's frames as they come, and its en-face map at the end."""

    def __init__(self, folder: Path, scorers: list[Scorer], shown: list[int], name: str) -> None:
        """It draws the sum of the scores of the `shown` classes."""
        self._folder, self._scorers, self._shown, self._name = folder, scorers, shown, name
        self._rows: dict[int, np.ndarray] = {}
        self._has_features = False

    def add(self, frames: Frames) -> None:
        for number, scan in zip(frames.numbers, frames.scans, strict=True):
            scores = np.full(scan.pixels().shape[1], np.nan)
            if not scan.flaw:
                along = [scorer.scores_along(scan) for scorer in self._scorers]
                scores = np.mean(along, axis=0)[:, self._shown].sum(axis=1)
            columns = np.linspace(0, len(scores) - 1, _EN_FACE_COLUMNS).astype(int)
            self._rows[number] = scores[columns]
            if not frames.has_burnt_in_text:
                self._save(_overlay(scan, scores), f"frame{number:04}")
            if not scan.flaw and not self._has_features:
                self._has_features = True
                if maps := self._scorers[0].feature_maps(scan):
                    with house_style():
                        self._save(_feature_figure(maps), f"features{number:04}")

    def finish(self) -> None:
        if len(self._rows) < 2:
            return
        with house_style():
            figure = Figure((5, 4), layout="constrained")
            axes, edges = figure.subplots(), (0, 100, max(self._rows) + 0.5, min(self._rows) - 0.5)
            shown = axes.imshow(
                list(self._rows.values()),
                _COLOURS,
                vmin=0,
                vmax=1,
                aspect="auto",
                extent=edges,
                interpolation="nearest",
            )
            axes.set(xlabel="Across the B-scan, %", ylabel="Frame")
            axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
            figure.colorbar(shown, label=f"Score for {wrapped(self._name, 40)}; grey is unscored")
            self._save(figure, "en_face")

    def _save(self, picture: Image.Image | Figure, name: str) -> None:
        with replacing(self._folder / f"{name}.png") as draft:
            if isinstance(picture, Figure):
                picture.savefig(draft, format="png", dpi=150)
            else:
                picture.save(draft, "PNG", compress_level=1)


def _overlay(scan: Bscan, scores: np.ndarray) -> Image.Image:
    """The B-scan tinted by its scores, under a bar of their pure colours and above a key."""
    grey, colours = grey_picture(scan.pixels())[..., None], _COLOURS(scores, bytes=True)[:, :3]
    tinted = grey * (1 - _TINT + _TINT * colours / colours.max(axis=1, keepdims=True))
    key = _COLOURS(np.linspace(0, 1, len(scores)), bytes=True)[:, :3]
    parts = np.tile(colours, (_BAR_PX, 1, 1)), tinted, np.tile(key, (_KEY_PX, 1, 1))
    image = Image.fromarray(np.vstack(parts).astype(np.uint8))
    draw, middle = ImageDraw.Draw(image), image.height - _KEY_PX / 2
    draw.text((3, middle), "score 0", "white", anchor="lm")
    draw.text((image.width - 3, middle), "1", "black", anchor="rm")
    return image


def _feature_figure(maps: dict[str, np.ndarray]) -> Figure:
    figure = Figure((7, 0.9 * len(maps) + 0.4), layout="constrained")
    for axes, (name, values) in zip(
        figure.subplots(len(maps), squeeze=False)[:, 0], maps.items(), strict=True
    ):
        figure.colorbar(axes.imshow(values, "cividis", aspect="auto"), aspect=5, pad=0.01)
        axes.set(title=name, xticks=[], yticks=[])
    figure.supxlabel("Tiles of the band under the surface, from left to right")
    return figure
