"""Write results into a folder that may also hold the user's files.

A hidden list in the folder names each file that a command wrote, with its digest. A file is
replaced or deleted only if it is on that list and has not changed since.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from octdl.checksums import has_digest
from octdl.errors import DamagedFileError, InputError, listing
from octdl.files import digest_of_file, move_over, read_cached_json, write_json
from octdl.progress import say
from octdl.scratch import scratch_folder

_LISTS = ".octdl-*.json"
# Users edit figures and prose, and octdl never reads them back.
_EDITABLE_SUFFIXES = (".md", ".png", ".py", ".svg", ".tex")


class Outputs:
    def __init__(self, folder: Path, kind: str, inputs: Collection[Path] = ()) -> None:
        """Open a folder's list for one `kind` of results. The `inputs` are never touched."""
        if folder.is_file():
            raise InputError(f"{folder} is a file. --out names a folder.")
        self.folder, self._inputs = folder, {path.resolve() for path in inputs}
        self._list_file = folder / _LISTS.replace("*", kind)
        self._digests = _read_list(self._list_file)

    def is_recorded(self) -> bool:
        return self._list_file.exists()

    def record(self, digests: Mapping[str, list[str]]) -> None:
        """Record these files as octdl's output for as long as they have one of their digests."""
        write_json(self._list_file, digests)
        self._digests = _read_list(self._list_file)

    def check_free(self, names: Iterable[str]) -> None:
        """Raise an error before any work is done if these files could not be written."""
        existing = (name for name in names if (self.folder / name).exists())
        self._refuse([name for name in existing if not self._is_our_output(name)])

    def holds(self, name: str) -> bool:
        """Return whether octdl wrote this file. Raise an error if it has changed since."""
        file = self.folder / name
        if name not in self._digests or not file.exists():
            return file.exists() and not self.is_recorded()
        if not has_digest(file, *self._digests[name]):
            raise DamagedFileError(
                f"{file} has changed since octdl wrote it. Move or delete it, and repeat the "
                "command that made it."
            )
        return True

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yield an empty folder. If the block finishes, its files replace the earlier results."""
        with scratch_folder(self.folder) as draft:
            yield draft
            files = sorted(file for file in draft.rglob("*") if file.is_file())
            self._publish({file.relative_to(draft).as_posix(): file for file in files})

    def _publish(self, drafts: dict[str, Path]) -> None:
        kept = [name for name, draft in drafts.items() if not self._may_replace(name, draft)]
        renamed = {x: _alternative_name(x) for x in kept if x.endswith(_EDITABLE_SUFFIXES)}
        drafts = {renamed.get(name, name): draft for name, draft in drafts.items()}
        targets = (renamed.get(name, name) for name in kept)
        self._refuse([name for name in targets if not self._may_replace(name, drafts[name])])
        for name in drafts:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        old, new = self._digests, {name: [digest_of_file(x)] for name, x in drafts.items()}
        # While files are being moved, either version is octdl's.
        self.record({name: [*old.get(name, ()), *new.get(name, ())] for name in old | new})
        for name, draft in drafts.items():
            move_over(draft, self.folder / name)
        for name in filter(self._is_our_output, old.keys() - new.keys()):
            (self.folder / name).unlink()
            with suppress(OSError):  # removal stops at the first folder that is not empty
                for parent in PurePosixPath(name).parents[:-1]:
                    (self.folder / parent).rmdir()
        self.record(new)
        for name, other in renamed.items():
            say(
                f"{self.folder / name} is not as octdl wrote it, and stays. The new one is {other}."
            )

    def _is_our_output(self, name: str) -> bool:
        file = self.folder / name
        is_listed = name in self._digests and has_digest(file, *self._digests[name])
        is_frame = file.suffix == ".png" and file.parent.resolve() in self._inputs
        return is_listed and not (is_frame or file.is_symlink() or file.resolve() in self._inputs)

    def _may_replace(self, name: str, draft: Path) -> bool:
        """Allow replacing octdl's output, or a truncated or whole copy of the draft."""
        if not (file := self.folder / name).exists() or self._is_our_output(name):
            return True
        if file.is_symlink() or not file.is_file():
            return False
        if (size := file.stat().st_size) > draft.stat().st_size:
            return False
        with draft.open("rb") as new:
            return new.read(size) == file.read_bytes()

    def _refuse(self, names: list[str]) -> None:
        if names:
            raise InputError(
                f"The results would overwrite these files in {self.folder}, which are inputs, are "
                "not octdl's, or have changed since it wrote them. Move them, or use another "
                f"folder:{listing(names)}"
            )


def files_written_in(folder: Path) -> set[Path]:
    """Return the files written by commands that had this folder as their `--out`."""
    return {folder / name for file in folder.glob(_LISTS) for name in _read_list(file)}


def _read_list(file: Path) -> dict[str, list[str]]:
    """Read a list of written files, dropping any name that leads out of its folder."""
    listed = read_cached_json(file) or {}
    return {k: x for k, x in listed.items() if not Path(k).anchor and ".." not in Path(k).parts}


def _alternative_name(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return f"{stem}.new.{suffix}"
