"""Check whether a file is still as octdl wrote it."""

import zlib
from math import prod
from pathlib import Path

import numpy as np

from octdl.errors import DamagedFileError
from octdl.files import digest_of_bytes, digest_of_file, replacing, write_text

_TEXT_SUFFIXES = (".csv", ".html", ".json", ".md", ".py", ".svg", ".tex", ".txt")
_CRC_BYTES = 4
_CHUNK_BYTES = 1 << 20


def has_digest(file: Path, *digests: str) -> bool:
    """Return whether a file has one of the digests, ignoring line endings, which Git converts."""
    if not file.is_file():
        return False
    if digest_of_file(file) in digests:
        return True
    if file.suffix not in _TEXT_SUFFIXES:
        return False
    unix = file.read_bytes().replace(b"\r\n", b"\n")
    forms = unix, unix.replace(b"\n", b"\r\n")
    return any(digest_of_bytes(text) in digests for text in forms)


def checksum_file(file: Path) -> Path:
    return file.with_name(f".{file.name}.checksum")


def write_checksum(file: Path) -> None:
    """Keep the file's digest in a hidden file beside it."""
    write_text(checksum_file(file), digest_of_file(file))


def fails_checksum(file: Path) -> bool:
    """Return whether a file differs from its checksum, or False if either is missing."""
    checksum = checksum_file(file)
    if not (file.exists() and checksum.exists()):
        return False
    return not has_digest(file, checksum.read_text("ascii", "replace"))


def verified(file: Path) -> Path:
    if fails_checksum(file):
        raise DamagedFileError(
            f"{file} is damaged. Restore it, or repeat the train command that made it."
        )
    return file


def write_array(target: Path, array: np.ndarray) -> None:
    """Write a `.npy` file that ends in the CRC-32 of its values, which NumPy ignores."""
    array = np.ascontiguousarray(array)
    with replacing(target) as draft, draft.open("wb") as file:
        np.save(file, array)
        file.write(zlib.crc32(array.reshape(-1).view(np.uint8).data).to_bytes(_CRC_BYTES))


def read_array(source: Path) -> np.ndarray | None:
    """Read what `write_array` wrote, or return None if the file is missing or damaged."""
    return np.load(source) if is_whole_array(source) else None


def is_whole_array(source: Path) -> bool:
    """Return whether a `.npy` file has all its values, and they match its CRC-32 if it has one."""
    try:
        with source.open("rb") as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            left_bytes, crc = prod(shape) * dtype.itemsize, 0
            while chunk := file.read(min(left_bytes, _CHUNK_BYTES)):
                left_bytes, crc = left_bytes - len(chunk), zlib.crc32(chunk, crc)
            return not left_bytes and file.read(_CRC_BYTES + 1) in (b"", crc.to_bytes(_CRC_BYTES))
    except Exception:  # a damaged header raises the errors of Python's own parser too
        return False
