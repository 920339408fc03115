"""The report's figures. Those of test results have one panel per method."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from octdl.evaluation import curves
from octdl.evaluation.features import principal_components, standardise
from octdl.evaluation.outcomes import Outcomes
from octdl.report.canvas import GREY, WIDTH_IN, add_legend, line_style, panels, point_style, wrapped
from octdl.report.content import HISTOGRAM_EDGES, Histograms

_MAX_NAMED_PATIENTS = 60
_MAX_WRITTEN_CLASSES = 8
_MAX_DRAWN_FITS = 25
_MAX_DRAWN_FEATURES = 6
_MAX_SDS = 4
_MAX_HISTOGRAMS = 15
_SLANTED: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}


def roc_curves(methods: Mapping[str, Outcomes], classes: Sequence[str]) -> Figure:
    figure, axes = _unit_squares(methods, classes, "1 − specificity", "Sensitivity", line_style)
    for panel, outcomes in zip(axes, methods.values(), strict=True):
        for index, c in enumerate(outcomes.contrasts):
            curve, style = curves.roc_curve(outcomes, c), line_style(index)
            if len(curve):
                x, low, high = curve.index, curve["low"], curve["high"]
                panel.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)
                panel.plot(np.r_[0, x], np.r_[0, curve["sensitivity"]], **style)
    return figure


def calibration_curves(methods: Mapping[str, Outcomes], classes: Sequence[str]) -> Figure:
    y_label = "Share that had the class"
    figure, axes = _unit_squares(methods, classes, "Score", y_label, _marked_line)
    for panel, outcomes in zip(axes, methods.values(), strict=True):
        for index, c in enumerate(outcomes.contrasts):
            curve = curves.calibration_curve(outcomes, c)
            panel.plot(curve["score"], curve["share"], **_marked_line(index), clip_on=False)
    return figure


def confusion_matrices(methods: Mapping[str, Outcomes], classes: Sequence[str]) -> Figure:
    figure, axes = panels(list(methods), columns=4 if len(classes) == 2 else 3)
    names = [wrapped(name, 12) for name in classes]
    for panel, outcomes in zip(axes, methods.values(), strict=True):
        counts = curves.confusion(outcomes, np.ones(len(outcomes)))
        shares = curves.confusion(outcomes, outcomes.weights)
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-12)
        edges = np.arange(len(classes) + 1) - 0.5
        panel.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1)
        if len(classes) <= _MAX_WRITTEN_CLASSES:
            for (row, column), share in np.ndenumerate(shares):
                count = f"{counts[row, column]:,.1f}".removesuffix(".0")
                colour, size = "white" if share > 0.6 else "black", min(8, 26 / len(classes))
                text = f"{share:.0%}\n({count})"
                panel.text(column, row, text, ha="center", va="center", c=colour, size=size)
        panel.invert_yaxis()
        panel.set_xticks(range(len(classes)), names, **(_SLANTED if classes[2:] else {}))
        panel.set_yticks(range(len(classes)), names if _is_leftmost(panel) else [""] * len(names))
        panel.tick_params(length=0, labelsize=7)
        panel.spines[:].set_visible(False)
    figure.supxlabel("Predicted")
    figure.supylabel("Label")
    return figure


def patient_strips(
    methods: Mapping[str, Outcomes], classes: Sequence[str], codes: Sequence[str]
) -> Figure:
    """Plot each patient's score, in one order in all panels. `codes` names the patients."""
    scores = pd.DataFrame({name: curves.patient_scores(x) for name, x in methods.items()})
    sites = scores.mean(axis=1).rename("score").reset_index()
    keys = {"first": ("label", "min"), "last": ("label", "max"), "score": ("score", "mean")}
    order = sites.groupby("patient").agg(**keys).sort_values(list(keys)).index
    x, labels = order.get_indexer(sites["patient"]), sites["label"].to_numpy()

    figure = Figure((WIDTH_IN, min(0.9 + 1.1 * len(methods), 9.5)))
    axes = figure.subplots(len(methods), squeeze=False)[:, 0]
    for panel, name in zip(axes, methods, strict=True):
        values = scores[name].to_numpy()
        spans = pd.Series(values).groupby(x).agg(["min", "max"]).query("min < max")
        joins = [[(at, low), (at, high)] for at, low, high in spans.itertuples()]
        many = point_style(0, len(x))["rasterized"]
        panel.add_collection(LineCollection(joins, color=GREY, lw=0.6, zorder=1, rasterized=many))
        for c in range(len(classes)):
            panel.plot(x[labels == c], values[labels == c], **point_style(c, len(x)))
        panel.set(xlim=(-1, len(order)), ylim=(-0.08, 1.08), xticks=[], yticks=[0, 0.5, 1])
        panel.set_title(wrapped(name, 100), loc="left", pad=2)
    if len(order) <= _MAX_NAMED_PATIENTS:
        axes[-1].set_xticks(range(len(order)), [codes[p] for p in order], rotation=90, size=6)
    axes[-1].set_xlabel("Patients")
    positive = classes[next(iter(methods.values())).positive]
    figure.supylabel("Score for " + (wrapped(positive, 20) if len(classes) == 2 else "own class"))
    add_legend(figure, [point_style(c) for c in range(len(classes))], classes)
    return figure


def learning_curves(methods: Mapping[str, Sequence[list[dict[str, float]]]]) -> Figure:
    """Plot the training and validation loss by epoch, with one line per fit."""
    figure, axes = panels(list(methods))
    sides = {"train/loss": "Training", "val/loss": "Validation"}
    for panel, fits in zip(axes, methods.values(), strict=True):
        for epochs in fits[:_MAX_DRAWN_FITS]:
            for index, key in enumerate(sides):
                losses = [epoch.get(key, np.nan) for epoch in epochs]
                style = (point_style if len(losses) == 1 else line_style)(index)
                panel.plot(range(1, len(losses) + 1), losses, **style, lw=0.7, alpha=0.7)
        panel.set_ylim(bottom=0)
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    figure.supxlabel("Epoch")
    figure.supylabel("Loss")
    add_legend(figure, [line_style(index) for index in range(len(sides))], list(sides.values()))
    return figure


def score_histograms(fits: Sequence[Histograms], classes: Sequence[str]) -> Figure:
    """Plot how each class's test B-scans are spread along each named score, over all fits."""
    names = list(fits[0])[:_MAX_HISTOGRAMS]
    per_contrast = len({name.partition(",")[0] for name in names})
    figure, axes = panels(names, columns=per_contrast)
    for panel, name in zip(axes, names, strict=True):
        for c, counts in enumerate(np.sum([fit[name] for fit in fits], axis=0)):
            shares, style = counts / max(counts.sum(), 1), line_style(c)
            panel.stairs(shares, HISTOGRAM_EDGES, fill=True, color=style["color"], alpha=0.15)
            panel.stairs(shares, HISTOGRAM_EDGES, **style)
    figure.supxlabel("Score, in SDs from the training mean")
    figure.supylabel("Share of the class's B-scans")
    add_legend(figure, [line_style(c) for c in range(len(classes))], classes)
    return figure


def feature_figure(medians: pd.DataFrame, tests: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """Plot the features that differ most between classes, and a PCA, with a point per patient."""
    features, labels = medians.drop(columns=["patient", "label"]), medians["label"].to_numpy()
    tests = tests[:_MAX_DRAWN_FEATURES]
    values = standardise(features[tests["feature"]]).clip(-_MAX_SDS, _MAX_SDS).to_numpy()
    jitter = np.random.default_rng(0).uniform(0.2, 0.8, values.shape)
    components = principal_components(features)

    figure = Figure((WIDTH_IN, 2.9))
    strips, plane = figure.subplots(1, 2, width_ratios=[1.2, 1])
    for c, name in enumerate(classes):
        in_class = labels == name
        rows = np.arange(len(tests)) + 0.8 * ((c + jitter[in_class]) / len(classes) - 0.5)
        style = point_style(c, values.size) | {"markersize": 2.2, "alpha": 0.7}
        strips.plot(values[in_class].ravel(), rows.ravel(), **style)
        if components:
            plane.plot(*components[0][in_class].T, **point_style(c, len(labels)), alpha=0.8)
    names = [f"{wrapped(row.feature, 34)}\np = {row.p:.3f}" for row in tests.itertuples()]
    strips.set_yticks(range(len(tests)), names, size=6.5)
    strips.set(ylim=(len(tests) - 0.5, -0.5), xlabel="SDs from the mean")
    if components:
        x, y = (f"Component {n} ({share:.0%})" for n, share in enumerate(components[1], 1))
        plane.set(xlabel=x, ylabel=y, xticks=[], yticks=[])
    else:
        plane.set_axis_off()
    add_legend(figure, [point_style(c) for c in range(len(classes))], classes)
    return figure


def _unit_squares(
    methods: Mapping[str, Outcomes],
    classes: Sequence[str],
    x: str,
    y: str,
    style: Callable[[int], dict[str, Any]],
) -> tuple[Figure, list[Axes]]:
    figure, axes = panels(list(methods))
    for panel in axes:
        panel.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
        panel.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        panel.tick_params(labelleft=_is_leftmost(panel))
    figure.supxlabel(x)
    figure.supylabel(y)
    if len(classes) > 2:
        add_legend(figure, [style(c) for c in range(len(classes))], classes)
    return figure, axes


def _marked_line(index: int) -> dict[str, Any]:
    return point_style(index) | line_style(index) | {"linewidth": 0.8}


def _is_leftmost(panel: Axes) -> bool:
    place = panel.get_subplotspec()
    return place is not None and place.is_first_col()
