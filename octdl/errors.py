"""The errors that users are meant to see, and the parts their messages are made of."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_MAX_LISTED = 500


class InputError(Exception):
    """A mistake in the files or settings. The message names the cause and what to do."""


class DamagedFileError(InputError):
    """A file that octdl wrote has been cut short or changed."""


class FitError(Exception):
    """Some fits crashed. The others are finished, and in the report."""


def listing(items: Sequence[str]) -> str:
    """Format items as indented lines, to follow a colon."""
    shown = list(items[:_MAX_LISTED])
    if len(items) > len(shown):
        shown.append(f"and {len(items) - len(shown)} more")
    return "".join(f"\n  {item}" for item in shown)


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the closest known word, or "" if none is close."""
    closest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {closest[0]}?" if closest else ""


def first_line(error: BaseException) -> str:
    """Return the first line of an exception's message, or its type's name if it has none."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".:")
