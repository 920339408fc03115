"""Render the templates. Every value is escaped except the figures that octdl draws."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from octdl.files import write_text
from octdl.report.formatting import counted, in_words, number


def write_html(target: Path, template: str, **values: Any) -> None:
    environment = Environment(
        loader=PackageLoader("octdl.report"),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "in_words": in_words, "number": number}
    write_text(target, environment.get_template(template).render(values))
