"""`octdl evaluate`: the intervals, comparisons and report for scores from any classifier."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from octdl.data.labels.disease import Positive, as_positive, class_numbers, disease_classes
from octdl.data.labels.source import Source, Table
from octdl.data.labels.spelling import title_key
from octdl.data.settings import DataSettings
from octdl.errors import InputError
from octdl.evaluation.aggregation import has_one_label, units_by_level
from octdl.evaluation.decisions import apply_thresholds, decisions
from octdl.files import digest_of_value
from octdl.outputs import Outputs
from octdl.progress import say
from octdl.report.content import Cohort
from octdl.settings import as_list, checked
from octdl.study.results.predictions import prediction_tables
from octdl.study.results.runs import external_run
from octdl.study.results.score_tables import GROUP_LEVEL, SCAN_KEY, read_scores
from octdl.study.results.study import Evaluation, Study, with_protocol, write_results
from octdl.study.results.tables import prepend_columns
from octdl.study.storage.folder import RESULT_FILES, RESULT_TABLES

_UNCHECKED = "The scores were computed outside octdl, which cannot check what they were trained on."
type _Scores = Table | Evaluation | Sequence[Table | Evaluation]
_FIT = ["seed", "fold"]


def evaluate(
    scores: _Scores | Mapping[str, _Scores],
    out: str | PathLike[str],
    *,
    positive: Positive = None,
    by: str | Sequence[str] = (),
    level: str | None = None,
) -> Evaluation:
    """Write a study's tables and report to `out`, for scores that you bring.

    `scores` is a table, a `Study`, a list of those, or such for each method's name. The columns are
    `path`, `patient`, `label`, `fold` and `p_<class>`; `docs/python.md` has the optional ones.
    `positive` names the disease, `by` the columns to give figures by, and `level` the plots' unit.
    """
    named = scores.items() if isinstance(scores, Mapping) else [("", scores)]
    tables = [(str(name), *x) for name, given in named for x in enumerate(_sources(given))]
    if _is_study(out):
        raise InputError(f"{out} is a study, whose results this would replace. Use another --out.")
    outputs = Outputs(Path(out), "report", [source.file for *_, source in tables])
    outputs.check_free(name for name in RESULT_FILES if not name.endswith(".tex"))
    rows, classes = read_scores(tables)
    wanted = {"positive": np.asarray(positive).tolist()}
    positive = as_positive(disease_classes(classes, checked(DataSettings, wanted, "").positive))
    disease = class_numbers(classes, positive)
    rows["unit"] = rows.groupby(SCAN_KEY).ngroup()
    scans = rows.groupby("unit").first()
    runs, parts, test_sets = [], [], dict[str, pd.Series]()
    for name, of_method in rows.groupby("method", sort=False):
        leaky = _is_leaky(of_method)
        decided = _decide(of_method[of_method["role"] != "train"], scans, classes, disease)
        protocol = _protocol(of_method, "bscan_given" if leaky else "patient_given", test_sets)
        runs.append(run := external_run(str(name), protocol, leaky, decided, disease))
        tested = decided[decided["role"] == "test"]
        for kind, table in prediction_tables(tested, scans, classes).items():
            parts.append((kind, with_protocol(prepend_columns(table, method=run.name), run)))
    if len(test_sets) > 1:
        say("Methods are compared only if their folds have the same scans, by path and frame.")
    cohort = Cohort(
        classes=classes,
        positive=positive,
        scans=scans,
        secret=digest_of_value(rows["p0"][:99].tolist()),
        overlap=_UNCHECKED,
        thresholds=_threshold_rule(rows),
    )
    runs.sort(key=lambda run: run.protocol)
    with outputs.replacing() as draft:
        write_results(
            draft, cohort, runs, _subgroups(scans, as_list(by)), parts, RESULT_TABLES, level
        )
    return Evaluation(out, classes, positive)


def _is_study(folder: str | PathLike[str]) -> bool:
    return Path(folder, "study.json").exists()


def _sources(scores: _Scores) -> list[Source]:
    tables = scores if isinstance(scores, list | tuple) else [scores]
    tables = [Study(x) if isinstance(x, str | Path) and _is_study(x) else x for x in tables]
    return [Source.of(_all_levels(x) if isinstance(x, Evaluation) else x) for x in tables]


def _all_levels(study: Evaluation) -> pd.DataFrame:
    """Return the B-scans' rows, and each group's as one more row of its first B-scan."""
    parts = [bscans := study.predictions]
    for level, groups in study.group_predictions.groupby("level"):
        key = list({"method", "protocol", *_FIT, "patient", str(level)})
        results = ["threshold", *(f"p_{name}" for name in study.classes)]
        first = bscans.drop_duplicates(key).drop(columns=results)
        parts.append(first.merge(groups[key + results]).assign(**{GROUP_LEVEL: level}))
    return pd.concat(parts, ignore_index=True)


def _decide(
    rows: pd.DataFrame, scans: pd.DataFrame, classes: list[str], disease: list[int]
) -> pd.DataFrame:
    """Average one method's scores up to each level that has none yet, and decide."""
    labels, patients = (
        pd.Index(classes).get_indexer(scans["label"]),
        scans["patient"].factorize()[0],
    )
    columns, parts = [f"p{number}" for number in range(len(classes))], []
    for level, units in units_by_level(scans).items():
        if has_one_label(units, labels):
            is_given = rows[GROUP_LEVEL] == level
            used = rows[is_given if is_given.any() else rows[GROUP_LEVEL] == ""]
            groups = used.assign(unit=units[used["unit"]]).groupby([*_FIT, "role", "unit"])
            parts.append(groups[[*columns, "threshold"]].mean().reset_index().assign(level=level))
    table = pd.concat(parts, ignore_index=True)
    table = table.assign(label=labels[table["unit"]], patient=patients[table["unit"]])
    table[[f"plain{name[1:]}" for name in columns]] = table[columns]
    if len(classes) > 2 or (given := table.pop("threshold")).isna().all():
        return decisions(table, disease)
    usual = given.fillna(0.5).to_numpy()
    return apply_thresholds(
        table, disease, {"p": usual, "plain": usual, "clearing": usual * np.nan}
    )


def _is_leaky(rows: pd.DataFrame) -> bool:
    """Whether a patient has two roles in a fold, or has scans spread over several test sets."""
    tested = rows[rows["role"] == "test"]
    in_seed, in_fold = (
        tested.groupby([*key, "patient"])["unit"].transform("nunique") for key in (_FIT[:1], _FIT)
    )
    has_two_roles = rows.groupby([*_FIT, "patient"])["role"].nunique() > 1
    return bool(rows["leaky"].any() or has_two_roles.any() or (in_seed != in_fold).any())


def _protocol(rows: pd.DataFrame, name: str, test_sets: dict[str, pd.Series]) -> str:
    """Name the method's split as an earlier method's, if their test sets agree, or else anew."""
    tested = rows[rows["role"] == "test"].groupby(_FIT)["unit"].agg(frozenset)
    for known, other in test_sets.items():
        shared = tested.index.intersection(other.index)
        if known.startswith(name) and len(shared) and tested[shared].equals(other[shared]):
            return known
    test_sets[name := f"{name}_{len(test_sets) + 1}" if name in test_sets else name] = tested
    return name


def _threshold_rule(rows: pd.DataFrame) -> str:
    if rows["threshold"].notna().any():
        return "Any threshold that came with the scores was used, and 0.5 otherwise."
    if (rows["role"] == "val").any():
        return "Thresholds were chosen on each fold's validation patients, if it had any."
    return "No threshold was tuned: the most probable class was predicted."


def _subgroups(scans: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    titles = {title_key(str(title)): title for title in scans}
    if unknown := [title for title in by if title_key(title) not in titles]:
        raise InputError(f"The scores have no column '{unknown[0]}'.")
    return scans[[titles[title_key(title)] for title in by]].astype(str)
