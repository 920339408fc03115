"""The colours, panels and saving that all figures share."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from typing import Any

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from octdl.files import replacing, write_text

WIDTH_IN = 7.2
GREY = "#8a8a8a"
# Okabe and Ito's palette suits any colour blindness. Markers and dashes repeat the cue.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "o^sDvP"
_DASHES = ("-", "--", "-.", ":")
_MAX_VECTOR_POINTS = 500
_MAX_COLUMNS = 4
_PANEL_IN = 2.5
_DPI = 300
_STYLE = {
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.titlesize": 8,
    "axes.titley": 1,  # a fixed position saves measuring the ticks
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.labelsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "svg.fonttype": "none",
    "svg.hashsalt": "octdl",
    "text.parse_math": False,  # a label may hold dollar signs
}


@contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG keeps such text
        yield


def line_style(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def point_style(index: int, count: int = 0) -> dict[str, Any]:
    """Return the style for `count` points. Very many are rasterised to keep the page small."""
    many = count > _MAX_VECTOR_POINTS
    return line_style(index) | {
        "linestyle": "",
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 1.5 if many else 3.5,
        "markeredgewidth": 0,
        "rasterized": many,
    }


def panels(titles: Sequence[str], columns: int = _MAX_COLUMNS) -> tuple[Figure, list[Axes]]:
    """Create a figure with one roughly square panel per title."""
    rows = ceil(len(titles) / columns)
    columns = ceil(len(titles) / rows)
    side_in = min((WIDTH_IN - 0.3) / columns, _PANEL_IN)
    figure = Figure((side_in * columns + 0.3, side_in * rows + 0.4))
    grid = figure.add_gridspec(rows, columns)
    axes = [figure.add_subplot(grid[index]) for index in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(wrapped(title, round(side_in * 12)))
    return figure, axes


def add_legend(figure: Figure, styles: Sequence[dict[str, Any]], names: Sequence[str]) -> None:
    handles = [Line2D([], [], **style) for style in styles]
    columns = max(int(figure.get_figwidth() / 1.3), 1)
    labels = [wrapped(name, 18) for name in names]
    figure.legend(handles, labels, loc="outside upper center", ncols=columns)


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=4, placeholder="…")


def save_figure(figure: Figure, folder: Path, name: str) -> Markup:
    """Write the figure as SVG and PNG, and return the SVG for a page."""
    ConstrainedLayoutEngine().execute(figure)  # savefig would repeat this for each format
    with replacing(folder / f"{name}.png") as draft:
        figure.savefig(draft, format="png", dpi=_DPI, pil_kwargs={"compress_level": 1})
    text, no_metadata = io.StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(text, format="svg", dpi=150, metadata=no_metadata)
    svg = text.getvalue()[text.getvalue().index("<svg") :]
    write_text(folder / f"{name}.svg", svg)
    return Markup(svg)
