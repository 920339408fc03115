"""Readers of a user's own, each described by a file `reader/NAME.yaml` in `OCTDL_PATH`.

Only those files name code. A scan chooses among them by its suffix, and a model not at all.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from octdl.code_digests import digest_of_loaded_code
from octdl.errors import InputError, first_line
from octdl.files import digest_of_value
from octdl.io.volume import Volume, as_volume, is_in_memory
from octdl.search_path import import_target, users_folders
from octdl.settings import Settings, as_list, checked


def _suffix(text: str) -> str:
    if not re.fullmatch(r"\.\w+", text):
        raise ValueError(f"A suffix is a dot and the last word of a name, such as .lab, not {text}")
    return text.lower()


class UsersReader(Settings):
    """The keys beside these two are keyword arguments of the function."""

    model_config = ConfigDict(extra="allow")

    target: str = Field(alias="_target_")
    suffixes: Annotated[list[Annotated[str, AfterValidator(_suffix)]], BeforeValidator(as_list)]

    def read(self, file: Path) -> Volume:
        function = import_target(self.target)
        try:
            scan = function(file, **self.model_extra or {})
        except Exception as error:
            words = dict.fromkeys([type(error).__name__, first_line(error)])
            raise ValueError(f"{self.target} raised {': '.join(words)}") from error
        if not (is_in_memory(scan) or hasattr(scan, "shape") or isinstance(scan, list)):
            kind = "None" if scan is None else f"a {type(scan).__name__}"
            raise ValueError(
                f"{self.target} returned {kind}. Return an array, or with a pixel size "
                "octdl.Volume(array, axial_um=3.5)"
            )
        return as_volume(scan)

    def digest(self) -> str:
        """Identify all that decides what it reads from a file."""
        code = digest_of_loaded_code(import_target(self.target))
        return digest_of_value([self.target, repr(sorted((self.model_extra or {}).items())), code])


def users_readers() -> dict[str, UsersReader]:
    """Return the readers by suffix. An earlier folder's takes the place of a later one's."""
    readers: dict[str, UsersReader] = {}
    for folder in filter(Path.is_dir, (x / "reader" for x in reversed(users_folders()))):
        files: dict[str, Path] = {}
        for file in sorted(folder.glob("*.yaml")):
            for suffix in (reader := _parsed(file, file.read_bytes())).suffixes:
                if files.setdefault(suffix, file) != file:
                    raise InputError(f"{files[suffix]} and {file} both read {suffix} files.")
                readers[suffix] = reader
    return readers


def digests_of_readers(scans: Iterable[Any]) -> dict[str, str]:
    """Identify the user's readers that these scans go through, by suffix."""
    own = users_readers()
    return {x: own[x].digest() for x in sorted(own.keys() & _suffixes_in(scans))} if own else {}


def check_same_readers(trained_with: Mapping[str, str], scans: Iterable[Any]) -> None:
    """Refuse scans that a model's study would have read with a user's reader that is not here."""
    for suffix in sorted(trained_with.keys() & _suffixes_in(scans)) if trained_with else ():
        reader = users_readers().get(suffix)
        if not reader or reader.digest() != trained_with[suffix]:
            problem = f"differs from {reader.target} in code or keys" if reader else "is missing"
            raise InputError(
                f"The model was trained with a user's reader for {suffix} files, which {problem}. "
                "Name that reader's folder with --config-dir."
            )


def _suffixes_in(scans: Iterable[Any]) -> set[str]:
    paths = {Path(scan) for scan in scans if isinstance(scan, str | Path)}
    files = (file for path in paths for file in (path.glob("[!.]*") if path.is_dir() else [path]))
    return {file.suffix.lower() for file in files}


@cache
def _parsed(file: Path, content: bytes) -> UsersReader:
    from omegaconf import OmegaConf  # which reads numbers as it does in a method's file

    try:
        values: Any = OmegaConf.to_container(OmegaConf.create(content.decode("utf-8-sig")))
        return checked(UsersReader, values, "")
    except Exception as error:  # YAML's, the decoder's or octdl's
        raise InputError(f"{file} describes no reader: {first_line(error)}.") from error
