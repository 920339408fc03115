"""label table -> scans -> store -> split -> method.fit -> scores -> metrics -> report."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from octdl.data.audit.findings import audit
from octdl.data.cells import Source
from octdl.data.intake import Intake, Loaded
from octdl.data.scans import LabelledScans
from octdl.data.splits import Links, check_splits, groups_of, make_splits
from octdl.data.store import Store
from octdl.data.table import LabelTable, positive_class
from octdl.errors import InputError
from octdl.evaluation.aggregation import units_by_level
from octdl.methods.bundle import seen_key
from octdl.progress import progress, say
from octdl.report.summary import data_summary
from octdl.study.fitting import Fitter
from octdl.study.folder import Fit, StudyFolder
from octdl.study.job import Job, make_job
from octdl.study.results import Study


def train(
    data: str | PathLike[str],
    out: str | PathLike[str],
    overrides: Sequence[str] = (),
    *,
    pattern: str | None = None,
    labels: str | PathLike[str] | None = None,
    leak_check: bool = False,
) -> Study:
    """Run the fits that the study `out` lacks, and return its results.

    `data` is a label table, a folder with `labels.csv`, or a folder that `pattern` describes,
    perhaps with a sheet of `labels`. `overrides` are settings as on the command line, such as
    `"method=resnet"`. A mistake in any raises `InputError`.
    `leak_check` repeats the method with a split by B-scan, to show what that would add.
    """
    job = make_job(overrides)
    for each in (job, job.split_by_bscan()) if leak_check else (job,):
        _run_job(each, Source.of(data, pattern, labels), StudyFolder(Path(out)))
    return Study(out).report()


def _run_job(job: Job, source: Source, study: StudyFolder) -> None:
    settings, split = job.settings, job.settings.split
    table = settings.label_table(source)
    if len(table.classes) < 2:
        raise InputError(f"{source.file} has only the class {table.classes[0]}; two are needed.")
    if split.by != "bscan":  # refuse a hopeless split before any scan is read
        _wanted_folds(make_splits(table.rows, split, settings.seed), settings.fold)
    scheme = split.scheme_for(table.rows)
    protocol = job.protocol(scheme)
    study.check_name(job.name, protocol, job.identity)
    job.method.prepare()

    loaded, links = _store_scans(job, table, study)
    scans = loaded.scans
    in_use = scans[scans["position"] % settings.data.frame_step == 0]
    with study.lock():
        study.keep_splits(
            protocol, settings.seed, lambda: make_splits(in_use, split, settings.seed, links)
        )
    splits = study.splits(protocol, settings.seed)
    check_splits(splits, in_use, split, links)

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
    labels = pd.Index(table.classes).get_indexer(scans["label"])
    labelled = LabelledScans(loaded.bscans, labels, units_by_level(scans))
    fitter = Fitter(study, job.method, labelled, table.classes, positive, settings.data.workers)
    groups = groups_of(in_use, split.by).reindex(scans.index)
    _run_fits(fitter, missing, splits, groups, split.may_judge(scans))
    features = job.name + job.frames_suffix
    if not job.method.uses_trainer and (missing or not study.medians_file(fits[0]).exists()):
        fitter.save_features(fits[0], in_use, features)


def _wanted_folds(splits: pd.DataFrame, fold: int | None) -> list[int]:
    count = splits["fold"].nunique()
    if fold is not None and fold >= count:
        raise InputError(f"There is no fold={fold}: this split has folds 0 to {count - 1}.")
    return list(range(count)) if fold is None else [fold]


def _store_scans(job: Job, table: LabelTable, study: StudyFolder) -> tuple[Loaded, Links]:
    """Check that the data belong in the study, and only then read them into it and audit them."""
    settings = job.settings.data
    wanted = settings.positive and positive_class(table.classes, settings.positive)
    intake = Intake(table.rows, Store(study.cache, settings.surface), settings)
    study.check_data(intake.sources, wanted)

    if seen := job.method.seen_files() & set(map(seen_key, intake.sources["digest"])):
        raise InputError(
            f"method.weights comes from a study with {len(seen)} of these files, so they cannot "
            "test what starts from it. Exclude their patients."
        )

    loaded = intake.load()
    with study.lock():
        study.check_data(intake.sources, wanted)  # another command may have finished a fit
        earlier = study.description()["positive"] if study.finished_fits() else None
        positive = positive_class(table.classes, wanted or earlier)
        study.adopt_data(table, intake.sources, loaded, settings, positive)
        study.save_findings(findings := audit(loaded, table.unmatched))
    say(f"{data_summary(table, loaded, findings)}\nThe disease class is {positive}.")
    copies = findings.query("kind == 'duplicate' and patient != other_patient")
    links = list(zip(copies["patient"], copies["other_patient"], strict=True))
    return loaded, links if settings.link_copies else []


def _run_fits(
    fitter: Fitter, fits: list[Fit], splits: pd.DataFrame, groups: pd.Series, may_judge: pd.Series
) -> None:
    with progress() as report:
        for finished, fit in enumerate(fits):

            def report_fit(done: float, doing: str, before: int = finished, fit: Fit = fit) -> None:
                report((before + done) / len(fits), f"Fold {fit.fold}, {doing}")

            role_of = splits[splits["fold"] == fit.fold].set_index("group")["role"]
            roles = groups.map(role_of)
            fitter.run(fit, roles.where(may_judge | (roles == "train")).to_numpy(), report_fit)
