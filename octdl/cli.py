"""The `octdl` command. Each subcommand imports what it needs, so that help is instant."""

import argparse
import atexit
import gc
import io
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from octdl.arguments import PHANTOM, make_parser
from octdl.errors import FitError, InputError, listing
from octdl.memory import tune_allocator

if TYPE_CHECKING:
    from octdl.study.results.study import Study

# Smaller strips and a shorter, faster schedule than the paper's, to finish in two minutes.
_DEMO_SETTINGS = (
    "name=resnet_demo",
    "method=resnet",
    "method.input_size=[64,32]",
    "method.learning_rate=1e-3",
    "trainer.max_epochs=12",
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Without `argv`, the process is octdl's own."""
    if argv is None:
        tune_allocator()
        atexit.register(gc.freeze)  # or Python spends seconds collecting what the exit frees anyway
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label need not fit the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = make_parser()
    argv = (sys.argv[1:] if argv is None else argv) or ["--help"]
    # Settings may stand on either side of --out, where argparse leaves the later ones over.
    arguments, rest = parser.parse_known_args(argv)
    if rest and ("settings" not in arguments or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognised arguments: {' '.join(rest)}")
    arguments.settings = [*getattr(arguments, "settings", []), *rest]
    try:
        return _COMMANDS[arguments.command](arguments) or 0
    except (InputError, OSError) as error:
        print(f"octdl: {error}", file=sys.stderr)
        return 2
    except FitError as error:
        print(f"octdl: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("octdl: Interrupted. The same command goes on from here.", file=sys.stderr)
        return 130


def _demo(arguments: argparse.Namespace) -> None:
    from octdl.data.simulate import simulate
    from octdl.study.driver import train

    phantom = arguments.out / "phantom"
    if not (phantom / "labels.csv").exists():
        simulate(phantom, **PHANTOM, fringes=False)
    _show(train(phantom, arguments.out, _DEMO_SETTINGS))
    print("These scans are simulated, so the figures say nothing about real tissue.")


def _simulate(arguments: argparse.Namespace) -> None:
    from octdl.data.simulate import simulate

    sizes = {name: getattr(arguments, name) for name in PHANTOM}
    print(simulate(arguments.folder, **sizes, fringes=arguments.fringes))


def _inspect(arguments: argparse.Namespace) -> None:
    from octdl.study.inspection import inspect

    source = {"pattern": arguments.pattern, "labels": arguments.labels}
    print(inspect(arguments.data, arguments.out, arguments.settings, **source).page)


def _train(arguments: argparse.Namespace) -> None:
    from octdl.study.driver import train

    names = ("multirun", "pattern", "labels", "leak_check", "earlier", "repeat")
    options = {name: getattr(arguments, name) for name in names}
    _show(train(arguments.data, arguments.out, arguments.settings, **options))


def _report(arguments: argparse.Namespace) -> None:
    from octdl.study.results.study import Study

    _show(Study(arguments.study).report(arguments.by))


def _export(arguments: argparse.Namespace) -> None:
    from octdl.deploy.exporting import export

    options = {
        name: getattr(arguments, name) for name in ("method", "protocol", "seed", "fold", "data")
    }
    print(export(arguments.study, arguments.out, **options))


def _predict(arguments: argparse.Namespace) -> int:
    from octdl.deploy.predicting import predict
    from octdl.report.summary import print_summary

    words = [*arguments.inputs, *arguments.settings]
    settings = [word for word in words if re.match(r"\+*[\w.]+=", word) and not Path(word).exists()]
    names = ("pictures", "study", "stacks", "scanner", "device", "pattern", "labels")
    inputs, options = (
        [x for x in words if x not in settings],
        {x: getattr(arguments, x) for x in names},
    )
    result = predict(arguments.model, inputs, arguments.out, settings, **options)
    if len(result.metrics):
        print_summary({"metrics": result.metrics}, result.classes, result.positive)
    print(f"The scores are in {arguments.out}.")
    if result.failures:
        print(
            f"octdl: These were not scored:{listing(list(result.failures.values()))}",
            file=sys.stderr,
        )
    return 2 if result.failures else 0


def _show(study: "Study") -> None:
    from octdl.report.summary import print_summary

    tables = {name: study.table(name) for name in ("metrics", "subgroups", "inflation")}
    print_summary(tables, study.classes, study.positive)
    print(f"\nThe report is {study.path / 'report.html'}, with its tables beside it.")


_COMMANDS: dict[str, Callable[[argparse.Namespace], int | None]] = {
    "demo": _demo,
    "simulate": _simulate,
    "inspect": _inspect,
    "train": _train,
    "report": _report,
    "export": _export,
    "predict": _predict,
}
