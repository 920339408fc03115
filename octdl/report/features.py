"""A handcrafted method's features, as a figure and a table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from octdl.evaluation.features import principal_components, standardised
from octdl.report.canvas import WIDTH_IN, add_legend, point_style, wrapped
from octdl.report.formatting import Table, number

_SHOWN_DISTRIBUTIONS = 6
_SHOWN_WEIGHTS = 15
_MAX_SDS = 4


def feature_figure(medians: pd.DataFrame, tests: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """The features that differ most between classes, and the PCA of all. A point is a patient."""
    features, labels = medians.drop(columns=["patient", "label"]), medians["label"].to_numpy()
    tests = tests[:_SHOWN_DISTRIBUTIONS]
    values = standardised(features[tests["feature"]]).clip(-_MAX_SDS, _MAX_SDS).to_numpy()
    jitter = np.random.default_rng(0).uniform(0.2, 0.8, values.shape)
    components = principal_components(features)

    figure = Figure((WIDTH_IN, 2.9))
    strips, plane = figure.subplots(1, 2, width_ratios=[1.2, 1])
    for c, name in enumerate(classes):
        own = labels == name
        rows = np.arange(len(tests)) + 0.8 * ((c + jitter[own]) / len(classes) - 0.5)
        style = point_style(c, values.size) | {"markersize": 2.2, "alpha": 0.7}
        strips.plot(values[own].ravel(), rows.ravel(), **style)
        if components:
            plane.plot(*components[0][own].T, **point_style(c, len(labels)), alpha=0.8)
    names = [
        f"{wrapped(row['feature'], 34)}\np = {row['p']:.3f}" for row in tests.to_dict("records")
    ]
    strips.set_yticks(range(len(tests)), names, size=6.5)
    strips.set(ylim=(len(tests) - 0.5, -0.5), xlabel="SDs from the mean")
    if components:
        x, y = (f"Component {n} ({share:.0%})" for n, share in enumerate(components[1], 1))
        plane.set(xlabel=x, ylabel=y, xticks=[], yticks=[])
    else:
        plane.set_axis_off()
    add_legend(figure, [point_style(c) for c in range(len(classes))], classes)
    return figure


def selected_table(selected: pd.DataFrame) -> Table:
    return Table.of(
        (
            {
                "Feature": row["feature"],
                "For class": row["class"],
                "Selected in": f"{row['share_of_fits']:.0%} of fits",
                "Weight ± SD": f"{row['weight']:+.2f} ± {number(row['weight_sd'], '.2f')}",
            }
            for row in selected[:_SHOWN_WEIGHTS].to_dict("records")
        ),
        names=2,
    )
