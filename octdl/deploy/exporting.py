"""`octdl export`: from a study's fits to a folder that stands alone."""

import shutil
from dataclasses import dataclass
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from scipy.special import expit, logit

from octdl.code_digests import digest_of_users_code
from octdl.data.labels.disease import Positive
from octdl.data.scans.surfaces import FORMAT_2_SURFACE
from octdl.deploy.card import write_card
from octdl.deploy.graph import write_graph
from octdl.deploy.runtime import changes_scoring
from octdl.deploy.self_check import UNCHECKED, self_check
from octdl.errors import DamagedFileError, InputError
from octdl.files import digest_of_file, digest_of_value, read_cached_json, safe_name, write_json
from octdl.io.users_readers import check_same_readers
from octdl.methods.bundle import FORMAT_VERSION, MANIFEST, Manifest, seen_key
from octdl.methods.rois import RoiScorer
from octdl.outputs import Outputs
from octdl.progress import say
from octdl.report.content import Run
from octdl.search_path import ConfigDir, searching
from octdl.settings import nested
from octdl.study.config.job import make_method
from octdl.study.results.runs import checked_fits, read_runs, splits_of
from octdl.study.storage.fits import Fit
from octdl.study.storage.folder import StudyFolder


@dataclass(frozen=True)
class _Choice:
    run: Run
    """The method over all its seeds, for the card's figures."""
    fits: list[Fit]
    tested: pd.DataFrame
    """The decided test rows of those fits."""


def export(
    study: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    method: str | None = None,
    protocol: str | None = None,
    seed: int | None = None,
    fold: int | None = None,
    data: str | PathLike[str] | None = None,
    config_dir: ConfigDir = None,
) -> Path:
    """Write one seed's folds of `method` as an ensemble, or one `fold`, and return the folder.

    `data` is the folder that the label table's paths start from, if it has moved.
    """
    folder = StudyFolder(Path(study))
    choice = _chosen(folder, method, protocol, seed, fold)
    target = Path(out) if out else Path("checkpoints", safe_name(choice.run.name))
    for fit in choice.fits:
        folder.fits.check_whole(fit)
    weights = [folder.fits.folder_of(fit) / "model.safetensors" for fit in choice.fits]
    source = digest_of_value([digest_of_file(file) for file in weights])
    is_new = not target.exists()
    outputs = _outputs(target, source, folder.description()["positive"])
    try:
        with searching(config_dir), outputs.replacing() as draft:
            manifest = _write_model(folder, choice, draft, source)
            if data:  # or else the check would take them for other scans
                check_same_readers(manifest.users_readers, folder.rows(Path(data))["file"])
            check = self_check(folder, choice.tested, draft, Path(data) if data else None)
            trained_by = choice.fits[0].settings.get("code", manifest.code)
            if check == UNCHECKED and manifest.code != trained_by:
                raise InputError(
                    "The method's code has changed since training, so its scores must be checked. "
                    "Name the scans' folder with --data, or restore the code."
                )
            write_card(draft / "README.md", manifest, choice.run, check)
    finally:
        if is_new and target.is_dir() and not any(target.iterdir()):
            target.rmdir()
    say(check)
    return target


def _chosen(
    folder: StudyFolder, name: str | None, protocol: str | None, seed: int | None, fold: int | None
) -> _Choice:
    def having(fits: list[Fit], option: str, key: str, wanted: Any) -> list[Fit]:
        if not (kept := [fit for fit in fits if wanted in (None, getattr(fit, key))]):
            known = ", ".join(map(str, dict.fromkeys(getattr(fit, key) for fit in fits)))
            raise InputError(f"No finished fit has --{option} {wanted}. Choose one of: {known}.")
        return kept

    fits = having(checked_fits(folder), "method", "name", name)
    if len(names := dict.fromkeys(fit.name for fit in fits)) > 1:
        raise InputError(
            f"The study has several methods. Choose with --method: {', '.join(names)}."
        )
    fits = having(fits, "protocol", "protocol", protocol)
    runs = read_runs(folder, fits, folder.table("scans.csv"), splits_of(folder, fits))
    run, tested = min(runs, key=lambda x: (x[0].leaky, not x[0].is_complete, len(x[0].protocol)))
    fits = having([fit for fit in fits if fit.protocol == run.protocol], "seed", "seed", seed)
    fits = having(fits, "fold", "fold", fold)
    seeds = pd.Series([fit.seed for fit in fits]).value_counts().sort_index()
    fits = [fit for fit in fits if fit.seed == seeds.idxmax()]
    if fold is None and len(fits) < (count := folder.fold_count(run.protocol, fits[0].seed)):
        say(f"Only {len(fits)} of {count} folds are finished, and get exported.")
    kept = (tested["seed"] == fits[0].seed) & tested["fold"].isin([fit.fold for fit in fits])
    return _Choice(run, fits, tested[kept])


def _outputs(target: Path, source: str, positive: Positive) -> Outputs:
    """Open the model's folder, and refuse one that holds another model or other files."""
    outputs, manifest = Outputs(target, "model"), read_cached_json(target / MANIFEST)
    if not isinstance(manifest, dict):  # a new folder, or an export that was cut short
        if not outputs.is_recorded() and any(target.glob("[!.]*")):
            raise InputError(f"{target} already holds other files. Name a new folder with --out.")
    elif (manifest.get("source"), manifest.get("positive")) != (source, positive):
        raise InputError(f"{target} already holds another model. Name a new folder with --out.")
    elif not outputs.is_recorded():  # format 2 lists its files in the manifest alone
        digests = manifest["files"] | {MANIFEST: digest_of_file(target / MANIFEST)}
        outputs.record({name: [digest] for name, digest in digests.items()})
    return outputs


def _write_model(folder: StudyFolder, choice: _Choice, draft: Path, source: str) -> Manifest:
    identity = dict(choice.fits[0].settings)
    kind, config = identity.pop("method"), nested(identity)
    settings = config["method"] | dict.fromkeys({"weights"} & config["method"].keys())
    for fit in choice.fits:
        saved = draft / f"fold{fit.fold}"
        method = make_method(kind, settings, {"accelerator": "cpu", "precision": 32})
        try:
            method.load(folder.fits.folder_of(fit))
        except SafetensorError as error:
            raise DamagedFileError(
                f"The weights in {folder.fits.folder_of(fit)} are damaged. Restore them, or delete "
                "that folder and repeat the train command."
            ) from error
        method.save(saved)
        for graph in method.graphs(saved):
            if not graph.file.exists():  # folds may share one
                write_graph(graph)
    rows, description = folder.rows(), folder.description()
    write_json(draft / "seen.json", _seen(folder, rows, choice), indent=None)
    data = folder.data_settings(FORMAT_2_SURFACE | config["data"]["surface"])
    by_level = choice.tested.drop_duplicates(["level", "fold"]).groupby("level", observed=True)
    labels = folder.columns().get("label", rows["label"])
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        name=choice.run.name,
        method=kind,
        settings=method.settings.model_dump(mode="json"),
        code=digest_of_users_code(*method.code_sources()),
        graph_kind=getattr(method, "graph_kind", None),
        needs_code=isinstance(method, RoiScorer) and changes_scoring(method),
        classes=description["classes"],
        positive=description["positive"],
        class_of_label=dict(zip(labels, rows["label"], strict=True)),
        readers=data.readers(list(rows["scanner"].unique())),
        users_readers=description.get("users_readers", {}),
        pixel_um=description["pixel_um"],
        resample=data.resample,
        surface=data.surface,
        typical=description["typical"],
        thresholds=_known(by_level["p_threshold"].agg(lambda x: expit(logit(x).mean()))),
        clearing_thresholds=_known(by_level["clearing_threshold"].median()),
        folds=[fit.fold for fit in choice.fits],
        source=source,
        files={
            file.relative_to(draft).as_posix(): digest_of_file(file)
            for file in sorted(draft.rglob("*.*"))
        },
    )
    write_json(draft / MANIFEST, manifest.model_dump(mode="json", by_alias=True))
    shutil.copyfile(str(files("octdl.deploy") / "templates" / "example.py"), draft / "example.py")
    return manifest


def _known(thresholds: pd.Series) -> dict[str, float | None]:
    return {str(level): None if np.isnan(x) else x for level, x in thresholds.items()}


def _seen(folder: StudyFolder, rows: pd.DataFrame, choice: _Choice) -> dict[str, int | None]:
    """List the study's files, each with the fold that tested it unless the split leaks."""
    split = folder.splits(choice.run.protocol, choice.fits[0].seed)
    scans = folder.table("scans.csv")
    rows = rows[rows["patient"].isin(split["patient"])]
    frames = choice.tested[choice.tested["level"] == "bscan"]
    folds = frames["fold"].groupby(scans["patient"].to_numpy()[frames["unit"]]).first()
    held = rows["patient"].map({} if choice.run.leaky else folds).groupby(rows["digest"])
    agreed = held.first().where(held.nunique(dropna=False) == 1)
    return dict(
        sorted((seen_key(str(k)), None if pd.isna(x) else int(x)) for k, x in agreed.items())
    )
