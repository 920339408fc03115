"""label table -> scans -> store -> split -> method.fit -> scores -> metrics -> report."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from octdl.data.scans import LabelledScans, expand_to_bscans
from octdl.data.splits import check_splits, groups_of, make_splits
from octdl.data.store import Store
from octdl.data.table import COLUMNS, LabelTable, positive_class, read_label_table
from octdl.errors import InputError
from octdl.evaluation.aggregation import units_by_level
from octdl.progress import progress, say
from octdl.study.fitting import Fitter
from octdl.study.folder import Fit, StudyFolder
from octdl.study.job import Job, make_job
from octdl.study.results import Study


def train(
    data: str | PathLike[str],
    out: str | PathLike[str],
    overrides: Sequence[str] = (),
    *,
    leak_check: bool = False,
) -> Study:
    """Run the fits that the study `out` lacks, and return its results.

    `data` is a label table or a folder with `labels.csv`. `overrides` are settings as on the
    command line, such as `"method=resnet"`. A mistake in either raises `InputError`.
    `leak_check` repeats the method with a split by B-scan, to show what that would add.
    """
    job = make_job([overrides] if isinstance(overrides, str) else overrides)
    for each in (job, job.split_by_bscan()) if leak_check else (job,):
        _run_job(each, Path(data), StudyFolder(Path(out)))
    return Study(out).report()


def _run_job(job: Job, data: Path, study: StudyFolder) -> None:
    settings = job.settings
    table = read_label_table(data, columns=settings.data.columns, classes=settings.data.classes)
    if settings.split.by != "bscan":  # refuse a hopeless split before any scan is read
        _wanted_folds(make_splits(table.rows, settings.split, settings.seed), settings.fold)
    study.check_name(job.name, job.identity)
    job.method.prepare()

    scans, labelled = _store_scans(job, table, study)
    in_use = scans[scans["position"] % settings.data.frame_step == 0]
    scheme = settings.split.scheme_for(scans)
    protocol = job.protocol(scheme)
    with study.lock():
        study.keep_splits(
            protocol, settings.seed, lambda: make_splits(in_use, settings.split, settings.seed)
        )
    splits = study.splits(protocol, settings.seed)
    check_splits(splits, in_use, settings.split)

    description = study.description()
    fits = [
        Fit(
            name=job.name,
            protocol=protocol,
            seed=settings.seed,
            fold=fold,
            scheme=scheme,
            settings=job.identity,
            data_digest=description["data_digest"],
        )
        for fold in _wanted_folds(splits, settings.fold)
    ]
    missing = [fit for fit in fits if not study.is_finished(fit)]
    say(f"{job.name}, {protocol}, seed {settings.seed}: {len(missing)} of {len(fits)} fits to run.")
    positive = table.classes.index(description["positive"])
    fitter = Fitter(study, job.method, labelled, table.classes, positive, settings.data.workers)
    _run_fits(fitter, missing, splits, groups_of(in_use, settings.split.by).reindex(scans.index))
    features = job.name + job.frames_suffix
    if not job.method.uses_trainer and (missing or not study.medians_file(features).exists()):
        fitter.save_features(fits[0], in_use, features)


def _wanted_folds(splits: pd.DataFrame, fold: int | None) -> list[int]:
    count = splits["fold"].nunique()
    if fold is not None and fold >= count:
        raise InputError(f"There is no fold={fold}: this split has folds 0 to {count - 1}.")
    return list(range(count)) if fold is None else [fold]


def _store_scans(
    job: Job, table: LabelTable, study: StudyFolder
) -> tuple[pd.DataFrame, LabelledScans]:
    """Check that the data belong in the study, and only then read them into it."""
    settings = job.settings.data
    wanted = settings.positive and positive_class(table.classes, settings.positive)
    store = Store(study.cache, settings.surface)
    digests = store.digests(list(table.rows["file"].unique()))
    rows = table.rows.assign(digest=table.rows["file"].map(digests))
    sources = rows[[*COLUMNS, "digest"]]
    study.check_data(sources, wanted)

    scans, bscans = expand_to_bscans(rows, store.add(digests))
    with study.lock():
        study.check_data(sources, wanted)  # another command may have finished a fit meanwhile
        earlier = study.description()["positive"] if study.finished_fits() else None
        positive = positive_class(table.classes, wanted or earlier)
        study.adopt_data(table, sources, scans, positive)

    counts = ", ".join(f"{name} {n:,}" for name, n in scans.groupby("label").size().items())
    say(f"{len(scans):,} B-scans of {scans['patient'].nunique():,} patients: {counts}.")
    say(f"The disease class is {positive}.")
    if table.unused_columns:
        say(f"Columns not used: {', '.join(table.unused_columns)}.")
    for reason, count in table.left_out_counts.items():
        say(f"Rows left out, {reason}: {count}.")
    if empty := scans["path"][[not bscan.has_tissue for bscan in bscans]].tolist():
        say(f"B-scans in which no tissue was found: {len(empty)}, the first in {empty[0]}.")
    labels = pd.Index(table.classes).get_indexer(scans["label"])
    return scans, LabelledScans(bscans, labels, units_by_level(scans))


def _run_fits(fitter: Fitter, fits: list[Fit], splits: pd.DataFrame, groups: pd.Series) -> None:
    with progress() as report:
        for finished, fit in enumerate(fits):

            def report_fit(done: float, doing: str, before: int = finished, fit: Fit = fit) -> None:
                report((before + done) / len(fits), f"Fold {fit.fold}, {doing}")

            role_of = splits[splits["fold"] == fit.fold].set_index("group")["role"]
            fitter.run(fit, groups.map(role_of).to_numpy(), report_fit)
