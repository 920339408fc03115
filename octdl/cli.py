"""The `octdl` command. Each subcommand imports what it needs, so that help is instant."""

import argparse
import atexit
import gc
import io
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import octdl
from octdl.arguments import PHANTOM, make_parser
from octdl.errors import FitError, InputError, listing
from octdl.memory import tune_allocator

if TYPE_CHECKING:
    from octdl.study.results.study import Evaluation

# Smaller strips and a shorter schedule than the paper's, to finish in two minutes.
_DEMO_SETTINGS = (
    "name=resnet_demo",
    "method=resnet",
    "method.roi.count=8",
    "method.input_size=[64,32]",
    "trainer.max_epochs=12",
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Without `argv`, the process is octdl's own."""
    if argv is None:
        tune_allocator()
        atexit.register(_exit_quickly)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label need not fit the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = make_parser()
    argv = (sys.argv[1:] if argv is None else argv) or ["--help"]
    shows_config = argv[0] == "train" and any(re.match("(-c|--cfg)(=|$)", x) for x in argv)
    if shows_config:  # which needs no DATA or --out, so any DATA that is given is dropped below
        argv = ["train", "DATA", "--out", "STUDY", *argv[1:]]
    # Settings may stand on either side of --out, where argparse leaves the later ones over.
    arguments, rest = parser.parse_known_args(argv)
    if rest and ("settings" not in arguments or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognised arguments: {' '.join(rest)}")
    arguments.settings = [*getattr(arguments, "settings", []), *rest]
    try:
        return (_print_config if shows_config else _COMMANDS[arguments.command])(arguments) or 0
    except (InputError, OSError) as error:
        print(f"octdl: {error}", file=sys.stderr)
        return 2
    except FitError as error:
        print(f"octdl: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("octdl: Interrupted. The same command goes on from here.", file=sys.stderr)
        return 130


def _exit_quickly() -> None:
    """Skip the second that Python spends collecting objects, and Triton's list of those left."""
    gc.freeze()
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _options(arguments: argparse.Namespace, names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names.split()}


def _demo(arguments: argparse.Namespace) -> None:
    from octdl.data.simulate import simulate

    phantom = arguments.out / "phantom"
    if not (phantom / "labels.csv").exists():
        simulate(phantom, **PHANTOM, fringes=False, top_layer=None)
    _show(octdl.train(phantom, arguments.out, _DEMO_SETTINGS))
    print("These scans are simulated, so the figures say nothing about real tissue.")


def _simulate(arguments: argparse.Namespace) -> None:
    from octdl.data.simulate import simulate

    print(
        simulate(
            arguments.folder, **_options(arguments, " ".join([*PHANTOM, "fringes", "top_layer"]))
        )
    )


def _inspect(arguments: argparse.Namespace) -> None:
    options = _options(arguments, "data out pattern labels config_dir")
    print(octdl.inspect(overrides=arguments.settings, **options).page)


def _train(arguments: argparse.Namespace) -> None:
    options = _options(arguments, "multirun pattern labels leak_check earlier repeat config_dir")
    _show(octdl.train(arguments.data, arguments.out, arguments.settings, **options))


def _print_config(arguments: argparse.Namespace) -> None:
    from octdl.search_path import searching
    from octdl.study.config.compose import config_as_yaml

    settings = [x for x in arguments.settings if "=" in x or x.startswith("~")]
    with searching(arguments.config_dir):
        print(config_as_yaml(settings, arguments.cfg), end="")


def _report(arguments: argparse.Namespace) -> None:
    _show(octdl.Study(arguments.study).report(arguments.by, arguments.level))


def _evaluate(arguments: argparse.Namespace) -> None:
    _show(octdl.evaluate(**_options(arguments, "scores out positive by level")))


def _export(arguments: argparse.Namespace) -> None:
    print(
        octdl.export(**_options(arguments, "study out method protocol seed fold data config_dir"))
    )


def _predict(arguments: argparse.Namespace) -> int:
    from octdl.report.summary import print_summary

    words = [*arguments.inputs, *arguments.settings]
    settings = [word for word in words if re.match(r"\+*[\w.]+=", word) and not Path(word).exists()]
    inputs = [word for word in words if word not in settings]
    options = _options(arguments, "pictures study stacks scanner device pattern labels config_dir")
    result = octdl.predict(arguments.model, inputs, arguments.out, settings, **options)
    if len(result.metrics):
        print_summary({"metrics": result.metrics}, result.classes, result.positive)
    print(f"The scores are in {arguments.out}.")
    if failures := listing(list(result.failures.values())):
        print(f"octdl: These were not scored:{failures}", file=sys.stderr)
    return 2 if failures else 0


def _show(results: "Evaluation") -> None:
    from octdl.report.summary import print_summary

    tables = {name: results.table(name) for name in ("metrics", "subgroups", "inflation")}
    print_summary(tables, results.classes, results.positive)
    print(f"\nThe report is {results.path / 'report.html'}, with its tables beside it.")


_COMMANDS: dict[str, Callable[[argparse.Namespace], int | None]] = {
    "demo": _demo,
    "simulate": _simulate,
    "inspect": _inspect,
    "train": _train,
    "report": _report,
    "evaluate": _evaluate,
    "export": _export,
    "predict": _predict,
}
