"""Stratified splits that keep each group of scans on one side."""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt, model_validator
from scipy.cluster.hierarchy import DisjointSet

from octdl.data.labels.row_checks import ROLES
from octdl.data.labels.spelling import identity, patient_keys
from octdl.data.splits.stratify import NEW, assign_folds, hold_out
from octdl.errors import InputError, listing
from octdl.settings import Fraction, Settings

_MAX_FOLDS = 1000

Links = Sequence[tuple[str, str]]
"""Pairs of patients who share a picture, and so must be on the same side of a split."""

_HadRole = Callable[[int, str], np.ndarray]
"""Maps a fold and a role to whether each group had that role earlier: 1, 0 or else `NEW`."""


class SplitSettings(Settings):
    by: Literal["patient", "area", "volume", "bscan"] = "patient"
    scheme: Literal["kfold", "holdout", "leave_one_out"] | None = None
    folds: PositiveInt = 5
    test_fraction: Fraction = 0.2
    val_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.15
    train_per_class: PositiveInt | None = None
    test_scanner: str | None = None
    validate_on_all: bool = False

    @model_validator(mode="after")
    def _only_holdout_has_a_training_size(self) -> Self:
        if self.train_per_class and self.scheme != "holdout":
            raise ValueError("split.train_per_class needs split.scheme=holdout")
        return self

    def scheme_for(self, scans: pd.DataFrame) -> str:
        return self.scheme or ("fixed" if (scans["split"] != "").any() else "kfold")

    def tested_scanner(self, scans: pd.DataFrame) -> str | None:
        """Return `test_scanner`. Luo et al.'s split also serves a table with just one scanner."""
        return (
            None if self.validate_on_all and scans["scanner"].nunique() < 2 else self.test_scanner
        )

    def is_testable(self, scans: pd.DataFrame) -> pd.Series:
        """Return whether each row may be used for testing."""
        if not (scanner := self.tested_scanner(scans)):
            return pd.Series(True, scans.index)
        if not (on_scanner := scans["scanner"].map(identity) == identity(scanner)).any():
            raise InputError(
                f"split.test_scanner={self.test_scanner} is not in the scanner column, which has: "
                f"{', '.join(scans['scanner'].unique()) or 'nothing'}. Name the scanner to test "
                "on with split.test_scanner=NAME."
            )
        return on_scanner


def group_names(scans: pd.DataFrame, by: str) -> pd.Series:
    """Return the name of each row's group. Areas and volumes are named within their patient."""
    if by == "patient":
        return scans["patient"]
    part = scans["path"] + "#" + scans["frame"].astype(str) if by == "bscan" else scans[by]
    if by == "area":  # where none is named, a patient's scans of one class stay together
        part = part.where(part != "", scans["label"])
    return scans["patient"] + "/" + part


def reserved_patients(scans: pd.DataFrame, settings: SplitSettings, links: Links = ()) -> set[str]:
    """Return the patients that a scheme leaves out: any marked `split=test` or linked to one."""
    if settings.scheme is None or not (marked := set(scans["patient"][scans["split"] == "test"])):
        return set()
    root_of = _link_roots(scans["patient"], links, None)
    marked_roots = {root_of[name] for name in marked}
    return {name for name, root in root_of.items() if root in marked_roots}


def _drop_reserved(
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
    Groups that appear in an `earlier` table of splits keep their roles.
    """
    scans, links = _drop_reserved(scans, settings, links)
    groups, links = group_names(scans, settings.by), links if settings.by == "patient" else ()
    if settings.scheme_for(scans) == "fixed":
        _check_links(_given_roles(scans, groups, settings.by), links, "The split column")
    roots = _link_roots(groups.drop_duplicates(), links, earlier)
    splits = _assign_roles(scans, groups, roots, settings, seed, earlier)
    try:
        check_splits(splits, scans, settings, links)
    except InputError:
        if not links:
            raise
        # Moving linked patients to their roots has emptied a side, so assign them as one block.
        splits = _assign_roles(scans, groups.map(roots), roots, settings, seed, earlier)
        check_splits(splits, scans, settings, links)
    return splits


def _assign_roles(
    scans: pd.DataFrame,
    blocks: pd.Series,
    roots: dict[str, str],
    settings: SplitSettings,
    seed: int,
    earlier: pd.DataFrame | None,
) -> pd.DataFrame:
    """Split the blocks, then give each the role of its root, so that links move nobody else."""
    groups, testable = group_names(scans, settings.by), settings.is_testable(scans)
    presence = scans[testable].groupby([blocks[testable], "label"]).size().unstack(fill_value=0) > 0
    has_class, itself = presence.to_numpy(), np.arange(len(presence))
    root = presence.index.get_indexer(presence.index.map(roots))
    root = np.where(root < 0, itself, root)
    rng = np.random.default_rng(seed)
    had_role = _past_roles(presence.index, earlier, settings)

    if settings.scheme_for(scans) == "fixed":
        given = _given_roles(scans, groups, settings.by)
        folds, untestable_role = [given[presence.index].to_numpy(dtype=object)], given.to_numpy()
    else:
        _check_counts(presence, settings)
        untestable_role = np.array("train")  # a group with no testable scan is trained on
        tests = _test_masks(has_class, settings, rng, had_role)
        folds = [np.where(test[root], "test", "train").astype(object) for test in tests]
    for fold, roles in enumerate(folds):
        if settings.val_fraction and "val" not in roles:
            training = np.flatnonzero((roles == "train") & (root == itself))
            wanted = settings.val_fraction * has_class[training].sum(axis=0)
            before = had_role(fold, "val")[training]
            if not (before == 1).any():  # all the earlier validation groups have left the data
                before[:] = NEW
            roles[training[hold_out(has_class[training], wanted, rng, before)]] = "val"

    members = pd.DataFrame({"patient": scans["patient"], "block": blocks}).groupby(groups).first()
    places = presence.index.get_indexer(members.pop("block"))
    members = members.reset_index(names="group")
    by_fold = [np.where(places < 0, untestable_role, roles[root][places]) for roles in folds]
    if settings.validate_on_all and settings.val_fraction and settings.scheme_for(scans) != "fixed":
        # A linked group stays with the training side, where its partners may be.
        linked = {name for pair in roots.items() if pair[0] != pair[1] for name in pair}
        free = np.flatnonzero((places < 0) & ~members["group"].isin(linked))
        in_class = pd.crosstab(groups, scans["label"]).to_numpy()[free] > 0
        wanted, new = settings.val_fraction * in_class.sum(axis=0), np.full(len(free), NEW)
        for roles in by_fold:
            roles[free[hold_out(in_class, wanted, rng, new)]] = "val"
    tables = (members.assign(fold=fold, role=roles) for fold, roles in enumerate(by_fold))
    return pd.concat(tables)[["fold", "group", "patient", "role"]].reset_index(drop=True)


def _past_roles(names: pd.Index, earlier: pd.DataFrame | None, settings: SplitSettings) -> _HadRole:
    if earlier is None or settings.scheme == "leave_one_out":  # its folds are just the groups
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
    by, (scans, links) = settings.by, _drop_reserved(scans, settings, links)
    members = pd.DataFrame({"group": group_names(scans, by), "label": scans["label"]})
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
                advice = " A handcrafted method can do without: split.val_fraction=0."
                problem = f"{too_few}: fold {fold} has none for {role}."
                raise InputError(problem + advice if role == "val" else problem)
        training = members["group"].isin(split["group"][split["role"] == "train"])
        if missing := sorted(set(members["label"]) - set(members["label"][training])):
            raise InputError(f"{too_few}: fold {fold} has none of class {missing[0]} to train on.")


def _link_roots(groups: pd.Series, links: Links, earlier: pd.DataFrame | None) -> dict[str, str]:
    """Map each group to its root: the first of its linked groups, preferring `earlier` ones."""
    sets, old = DisjointSet(groups), set() if earlier is None else set(earlier["group"])
    for pair in links:
        sets.merge(*pair)
    firsts = [(min(linked & old or linked), linked) for linked in sets.subsets()]
    return {name: first for first, linked in firsts for name in linked}


def _check_links(roles: pd.Series, links: Links, source: str) -> None:
    if separated := [f"{a} and {b}" for a, b in links if roles[a] != roles[b]]:
        raise InputError(
            f"{source} separates patients who share a picture. Exclude one of each pair of copies "
            f"in findings.csv, or split anew:{listing(separated)}"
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
    if singletons := [str(name) for name, members in presence.sum().items() if members < 2]:
        raise InputError(
            f"There are too few {by}s: these classes have only 1, so they cannot be both trained "
            f"on and tested. Exclude them, or merge them with data.classes:{listing(singletons)}"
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


def _test_masks(
    has_class: np.ndarray, settings: SplitSettings, rng: np.random.Generator, had_role: _HadRole
) -> Iterator[np.ndarray]:
    totals, folds = has_class.sum(axis=0), range(settings.folds)
    was_tested = (had_role(fold, "test") for fold in folds)
    if settings.train_per_class:
        wanted = np.minimum(settings.train_per_class, totals // 2)
        was_trained = (np.where(tested == NEW, NEW, tested == 0) for tested in was_tested)
        return (~hold_out(has_class, wanted, rng, before) for before in was_trained)
    if settings.scheme == "holdout":
        wanted = settings.test_fraction * totals
        return (hold_out(has_class, wanted, rng, before) for before in was_tested)
    if settings.scheme == "leave_one_out":
        return (np.arange(len(has_class)) == fold for fold in range(len(has_class)))
    tested = np.array(list(was_tested)) == 1
    earlier_fold = np.where(tested.any(0), tested.argmax(0), NEW)
    fold_of = assign_folds(has_class, len(folds), rng, earlier_fold)
    return (fold_of == fold for fold in folds)
