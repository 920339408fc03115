from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import outcomes

from octdl.evaluation.comparisons import (
    Performance,
    best_on_validation,
    comparison_table,
    holm,
    sum_of_ranking_differences,
)
from octdl.evaluation.features import class_differences, selected_features
from octdl.evaluation.outcomes import concatenate


def compared(**methods):
    table = comparison_table({name: Performance(x) for name, x in methods.items()}, "bscan")
    return table.set_index(["metric", "method", "against"]).sort_index()


def test_only_a_real_difference_is_found_and_more_pairs_make_it_harder():
    good, poor = outcomes(0, patients=60, skill=3), outcomes(1, patients=60, skill=0.5)
    alone = compared(a=good, b=poor).loc["balanced_accuracy", "a", "b"]
    table = compared(a=good, b=poor, c=good).loc["balanced_accuracy"]
    among = table.loc["a", "b"]
    assert 0 < among["low"] < alone["low"] < alone["difference"] < alone["high"] < among["high"]
    assert among["p"] == pytest.approx(3 * alone["p"], rel=1e-6, abs=0)
    assert table.loc["b", "c"]["difference"] == -among["difference"]
    same = table.loc["a", "c"]
    assert (same["difference"], same["p"]) == (0, 1)
    assert same["low"] < 0 < same["high"]


def test_repeated_seeds_do_not_make_a_difference_surer():
    pair = [outcomes(seed, patients=40, seeds=1, folds=20, skill=1 + seed) for seed in (0, 1)]
    repeated = [concatenate([replace(x, seed=x.seed + seed) for seed in range(9)]) for x in pair]
    once, often = (compared(a=a, b=b) for a, b in (pair, repeated))
    np.testing.assert_allclose(often["high"] - often["low"], once["high"] - once["low"], rtol=0.15)


def test_methods_are_compared_on_the_fits_and_units_that_both_have():
    a, b = outcomes(0, patients=30), outcomes(1, patients=30)
    shared = (a.seed == 1) & (a.unit != 3)
    expected = compared(a=a.take(shared), b=b.take(shared))
    pd.testing.assert_frame_equal(compared(a=a.take(a.unit != 3), b=b.take(b.seed == 1)), expected)
    assert compared(a=a.take(a.seed == 0), b=b.take(b.seed == 1)).empty


def test_a_pooled_auc_is_not_compared():
    a, b = (replace(outcomes(seed), pool_auc=True) for seed in (0, 1))
    assert set(compared(a=a, b=b).index.get_level_values(0)) == {"accuracy", "balanced_accuracy"}


def test_holm():
    np.testing.assert_allclose(holm(np.array([0.04, 0.01, 0.03, 0.6])), [0.09, 0.04, 0.09, 0.6])


def test_srd_ranks_folds_against_their_best_figures():
    by_fit = pd.DataFrame({"best": [0.7, 0.8, 0.9], "opposite": [0.6, 0.5, 0.4], "flat": 0.5})
    assert sum_of_ranking_differences(by_fit).to_dict() == {"best": 0, "opposite": 4, "flat": 2}


def test_each_fold_chooses_for_itself():
    good, poor = outcomes(patients=30, skill=9), outcomes(patients=30, skill=0)
    a, b = (
        Performance(concatenate([good.take(wins), poor.take(~wins)]))
        for wins in (good.fold == 1, good.fold != 1)
    )
    assert best_on_validation({"a": a, "b": b}).tolist() == list("babbab")


def test_feature_tests_respect_pairs_and_the_number_of_features():
    rng = np.random.default_rng(0)
    patients, labels = np.arange(15).repeat(2), np.tile([0, 1], 15)
    values = rng.normal(size=(15, 30))[patients] + rng.normal(0, 0.1, (30, 30))
    values[:, 7] += 2 * labels
    values[:, 8] = 1
    tests = class_differences(pd.DataFrame(values), patients, labels)
    assert tests.loc[tests["p"] < 0.05, "feature"].tolist() == [7]
    null = (pd.DataFrame(rng.normal(size=(30, 20))) for _ in range(100))
    assert sum(class_differences(x, np.arange(30), labels)["p"].min() < 0.05 for x in null) <= 10


def test_stability_counts_the_fits_that_selected_a_feature():
    fits = [[("a", 1, 1.0), ("b", 1, -5.0)], [("a", 1, 3.0)]]
    table = selected_features(
        [pd.DataFrame(x, columns=["feature", "class", "weight"]) for x in fits]
    )
    columns = ["feature", "share_of_fits", "weight", "overlap"]
    assert table[columns].to_numpy().tolist() == [["a", 1, 2, 0.5], ["b", 0.5, -5, 0.5]]
