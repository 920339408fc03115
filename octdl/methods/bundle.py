"""An exported model's folder: `model.json`, and one folder of weights per fold."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from octdl.checksums import has_digest
from octdl.data.labels.disease import Positive
from octdl.data.scans.profile import ScanProfile
from octdl.data.scans.surfaces import FORMAT_2_SURFACE, SurfaceSettings
from octdl.errors import DamagedFileError, InputError, first_line
from octdl.files import digest_of_value, read_json
from octdl.io.settings import ReaderSettings
from octdl.settings import Settings

FORMAT_VERSION, _FIRST_FORMAT = 3, 2
MANIFEST = "model.json"
GRAPH = "model.onnx"

_FileName = Annotated[str, Field(pattern=r"^(fold\d+/)?\w[\w.-]*$")]


class Manifest(Settings):
    format_version: int
    name: str
    method: str
    """A value of `method=`, which only octdl's own settings turn into code."""
    settings: dict[str, Any]
    code: str | None = None
    """The digest of a user's own method's code."""
    graph_kind: Literal["rois", "patches"] | None = None
    """Which scorer runs its ONNX graphs. A method without graphs runs as Python."""
    needs_code: bool = False
    """Whether a user's method changes how its graphs' outputs become scores."""
    classes: Annotated[list[str], Field(min_length=2)]
    positive: Positive
    class_of_label: dict[str, str]
    readers: Annotated[dict[str, ReaderSettings], Field(min_length=1)]
    """By scanner."""
    users_readers: dict[str, str] = Field(default_factory=dict)
    """The digests of the user's own readers that its study used, by suffix."""
    pixel_um: tuple[float | None, float | None]
    resample: bool
    surface: SurfaceSettings
    profile: ScanProfile = Field(alias="typical")
    thresholds: dict[str, float | None]
    """By level. None with more than two classes."""
    clearing_thresholds: dict[str, float | None]
    folds: Annotated[list[int], Field(min_length=1)]
    source: str
    """A digest of the fits that it was made from."""
    files: dict[_FileName, str]
    """The digests of the folder's other files that a model is loaded from."""


def read_manifest(folder: Path) -> Manifest:
    """Read `model.json`, and check that all the files it lists are whole."""
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is no exported model: it has no {MANIFEST}.")
    damaged = f"The model {folder} is damaged, so copy or export it again"
    try:
        content = read_json(folder / MANIFEST)
        if (version := content["format_version"]) not in range(_FIRST_FORMAT, FORMAT_VERSION + 1):
            raise InputError(
                f"{folder} has model format {version}, and this octdl reads {_FIRST_FORMAT} to "
                f"{FORMAT_VERSION}." + (" Upgrade octdl." if version > FORMAT_VERSION else "")
            )
        manifest = Manifest.model_validate(_from_format_2(content) if version == 2 else content)
    except (DamagedFileError, ValueError, KeyError, TypeError, ValidationError) as error:
        raise InputError(f"{damaged}: {MANIFEST} is unusable ({first_line(error)}).") from error
    for name, digest in manifest.files.items():
        if not has_digest(folder / name, digest):
            raise InputError(f"{damaged}: {name} is missing or has changed.")
    return manifest


def _from_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Format 2 does not say what kind of graphs and ROIs a model has."""
    content["surface"] |= FORMAT_2_SURFACE
    if not any(name.endswith(GRAPH) for name in content["files"]):
        return content
    if any(name.startswith("encoder-") for name in content["files"]):
        return content | {"graph_kind": "patches"}
    roi = content["settings"]["roi"]
    roi["kind"] = "strips" if "count" in roi else "window"
    return content | {"graph_kind": "rois"}


def seen_key(digest: str) -> str:
    """Return a hash that recognises a scan file again, and tells nothing about it."""
    return digest_of_value(["seen", digest])[:12]


def read_seen(folder: Path) -> dict[str, int | None]:
    """Return the fold that tested each of the study's files, if one did, by its `seen_key`."""
    return read_json(folder / "seen.json")
