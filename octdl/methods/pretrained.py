"""A timm backbone's starting weights, from the hub or a file. Never silently random."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import timm
import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError

from octdl.errors import InputError, first_line

Create = Callable[..., torch.nn.Module]
"""Makes the backbone, passing its keywords on to `timm.create_model`."""

_HUB_FILES = ("model.safetensors", "pytorch_model.bin")
_HUB_TIMEOUT_S = 20


def published_weights(name: str, create: Create) -> dict[str, torch.Tensor]:
    try:
        if (config := timm.get_pretrained_cfg(name)) and config.hf_hub_id:
            _check_hub(config.hf_hub_id)
        return create(pretrained=True).state_dict()
    except Exception as error:  # each hub and HTTP client has its own types
        raise InputError(
            f"The pretrained weights of {name} cannot be fetched ({first_line(error)}). "
            "Download them elsewhere and pass method.weights=FILE, or start from random weights "
            "with method.pretrained=false."
        ) from error


def weights_in_file(file: Path, name: str, create: Create) -> dict[str, torch.Tensor]:
    unusable = f"method.weights={file} holds no weights for {name}"
    # timm skips layers that the file lacks. From equal seeds, those come out equal.
    torch.manual_seed(0)
    random = dict(create().named_parameters())
    torch.manual_seed(0)
    try:
        source = {"file": str(file), "custom_load": file.suffix == ".npz"}
        state = create(pretrained=True, pretrained_cfg_overlay=source).state_dict()
    except Exception as error:  # each file format has its own types
        raise InputError(f"{unusable}: {first_line(error)}.") from error
    for layer, start in random.items():
        if start.ndim > 1 and start.min() < start.max() and torch.equal(start, state[layer]):
            raise InputError(f"{unusable}: it lacks {layer}. Check method.backbone.")
    return state


def _check_hub(repository: str) -> None:
    """Fail at once without a network. A download would first retry for a minute."""
    if not any(isinstance(try_to_load_from_cache(repository, file), str) for file in _HUB_FILES):
        with suppress(EntryNotFoundError):
            get_hf_file_metadata(hf_hub_url(repository, _HUB_FILES[0]), timeout=_HUB_TIMEOUT_S)
