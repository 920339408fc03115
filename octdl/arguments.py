"""The arguments of the `octdl` command, and its help."""

import argparse
from pathlib import Path

PHANTOM = {"patients": 30, "frames": 6, "depth_px": 256, "width_px": 512, "seed": 0}

_MAIN_HELP = """\
from a table with the columns path, label and patient:
  octdl inspect labels.csv --out check
  octdl train labels.csv --out study
  octdl export study
  octdl predict checkpoints/auto new_scans --out scores

octdl COMMAND --help says more.
"""
_DATA_HELP = """\
common settings:
  data.columns.patient=TITLE         your title for one of the table's columns
  data.sheet=NAME                    the tab of an Excel file
  data.classes.benign=[a,b]          merge labels into a class
  data.reader.variable=NAME          the array in a MATLAB, HDF5 or .npz file
  data.reader.axes=[depth,width,frame]   the order of its axes
  data.reader.shape=[-1,512,1000] data.reader.dtype=uint16   of a headerless file
  data.reader.circular=true          unwrap catheter frames
  data.scanners.NAME.KEY=VALUE       a reader setting for one scanner
  method=NAME                        whose ROIs to draw

example:
  octdl inspect scans --pattern '{patient}/{area}/*.oct' --labels histology.xlsx --out check
"""
_PREDICT_HELP = """\
With labels, it also writes metrics and a report. Scans are read as the model's own were;
data.reader.*, data.columns.* and data.classes.* work as for octdl inspect.

example:
  octdl predict checkpoints/resnet other_site/labels.csv --out validation --study study
"""
_SETTINGS_HELP = """\
common settings:
  method=NAME                    auto (default), which plans itself, or auto_quick
                                 published networks: resnet, xception
                                 handcrafted: morphology, dft, csac, sgldm, dft_csac,
                                 dft_sgldm, contours, scores
  experiment=PAPER               its method and protocol: saratxaga2021, luo2022,
                                 garcia_allende2011, luo2019, photiou2025
  method.backbone=NAME           for auto and xception: a timm model, or hf-hub:NAME
  method.weights=FILE            its weights, instead of a download
  roi=window|strips|band         what a network looks at
  augment=[gain,gamma,speckle,scale,tilt]
  logger=csv  callbacks=weight_averaging  optimizer=adamw  scheduler=cosine  loss=NAME
  trainer.max_epochs=N           trainer.* takes any argument of Lightning's Trainer
  split.by=patient|area|volume|bscan
  split.scheme=kfold|holdout|leave_one_out
  split.folds=N  seed=N  fold=N  no fold means all folds
  data.positive=CLASS            the disease class, or [a,b]; default: all but the healthy
  split.test_scanner=NAME        train on all scanners and test on one
  data.*                         as for octdl inspect
  name=NAME                      the method's name in the study
  processes=N                    fits side by side; default: one for each GPU
  hydra/launcher=slurm           one Slurm job per fit; hydra.launcher.partition=NAME

examples:
  octdl train labels.csv --out study
  octdl train labels.csv --out study -m method=auto,resnet,scores seed=0,1,2

--cfg job prints every setting, and +key=value and ~key add and remove one.
Open STUDY/report.html, or run tensorboard --logdir STUDY. If it stops, repeat the command.
"""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="octdl",
        description="Train, evaluate and export tissue classifiers for OCT. For research use only.",
        epilog=_MAIN_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    demo = command("demo", "simulate scans, train on them and report")
    demo.add_argument(
        "--out", type=Path, default="octdl-demo", metavar="STUDY", help="default: %(default)s"
    )

    simulate = command("simulate", "write colon-like phantom scans and their label table")
    simulate.add_argument("folder", type=Path, metavar="DIR", help="gets scans/ and labels.csv")
    for name, meaning in {
        "patients": "a third have both classes",
        "frames": "B-scans per volume",
        "depth_px": "rows of 6 um",
        "width_px": "columns of 5 um",
        "seed": "the same seed gives the same scans",
    }.items():
        simulate.add_argument(
            f"--{name.removesuffix('_px')}",
            dest=name,
            type=int,
            default=PHANTOM[name],
            metavar="N",
            help=f"{meaning} (default: %(default)s)",
        )
    simulate.add_argument("--fringes", action="store_true", help="raw spectra instead of images")
    layers = "epithelium", "coverslip", "film"
    simulate.add_argument("--top-layer", choices=layers, help="what lies on the wall")

    inspect = command("inspect", "show what is in the data, and what is wrong with it", _DATA_HELP)
    _add_data_arguments(inspect, "DIR")

    train = command("train", "run the fits that a study lacks, then report", _SETTINGS_HELP)
    _add_data_arguments(train, "STUDY")
    train.add_argument(
        "--leak-check",
        action="store_true",
        help="repeat the method with a split by B-scan, and show what that adds to each figure",
    )
    train.add_argument(
        "-m", "--multirun", action="store_true", help="sweep over values such as seed=0,1,2"
    )
    train.add_argument(
        "--from",
        dest="earlier",
        type=Path,
        metavar="OLD",
        help="an earlier study of these patients, whose folds and cache to keep",
    )
    train.add_argument(
        "-c", "--cfg", choices=("job", "hydra", "all"), help="print the settings, and run nothing"
    )
    train.add_argument("--repeat", action="store_true", help="run the fits of OLD again")

    report = command("report", "rebuild a study's tables and page from its finished fits")
    report.add_argument("study", type=Path, metavar="STUDY")
    evaluate = command("evaluate", "report on scores from any classifier")
    meaning = "a table with the columns path, patient, label, fold and p_CLASS"
    evaluate.add_argument("scores", nargs="+", type=Path, metavar="SCORES", help=meaning)
    evaluate.add_argument("--out", type=Path, required=True, metavar="DIR", help="output folder")
    evaluate.add_argument("--positive", nargs="+", metavar="CLASS", help="the disease")
    for sub in (report, evaluate):
        meaning = "add figures for each value of a column; may be repeated"
        sub.add_argument("--by", action="append", default=[], metavar="COLUMN", help=meaning)
        meaning = "what the figures count: bscan, volume, area or patient; default: the highest"
        sub.add_argument("--level", metavar="LEVEL", help=meaning)

    export = command("export", "turn a study's method into a model to deploy")
    export.add_argument("study", type=Path, metavar="STUDY")
    export.add_argument("--out", type=Path, metavar="MODEL", help="default: checkpoints/NAME")
    export.add_argument("--method", metavar="NAME", help="needed if the study has several")
    export.add_argument("--protocol", help="default: one that does not leak")
    export.add_argument("--seed", type=int, metavar="N", help="default: the lowest complete one")
    export.add_argument("--fold", type=int, metavar="N", help="default: all, as an ensemble")
    export.add_argument(
        "--data", type=Path, metavar="DIR", help="the scans' folder, if it has moved"
    )

    predict = command("predict", "score new scans with an exported model", _PREDICT_HELP)
    predict.add_argument("model", type=Path, metavar="MODEL")
    predict.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="scan files, folders of them, or a label table; then any settings",
    )
    predict.add_argument("--out", type=Path, required=True, metavar="DIR", help="output folder")
    predict.add_argument("--pictures", action="store_true", help="draw the scores over the scans")
    predict.add_argument(
        "--study", type=Path, help="leave out its patients and copies of its scans"
    )
    predict.add_argument("--stacks", action="store_true", help="each folder of files is one volume")
    predict.add_argument("--scanner", metavar="NAME", help="for a model trained on several")
    predict.add_argument("--device", help="such as cuda; default: the CPU, without PyTorch")
    _add_pattern_arguments(predict)
    predict.set_defaults(settings=[])
    for sub in (inspect, train, export, predict):
        meaning = "a folder with your own methods, experiments and other groups"
        sub.add_argument("-cd", "--config-dir", action="append", metavar="DIR", help=meaning)
    return parser


def _add_data_arguments(parser: argparse.ArgumentParser, out: str) -> None:
    parser.add_argument(
        "data",
        type=Path,
        metavar="DATA",
        help="a CSV or xlsx with the columns path, label and patient, or a folder",
    )
    parser.add_argument("--out", type=Path, required=True, metavar=out, help="output folder")
    _add_pattern_arguments(parser)
    parser.add_argument("settings", nargs="*", default=[], metavar="key=value", help="see below")


def _add_pattern_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pattern", help="of the folder's scans, such as '{label}/{patient}/*.png'"
    )
    parser.add_argument(
        "--labels",
        type=Path,
        metavar="SHEET",
        help="one row per site, joined to --pattern's fields",
    )
