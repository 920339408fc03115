"""Stratified splits that keep each group of scans on one side."""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt, model_validator
from scipy.cluster.hierarchy import DisjointSet

from octdl.data.labels.row_checks import ROLES
from octdl.data.labels.spelling import identity, patient_keys
from octdl.data.splits.stratify import NEW, assign_folds, set_aside
from octdl.errors import InputError, listing
from octdl.settings import Fraction, Settings

_MAX_FOLDS = 1000

Links = Sequence[tuple[str, str]]
"""Pairs of patients who share a picture, and so must share a side."""

_Kept = Callable[[int, str], np.ndarray]
"""For a fold and a role: whether each group had it earlier, as 1 or 0, or else `NEW`."""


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

    def is_testable(self, scans: pd.DataFrame) -> pd.Series:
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
    if by == "area":  # where none is named, a patient's scans of one class stay together
        part = part.where(part != "", scans["label"])
    return scans["patient"] + "/" + part


def reserved_patients(scans: pd.DataFrame, settings: SplitSettings, links: Links = ()) -> set[str]:
    """Those whom a scheme leaves alone: the split column's test patients, and their copies."""
    if settings.scheme is None or not (marked := set(scans["patient"][scans["split"] == "test"])):
        return set()
    leader_of = _leaders(scans["patient"], links, None)
    leaders = {leader_of[name] for name in marked}
    return {name for name, leader in leader_of.items() if leader in leaders}


def _unreserved(
    scans: pd.DataFrame, settings: SplitSettings, links: Links
) -> tuple[pd.DataFrame, Links]:
    reserved = reserved_patients(scans, settings, links)
    others = scans[~scans["patient"].isin(reserved)]
    if reserved and (lost := sorted(set(scans["label"]) - set(others["label"]))):
        raise InputError(
            f"Every patient of class {lost[0]} has a row marked split=test, and such patients are "
            "never trained on. To split all patients anew, remove the split column."
        )
    return others, [pair for pair in links if pair[0] not in reserved]


def make_splits(
    scans: pd.DataFrame,
    settings: SplitSettings,
    seed: int,
    links: Links = (),
    earlier: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Return the checked table `fold, group, patient, role`.

    Only the groups and their classes matter, not how many scans they have or in what order.
    Groups of an `earlier` such table keep their sides.
    """
    scans, links = _unreserved(scans, settings, links)
    groups, links = groups_of(scans, settings.by), links if settings.by == "patient" else ()
    if settings.scheme_for(scans) == "fixed":
        _check_links(_given_roles(scans, groups, settings.by), links, "The split column")
    leaders = _leaders(groups.drop_duplicates(), links, earlier)
    splits = _assign_roles(scans, groups, leaders, settings, seed, earlier)
    try:
        check_splits(splits, scans, settings, links)
    except InputError:
        if not links:
            raise
        # Following their leaders has emptied a side, so linked patients are dealt as one.
        splits = _assign_roles(scans, groups.map(leaders), leaders, settings, seed, earlier)
        check_splits(splits, scans, settings, links)
    return splits


def _assign_roles(
    scans: pd.DataFrame,
    blocks: pd.Series,
    leaders: dict[str, str],
    settings: SplitSettings,
    seed: int,
    earlier: pd.DataFrame | None,
) -> pd.DataFrame:
    """The blocks are dealt, and each then follows its leader. So a copy moves nobody else."""
    groups, judged = groups_of(scans, settings.by), settings.is_testable(scans)
    presence = scans[judged].groupby([blocks[judged], "label"]).size().unstack(fill_value=0) > 0
    has_class, own = presence.to_numpy(), np.arange(len(presence))
    lead = presence.index.get_indexer(presence.index.map(leaders))
    lead = np.where(lead < 0, own, lead)
    rng = np.random.default_rng(seed)
    kept = _kept_sides(presence.index, earlier, settings)

    if settings.scheme_for(scans) == "fixed":
        given = _given_roles(scans, groups, settings.by)
        folds, unjudged = [given[presence.index].to_numpy(dtype=object)], given.to_numpy()
    else:
        _check_counts(presence, settings)
        unjudged = np.array("train")  # the role of a group with no scan that may be tested
        tests = _test_sides(has_class, settings, rng, kept)
        folds = [np.where(test[lead], "test", "train").astype(object) for test in tests]
    for fold, roles in enumerate(folds):
        if settings.val_fraction and "val" not in roles:
            training = np.flatnonzero((roles == "train") & (lead == own))
            wanted = settings.val_fraction * has_class[training].sum(axis=0)
            before = kept(fold, "val")[training]
            if not (before == 1).any():  # they have all left the data
                before[:] = NEW
            roles[training[set_aside(has_class[training], wanted, rng, before)]] = "val"

    members = pd.DataFrame({"patient": scans["patient"], "block": blocks}).groupby(groups).first()
    places = presence.index.get_indexer(members.pop("block"))
    members = members.reset_index(names="group")
    return pd.concat(
        members.assign(fold=fold, role=np.where(places < 0, unjudged, roles[lead][places]))
        for fold, roles in enumerate(folds)
    )[["fold", "group", "patient", "role"]].reset_index(drop=True)


def _kept_sides(names: pd.Index, earlier: pd.DataFrame | None, settings: SplitSettings) -> _Kept:
    if earlier is None or settings.scheme == "leave_one_out":  # whose folds are its groups
        return lambda fold, role: np.full(len(names), NEW)
    key = patient_keys([*earlier["group"], *names]) if settings.by == "patient" else identity
    earlier = earlier.assign(key=earlier["group"].map(key))
    roles = earlier.groupby(["key", "fold"])["role"].first().unstack().reindex(names.map(key))
    return lambda fold, role: np.where(roles[fold].isna(), NEW, roles[fold] == role)


def check_splits(
    splits: pd.DataFrame, scans: pd.DataFrame, settings: SplitSettings, links: Links = ()
) -> None:
    """Refuse a fold with a group on two sides, an empty side or a class missing from training."""
    if used := sorted(reserved_patients(scans, settings, links) & set(splits["patient"])):
        raise InputError(
            "The study's folds use these patients, who are marked split=test or share a picture "
            f"with one who is. Choose a new --out:{listing(used)}"
        )
    by, (scans, links) = settings.by, _unreserved(scans, settings, links)
    members = pd.DataFrame({"group": groups_of(scans, by), "label": scans["label"]})
    members = members.drop_duplicates()
    too_few = f"There are too few {by}s ({members['group'].nunique()}) for this split"
    for fold, split in splits.groupby("fold"):
        shared = split["group"][split["group"].duplicated()]
        if len(shared):
            raise InputError(f"Fold {fold} has the {by} {shared.iloc[0]} on two sides.")
        if absent := sorted(set(members["group"]) - set(split["group"])):
            raise InputError(
                f"The study's fold {fold} lacks the {by} {absent[0]}. Use a new --out."
            )
        if by == "patient":
            _check_links(split.set_index("group")["role"], links, f"The study's fold {fold}")
        for role in ROLES if settings.val_fraction else ("train", "test"):
            if role not in set(split["role"]):
                raise InputError(f"{too_few}: fold {fold} has none for {role}.")
        training = members["group"].isin(split["group"][split["role"] == "train"])
        if missing := sorted(set(members["label"]) - set(members["label"][training])):
            raise InputError(f"{too_few}: fold {fold} has none of class {missing[0]} to train on.")


def _leaders(groups: pd.Series, links: Links, earlier: pd.DataFrame | None) -> dict[str, str]:
    """For each group, the first of those that it is linked with, and no newcomer if possible."""
    sets, old = DisjointSet(groups), set() if earlier is None else set(earlier["group"])
    for pair in links:
        sets.merge(*pair)
    firsts = [(min(linked & old or linked), linked) for linked in sets.subsets()]
    return {name: first for first, linked in firsts for name in linked}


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
    if folds > _MAX_FOLDS:
        raise InputError(f"This split has {folds} folds; the limit is {_MAX_FOLDS}. Use k-fold.")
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
            f"The split column puts these {by}s on more than one side. Correct it, or remove it "
            f"and let octdl split:{listing(shared)}"
        )
    return roles.first()


def _test_sides(
    has_class: np.ndarray, settings: SplitSettings, rng: np.random.Generator, kept: _Kept
) -> Iterator[np.ndarray]:
    totals, folds = has_class.sum(axis=0), range(settings.folds)
    if settings.train_per_class:
        wanted = np.minimum(settings.train_per_class, totals // 2)
        trained = (np.where(kept(n, "test") == NEW, NEW, kept(n, "test") == 0) for n in folds)
        return (~set_aside(has_class, wanted, rng, before) for before in trained)
    if settings.scheme == "holdout":
        wanted = settings.test_fraction * totals
        return (set_aside(has_class, wanted, rng, kept(fold, "test")) for fold in folds)
    if settings.scheme == "leave_one_out":
        return (np.arange(len(has_class)) == fold for fold in range(len(has_class)))
    tested = np.array([kept(fold, "test") == 1 for fold in folds])
    fold_of = assign_folds(
        has_class, len(folds), rng, np.where(tested.any(0), tested.argmax(0), NEW)
    )
    return (fold_of == fold for fold in folds)
