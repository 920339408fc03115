"""Readers of a user's own, each described by a file `reader/NAME.yaml` in `OCTDL_PATH`.

Only those files name code. A scan chooses among them by its suffix, and a model not at all.
"""

from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, StringConstraints

from octdl.code_digests import digest_of_loaded_code
from octdl.errors import InputError, first_line
from octdl.files import digest_of_value
from octdl.search_path import import_target, users_folders
from octdl.settings import Settings, as_list, checked

_Suffix = Annotated[str, StringConstraints(pattern=r"^\.\w+$", to_lower=True)]


class UsersReader(Settings):
    """The keys beside these two are keyword arguments of the function."""

    model_config = ConfigDict(extra="allow")

    target: str = Field(alias="_target_")
    suffixes: Annotated[list[_Suffix], BeforeValidator(as_list)]

    def read(self, file: Path) -> Any:
        return import_target(self.target)(file, **self.model_extra or {})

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


@cache
def _parsed(file: Path, content: bytes) -> UsersReader:
    from omegaconf import OmegaConf  # which reads numbers as it does in a method's file

    try:
        values: Any = OmegaConf.to_container(OmegaConf.create(content.decode("utf-8-sig")))
        return checked(UsersReader, values, "")
    except Exception as error:  # YAML's, the decoder's or octdl's
        raise InputError(f"{file} describes no reader: {first_line(error)}.") from error
