"""From jobs to the fits that they ask for: check everything, then store, audit and split."""

from collections.abc import Sequence
from dataclasses import dataclass

from octdl.data.audit.findings import audit
from octdl.data.labels.disease import Positive, as_positive, disease_classes
from octdl.data.labels.source import Source
from octdl.data.labels.table import LabelTable
from octdl.data.scans.loading import ScanLoader, ScanSet
from octdl.data.scans.store import Store
from octdl.data.splits.folds import Links, check_splits, make_splits, reserved_patients
from octdl.data.splits.sides import check_fold, copy_links
from octdl.errors import InputError
from octdl.methods.bundle import seen_key
from octdl.progress import say
from octdl.report.summary import data_summary, disease_summary
from octdl.settings import as_list
from octdl.study.config.components import check_components
from octdl.study.config.job import Job, job_from
from octdl.study.storage import consistency, inheritance, migrations
from octdl.study.storage.fits import Fit
from octdl.study.storage.folder import StudyFolder

# The other `data.*` settings decide what the study's data are.
_PER_JOB = {"surface", "frame_step", "workers"}


@dataclass(frozen=True)
class PlannedFits:
    fits: list[tuple[Fit, Job]]
    loaded: dict[str, ScanSet]
    """By `Job.surface_key`."""


def plan(
    jobs: Sequence[Job],
    source: Source,
    study: StudyFolder,
    earlier: StudyFolder | None,
    *,
    elsewhere: bool,
) -> PlannedFits:
    """List the jobs' fits. A mistake that needs no scans to be seen is refused before any writing.

    If the fits run `elsewhere`, this machine need not have their device.
    """
    _check_one_data_set(jobs)
    jobs = _continuing_format_2(jobs, study)
    if earlier:
        inheritance.check_can_inherit(study, earlier)
    needs_patients = any(job.settings.split.by == "patient" for job in jobs)
    table = jobs[0].settings.data.label_table(source, needs_patients)
    table.check_has_two_classes()
    _check_jobs(jobs, table, study, elsewhere)

    loaded, links = _load_data(jobs, table, study, earlier)
    data_digest, fits = study.description()["data_digest"], {}
    counts: dict[tuple[str, int], int] = {}
    for job in jobs:
        run = job.protocol(table.rows), job.settings.seed
        if run not in counts:
            counts[run] = _split(job, *run, loaded[job.surface_key], links, study)
        for fold in _wanted_folds(job, counts[run]):
            fits[job.name, *run, fold] = job.fit(table.rows, fold, data_digest), job
    for fit, _ in fits.values():
        study.fits.mark_planned(fit)
        if damaged := study.fits.reopen_if_damaged(fit):
            say(f"{damaged} is damaged, so its fit runs again.")
    return PlannedFits(list(fits.values()), loaded)


def _continuing_format_2(jobs: Sequence[Job], study: StudyFolder) -> list[Job]:
    """A method that a study began under earlier defaults goes on with those."""
    earlier = {}
    for name, job in {job.name: job for job in jobs}.items():
        added = job.method.format_2_settings.keys() & job.identity.keys()
        for fit in study.fits.finished_claims(name) if added else ():
            if fit.settings["method"] == job.identity["method"] and added.isdisjoint(fit.settings):
                earlier[name] = fit
    for name in earlier:
        say(f"{name} keeps an earlier version's settings. For today's defaults, add name=NAME.")
    return [job.continuing(earlier[job.name]) if job.name in earlier else job for job in jobs]


def _check_one_data_set(jobs: Sequence[Job]) -> None:
    first, *others = (job.settings.data.model_dump(exclude=_PER_JOB) for job in jobs)
    if key := next((key for other in others for key in first if other[key] != first[key]), None):
        raise InputError(f"A study has one data.{key}. Give each of its values another --out.")


def _check_jobs(
    jobs: Sequence[Job], table: LabelTable, study: StudyFolder, elsewhere: bool
) -> None:
    counts: dict[tuple[str, int], int] = {}
    by_name: dict[str, dict[str, Fit]] = {}
    prepared = set()
    for job in jobs:
        settings, sample = job.settings, job.fit(table.rows, 0, "")
        if (run := (sample.protocol, settings.seed)) not in counts and settings.split.by != "bscan":
            counts[run] = study.fold_count(*run) or (
                make_splits(table.rows, settings.split, settings.seed)["fold"].nunique()
            )
        folds = _wanted_folds(job, counts[run]) if run in counts else None
        stored = folds or range(study.fold_count(*run))
        done = bool(stored) and all(
            study.fits.is_finished(job.fit(table.rows, fold, "")) for fold in stored
        )
        others = by_name.setdefault(job.name, {})
        if sample.protocol not in others or not (done or job.name in prepared):
            claims = study.fits.claims(job.name)
            consistency.check_name(job, sample, claims, is_done=done)
            if done and any(x.settings.get("revision", 1) < job.method.revision for x in claims):
                say(f"{job.name} keeps an earlier version's fits. For new ones, add name=NAME.")
        consistency.check_name(job, sample, others.values())
        others[sample.protocol] = sample
        if not done and job.name not in prepared:
            prepared.add(job.name)
            device = {"accelerator": "cpu", "devices": 1} if elsewhere else {}
            import torch

            with torch.random.fork_rng([]):  # the caller's random numbers stay as they were
                check_components(settings)
                job_from(job.config | {"trainer": settings.trainer | device}).method.prepare()


def _wanted_folds(job: Job, count: int) -> list[int]:
    if (fold := job.settings.fold) is None:
        return list(range(count))
    check_fold(fold, count)
    return [fold]


def _load_data(
    jobs: Sequence[Job], table: LabelTable, study: StudyFolder, earlier: StudyFolder | None
) -> tuple[dict[str, ScanSet], Links]:
    """Check that the data belong in the study, and only then read them into it and audit them."""
    settings = jobs[0].settings.data
    wanted = settings.positive and as_positive(disease_classes(table.classes, settings.positive))
    loader = ScanLoader(table.rows, Store(study.cache, settings.surface), settings)
    sources = loader.sources
    consistency.check_data(study, table, sources)
    known = set().union(*(job.method.seen_files() for job in jobs))
    if known and (seen := known & set(map(seen_key, sources["digest"]))):
        raise InputError(
            f"method.weights comes from a study with {len(seen)} of these files, so they cannot "
            "test what starts from it. Exclude their patients."
        )
    if earlier:
        inheritance.inherit_cache(study, earlier, set(sources["digest"]))
        wanted = wanted or _inherited_positive(earlier, table.classes)
    marks = study.marks() if study.fits.exist() else None
    if marks and not settings.remove_marks:
        raise InputError(
            f"{study.path} has results with data.remove_marks=true. Use another --out."
        )
    loaded = loader.load(marks=marks)
    if earlier and (loaded.is_resampled or loaded.marks):  # which may have other names in the cache
        inheritance.inherit_cache(study, earlier, {x.stored.digest for x in loaded.bscans})
    with study.lock():
        consistency.check_data(study, table, sources)  # another command may have begun
        kept = study.description()["positive"] if study.fits.exist() else None
        positive = as_positive(disease_classes(table.classes, wanted or kept))
        findings = audit(loaded, table.unmatched)
        consistency.record_data(study, table, sources, loaded, settings, positive, findings)
        if earlier:
            inheritance.inherit_folds(study, earlier, sources)
    say(f"{data_summary(table, loaded, findings)}\n{disease_summary(positive)}")
    by_surface = {jobs[0].surface_key: loaded}
    for job in jobs:
        if job.surface_key not in by_surface:
            by_surface[job.surface_key] = study.loaded(job.settings.data.surface.model_dump())
    return by_surface, copy_links(findings) if settings.link_copies else []


def _inherited_positive(earlier: StudyFolder, classes: list[str]) -> Positive:
    """Return the earlier study's disease side, or None to derive it from the names again."""
    description = earlier.description()
    before = as_list(description["positive"] or [])
    if before == disease_classes(description["classes"]) and disease_classes(classes):
        return None
    return as_positive(before) if set(before) < set(classes) else None


def _split(
    job: Job, protocol: str, seed: int, loaded: ScanSet, links: Links, study: StudyFolder
) -> int:
    """Count the folds. They are saved on first use, so that every later method gets the same."""
    split, in_use = job.settings.split, job.settings.data.used_frames(loaded.scans)
    if len(in_use) < (loaded.scans["position"] % job.settings.data.frame_step == 0).sum():
        migrations.check_not_in_format_2(study.fits.readable_records(), protocol)
    with study.lock():
        if not study.fold_count(protocol, seed):
            kept = study.inherited_splits(protocol, seed)
            study.save_splits(protocol, seed, make_splits(in_use, split, seed, links, kept))
    check_splits(splits := study.splits(protocol, seed), in_use, split, links)
    if reserved := reserved_patients(in_use, split, links):
        say(f"{protocol} leaves out the patients marked split=test: {len(reserved)}.")
    return splits["fold"].nunique()
