"""The base of all settings. Their defaults live in `conf/`."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from octdl.errors import InputError, suggestion

Fraction = Annotated[float, Field(gt=0, lt=1)]


class Settings(BaseModel):
    """Typed, immutable values that are checked when they are made."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def as_list(value: Any) -> Any:
    """Lets one word stand for a list of one."""
    return [value] if isinstance(value, str) else value


_SettingsT = TypeVar("_SettingsT", bound=Settings)


def checked(kind: type[_SettingsT], values: Mapping[str, Any], prefix: str) -> _SettingsT:
    """The settings, or one `InputError` with every problem. `prefix` leads each key in it."""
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
