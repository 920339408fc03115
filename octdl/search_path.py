"""The folders that hold a user's own configuration files and modules."""

import os
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from octdl.errors import InputError, first_line

VARIABLE = "OCTDL_PATH"
ConfigDir = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None


def users_folders() -> list[Path]:
    """Return the folders in `OCTDL_PATH`, and make their modules importable."""
    folders = [Path(x).resolve() for x in os.environ.get(VARIABLE, "").split(os.pathsep) if x]
    if missing := [folder for folder in folders if not folder.is_dir()]:
        raise InputError(f"{VARIABLE} or --config-dir names {missing[0]}, which is no folder.")
    sys.path += [x for x in map(str, folders) if x not in sys.path]
    return folders


def import_target(target: str) -> Any:
    """Import what a `_target_` names, from a library or a user's folder."""
    users_folders()
    try:
        return pkgutil.resolve_name(":".join(target.rsplit(".", 1)))
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise InputError(f"_target_: {target} cannot be imported: {first_line(error)}.") from error


@contextmanager
def searching(config_dir: ConfigDir) -> Iterator[None]:
    """Put folders in front of `OCTDL_PATH` for a while. Worker processes inherit the variable."""
    folders = [config_dir] if isinstance(config_dir, str | os.PathLike) else config_dir or []
    before = os.environ.get(VARIABLE)
    if folders:
        paths = [str(Path(folder).resolve()) for folder in folders]
        os.environ[VARIABLE] = os.pathsep.join([*paths, before or ""])
    try:
        yield
    finally:
        if folders:
            del os.environ[VARIABLE]
            os.environ.update({} if before is None else {VARIABLE: before})
