"""The base of all settings. Their defaults live in `conf/`."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Fraction = Annotated[float, Field(gt=0, lt=1)]


class Settings(BaseModel):
    """Typed, immutable values that are checked when they are made."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def as_list(value: Any) -> Any:
    """Lets one word stand for a list of one."""
    return [value] if isinstance(value, str) else value
