import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from octdl.data.splits.folds import SplitSettings, check_splits, group_names, make_splits
from octdl.errors import InputError


def settings(**changes):
    usual = {
        "by": "patient",
        "scheme": None,
        "folds": 5,
        "val_fraction": 0.15,
        "train_per_class": None,
    }
    return SplitSettings(**usual | changes, test_fraction=0.2, test_scanner=None)


def scans_of(labels_by_patient, frames=2):
    return pd.DataFrame(
        {
            "patient": f"P{patient:03}",
            "label": label,
            "area": label,
            "volume": f"{label}{frame % 2}",
            "path": f"{patient}{label}",
            "frame": frame,
            "split": "",
        }
        for patient, labels in enumerate(labels_by_patient)
        for label in labels
        for frame in range(frames)
    )


@given(
    st.lists(st.sampled_from(["a", "b", "c", "ab", "abc"]), max_size=12),
    st.sampled_from(["patient", "area", "volume", "bscan"]),
    st.sampled_from(["kfold", "holdout", "leave_one_out"]),
    st.integers(0, 100),
)
def test_every_fold_is_sound(extra, by, scheme, seed):
    scans = scans_of([*"aaabbbccc", *extra])
    splits = make_splits(scans, settings(by=by, scheme=scheme, folds=3), seed)
    groups, times_tested = group_names(scans, by), np.zeros(len(scans))
    for _, split in splits.groupby("fold"):
        roles = groups.map(split.set_index("group")["role"])
        assert set(roles) == {"train", "val", "test"}
        assert set(scans["label"][roles == "train"]) == set("abc")
        if by == "patient":
            assert roles.groupby(scans["patient"]).nunique().max() == 1
        times_tested += roles == "test"
    if scheme != "holdout":
        assert (times_tested == 1).all()
    assert splits["fold"].nunique() == (groups.nunique() if scheme == "leave_one_out" else 3)


@pytest.mark.parametrize("scheme", ["kfold", "holdout"])
@pytest.mark.parametrize("seed", range(3))
def test_sides_are_stratified(scheme, seed):
    scans = scans_of("a" * 50 + "b" * 25 + "c" * 5, frames=1)
    rows = make_splits(scans, settings(scheme=scheme), seed).merge(scans, on="patient")
    counts = pd.crosstab([rows["role"], rows["fold"]], rows["label"])
    assert counts.loc["test"].to_numpy().tolist() == [[10, 5, 1]] * 5
    assert counts.loc["val"].to_numpy().tolist() == [[6, 3, 1]] * 5


def test_the_split_follows_the_seed_and_not_the_order_or_number_of_scans():
    patients = ["a", "b", "ab"] * 6
    first = make_splits(scans_of(patients), settings(), 0)
    shuffled = scans_of(patients, frames=5).sample(frac=1, random_state=0)
    assert first.equals(make_splits(shuffled, settings(), 0))
    assert not first.equals(make_splits(shuffled, settings(), 1))


@pytest.mark.parametrize(
    ("patients", "changes", "message"),
    [
        ("aab", {}, "3 cannot fill 5 folds"),
        ("aaaaab", {}, r"(?s)only 1.*\n  b"),
        ("aabb", {"folds": 2}, "fold 0 has none for val"),
        ("aabb", {"folds": 1}, "2 or more"),
        ("ab" * 501, {"scheme": "leave_one_out"}, "limit is 1000"),
    ],
)
def test_hopeless_splits_are_refused(patients, changes, message):
    with pytest.raises(InputError, match=message):
        make_splits(scans_of(patients), settings(**changes), 0)


def test_the_check_finds_a_shared_group_and_an_untrained_class():
    scans = scans_of("aaaabbbb")
    splits = make_splits(scans, settings(folds=2), 0)
    with pytest.raises(InputError, match="P000 on two sides"):
        check_splits(pd.concat([splits, splits[:1].assign(role="test")]), scans, settings())
    splits.loc[splits["patient"] >= "P004", "role"] = "test"
    with pytest.raises(InputError, match="none of class b"):
        check_splits(splits, scans, settings())


def test_a_split_column_is_followed_and_checked():
    scans = scans_of("abababab")
    scans["split"] = np.where(scans["patient"] < "P002", "test", "train")
    roles = make_splits(scans, settings(), 0)["role"].tolist()
    assert roles[:2] == ["test", "test"]
    assert sorted(roles[2:]) == ["train"] * 4 + ["val"] * 2
    scans.loc[0, "split"] = "train"
    with pytest.raises(InputError, match="P000: train, test"):
        make_splits(scans, settings(), 0)
