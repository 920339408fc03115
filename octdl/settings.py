"""The base of all settings. Each has a default in its class, which `conf/` shows."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from octdl.errors import InputError, suggestion

Fraction = Annotated[float, Field(gt=0, lt=1)]


class Settings(BaseModel):
    """Typed, immutable values that are checked when they are made."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


def as_list(value: Any) -> Any:
    """Let one word stand for a list of one."""
    return [value] if isinstance(value, str | int) else value


def checked[T: Settings](kind: type[T], values: Mapping[str, Any], prefix: str) -> T:
    """Make the settings, or raise one `InputError` with every problem, its keys after `prefix`."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = prefix + ".".join(part for part in problem["loc"] if isinstance(part, str))
            if problem["type"] == "value_error":  # one of octdl's own sentences
                problems.append(f"{problem['ctx']['error']}.")
            elif problem["type"] == "missing":
                problems.append(f"The setting {key} is missing.")
            elif problem["type"] == "extra_forbidden":
                known = (prefix + name for name in kind.model_fields)
                problems.append(f"There is no setting {key}." + suggestion(key, known))
            else:
                problems.append(f"{key}={problem['input']}: {problem['msg']}.")
        raise InputError("\n".join(problems)) from error


def flattened(
    config: Mapping[str, Any], prefix: str = "", *, keep_branches: bool = False
) -> Iterator[tuple[str, Any]]:
    """Yield nested settings as pairs of a dotted key and a value."""
    for key, value in config.items():
        if keep_branches or not isinstance(value, Mapping):
            yield f"{prefix}{key}", value
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.", keep_branches=keep_branches)


def nested(pairs: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `flattened`."""
    config: dict[str, Any] = {}
    for key, value in pairs.items():
        *parents, leaf = key.split(".")
        reduce(lambda section, name: section.setdefault(name, {}), parents, config)[leaf] = value
    return config
