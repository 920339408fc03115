"""Stratified splits that keep each group of scans on one side."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt, model_validator
from scipy.cluster.hierarchy import DisjointSet

from octdl.data.row_checks import ROLES
from octdl.data.sheet import identity
from octdl.errors import InputError, listing
from octdl.settings import Fraction, Settings

_MOST_FOLDS = 1000

Links = Sequence[tuple[str, str]]
"""Pairs of patients who share a picture, and so must share a side."""


class SplitSettings(Settings):
    by: Literal["patient", "area", "volume", "bscan"]
    scheme: Literal["kfold", "holdout", "leave_one_out"] | None
    folds: PositiveInt
    test_fraction: Fraction
    val_fraction: Annotated[float, Field(ge=0, lt=1)]
    train_per_class: PositiveInt | None
    test_scanner: str | None

    @model_validator(mode="after")
    def _only_holdout_has_a_training_size(self) -> Self:
        if self.train_per_class and self.scheme != "holdout":
            raise ValueError("split.train_per_class needs split.scheme=holdout")
        return self

    def scheme_for(self, scans: pd.DataFrame) -> str:
        return self.scheme or ("fixed" if (scans["split"] != "").any() else "kfold")

    def may_judge(self, scans: pd.DataFrame) -> pd.Series:
        """Whether each row may serve for validation and testing."""
        if self.test_scanner is None:
            return pd.Series(True, scans.index)
        if not (own := scans["scanner"].map(identity) == identity(self.test_scanner)).any():
            raise InputError(
                f"split.test_scanner={self.test_scanner} is not in the scanner column, which has: "
                f"{', '.join(scans['scanner'].unique()) or 'nothing'}."
            )
        return own


def groups_of(scans: pd.DataFrame, by: str) -> pd.Series:
    """The name of each row's group. Areas and volumes are named within their patient."""
    if by == "patient":
        return scans["patient"]
    part = scans["path"] + "#" + scans["frame"].astype(str) if by == "bscan" else scans[by]
    return scans["patient"] + "/" + part


def make_splits(
    scans: pd.DataFrame, settings: SplitSettings, seed: int, links: Links = ()
) -> pd.DataFrame:
    """Return the checked table `fold, group, patient, role`.

    Only the groups and their classes matter, not how many scans they have or in what order.
    """
    groups, links = groups_of(scans, settings.by), links if settings.by == "patient" else ()
    leaders = _leaders(groups.drop_duplicates(), links)
    if settings.scheme_for(scans) == "fixed":
        _check_links(_given_roles(scans, groups, settings.by), links, "The split column")
    # Copies follow their leader, which leaves everyone else's side as it would be without them.
    splits = _dealt(scans, groups, groups, settings, seed)
    roles = splits.set_index(["fold", "group"])["role"]
    splits["role"] = roles.reindex([splits["fold"], splits["group"].map(leaders)]).to_numpy()
    try:
        check_splits(splits, scans, settings, links)
    except InputError:  # that has emptied a side, so linked patients are dealt as one
        splits = _dealt(scans, groups, groups.map(leaders), settings, seed)
        check_splits(splits, scans, settings, links)
    return splits


def _dealt(
    scans: pd.DataFrame, groups: pd.Series, blocks: pd.Series, settings: SplitSettings, seed: int
) -> pd.DataFrame:
    """Each group gets the role of its block."""
    judged = settings.may_judge(scans)
    presence = scans[judged].groupby([blocks[judged], "label"]).size().unstack(fill_value=0) > 0
    has_class = presence.to_numpy()
    rng = np.random.default_rng(seed)

    if settings.scheme_for(scans) == "fixed":
        given = _given_roles(scans, groups, settings.by)
        folds, unjudged = [given[presence.index].to_numpy(dtype=object)], given.to_numpy()
    else:
        _check_counts(presence, settings)
        unjudged = np.array("train")  # the role of a group with no scan that may be tested
        tests = _test_sides(has_class, settings, rng)
        folds = [np.where(test, "test", "train").astype(object) for test in tests]
    for roles in folds:
        if settings.val_fraction and "val" not in roles:
            training = np.flatnonzero(roles == "train")
            wanted = settings.val_fraction * has_class[training].sum(axis=0)
            roles[training[_set_aside(has_class[training], wanted, rng)]] = "val"

    members = pd.DataFrame({"patient": scans["patient"], "block": blocks}).groupby(groups).first()
    places = presence.index.get_indexer(members.pop("block"))
    members = members.reset_index(names="group")
    return pd.concat(
        members.assign(fold=fold, role=np.where(places < 0, unjudged, roles[places]))
        for fold, roles in enumerate(folds)
    )[["fold", "group", "patient", "role"]].reset_index(drop=True)


def check_splits(
    splits: pd.DataFrame, scans: pd.DataFrame, settings: SplitSettings, links: Links = ()
) -> None:
    """Refuse a fold with a group on two sides, an empty side or a class missing from training."""
    by = settings.by
    members = pd.DataFrame({"group": groups_of(scans, by), "label": scans["label"]})
    members = members.drop_duplicates()
    too_few = f"There are too few {by}s ({members['group'].nunique()}) for this split"
    for fold, split in splits.groupby("fold"):
        shared = split["group"][split["group"].duplicated()]
        if len(shared):
            raise InputError(f"Fold {fold} has the {by} {shared.iloc[0]} on two sides.")
        if by == "patient":
            _check_links(split.set_index("group")["role"], links, f"The study's fold {fold}")
        for role in ROLES if settings.val_fraction else ("train", "test"):
            if role not in set(split["role"]):
                raise InputError(f"{too_few}: fold {fold} has none for {role}.")
        training = members["group"].isin(split["group"][split["role"] == "train"])
        if missing := sorted(set(members["label"]) - set(members["label"][training])):
            raise InputError(f"{too_few}: fold {fold} has none of class {missing[0]} to train on.")


def _leaders(groups: pd.Series, links: Links) -> dict[str, str]:
    """For each group, the first of those that it is linked with, itself included."""
    sets = DisjointSet(groups)
    for pair in links:
        sets.merge(*pair)
    return {name: first for linked in sets.subsets() for first in [min(linked)] for name in linked}


def _check_links(roles: pd.Series, links: Links, whose: str) -> None:
    if apart := [f"{a} and {b}" for a, b in links if roles[a] != roles[b]]:
        raise InputError(
            f"{whose} separates patients who share a picture. Exclude one of each pair of copies "
            f"in findings.csv, or split anew:{listing(apart)}"
        )


def _check_counts(presence: pd.DataFrame, settings: SplitSettings) -> None:
    by, count = settings.by, len(presence)
    if settings.scheme in (None, "kfold"):
        if settings.folds < 2:
            raise InputError("k-fold needs split.folds of 2 or more; or use split.scheme=holdout.")
        if count < settings.folds:
            raise InputError(
                f"There are too few {by}s: {count} cannot fill {settings.folds} folds. "
                f"Add {by}s or lower split.folds."
            )
    folds = count if settings.scheme == "leave_one_out" else settings.folds
    if folds > _MOST_FOLDS:
        raise InputError(f"This split has {folds} folds; the limit is {_MOST_FOLDS}. Use k-fold.")
    if lonely := [str(name) for name, members in presence.sum().items() if members < 2]:
        raise InputError(
            f"There are too few {by}s: these classes have only 1, so they cannot be both trained "
            f"on and tested. Exclude them, or merge them with data.classes:{listing(lonely)}"
        )


def _given_roles(scans: pd.DataFrame, groups: pd.Series, by: str) -> pd.Series:
    roles = scans["split"].groupby(groups)
    shared = [f"{group}: {', '.join(r)}" for group, r in roles.unique().items() if len(r) > 1]
    if shared:
        raise InputError(
            f"The split column puts these {by}s on more than one side. Correct it, or let octdl "
            f"split with split.scheme=kfold:{listing(shared)}"
        )
    return roles.first()


def _test_sides(
    has_class: np.ndarray, settings: SplitSettings, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    totals, repeats = has_class.sum(axis=0), range(settings.folds)
    if settings.train_per_class:
        wanted = np.minimum(settings.train_per_class, totals // 2)
        return (~_set_aside(has_class, wanted, rng) for _ in repeats)
    if settings.scheme == "holdout":
        return (_set_aside(has_class, settings.test_fraction * totals, rng) for _ in repeats)
    if settings.scheme == "leave_one_out":
        fold_of = np.arange(len(has_class))
    else:
        fold_of = deal(has_class, settings.folds, rng)
    return (fold_of == fold for fold in np.unique(fold_of))


def deal(has_class: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Deal the groups, rarest class first, each to the fold that has least of that class.

    A group may hold several classes, which scikit-learn's splitters cannot balance by group.
    """
    totals = has_class.sum(axis=0)
    rarest = np.where(has_class, totals, np.inf).argmin(axis=1)
    order = np.lexsort((rng.random(len(has_class)), -has_class.sum(axis=1), totals[rarest]))
    counts, sizes = np.zeros((folds, len(totals)), int), np.zeros(folds, int)
    fold_of = np.empty(len(has_class), int)
    for group in order:
        fold = np.lexsort((sizes, counts @ has_class[group], counts[:, rarest[group]]))[0]
        fold_of[group] = fold
        counts[fold] += has_class[group]
        sizes[fold] += 1
    return fold_of


def _set_aside(has_class: np.ndarray, wanted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Pick about `wanted` groups of each class: at least one, but never a class's last."""
    totals = has_class.sum(axis=0)
    left = totals.copy()
    picked = np.zeros(len(has_class), bool)
    for label in np.argsort(totals, kind="stable"):
        for group in rng.permutation(np.flatnonzero(has_class[:, label] & ~picked)):
            if totals[label] - left[label] >= max(round(wanted[label]), 1):
                break
            if (left[has_class[group]] > 1).all():
                picked[group] = True
                left -= has_class[group]
    return picked
