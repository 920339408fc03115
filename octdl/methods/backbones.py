"""A timm backbone and its starting weights, from the hub or a file. Never silently random."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError

from octdl.errors import InputError, first_line, suggestion

_Create = Callable[..., torch.nn.Module]

_HUB_FILES = ("model.safetensors", "pytorch_model.bin")
_HUB_TIMEOUT_S = 20


@dataclass(frozen=True)
class Backbone:
    name: str
    pretrained: bool
    file: Path | None

    @cached_property
    def config(self) -> timm.models.PretrainedCfg:
        name = self.name
        with suppress(RuntimeError):  # the architecture exists, but not the tag after its dot
            if timm.is_model(name) and ":" not in name:  # a prefix would name a hub or a folder
                return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        known = [*timm.list_models(), *timm.list_pretrained()]
        raise InputError(f"method.backbone={name} is no timm model." + suggestion(name, known))

    def create(self, size: tuple[int, int] | None, **options: Any) -> torch.nn.Module:
        """With random weights, for images of `size`. The options are `timm.create_model`'s."""
        if self.config.fixed_input_size and size:
            options["img_size"] = size
        return timm.create_model(self.name, num_classes=0, **options)

    def started(self, size: tuple[int, int] | None, **options: Any) -> torch.nn.Module:
        """As `create`, with the weights that the settings ask for."""
        create = partial(self.create, size, **options)
        if self.file:
            return self._from_file(self.file, create)
        return self._published(create) if self.pretrained else create()

    def strides_px(self) -> list[int]:
        """The side of a patch in each of its blocks or stages."""
        layers: Any = getattr(self.create(None), "feature_info", None)
        if not layers:
            raise InputError(f"timm gives no patches of method.backbone={self.name}.")
        return [layer["reduction"] for layer in layers]

    def _published(self, create: _Create) -> torch.nn.Module:
        try:
            if self.config.hf_hub_id:
                _check_hub(self.config.hf_hub_id)
            return create(pretrained=True)
        except Exception as error:  # each hub and HTTP client has its own types
            raise InputError(
                f"The pretrained weights of {self.name} cannot be fetched ({first_line(error)}). "
                "Download them elsewhere and pass method.weights=FILE, or start from random "
                "weights with method.pretrained=false."
            ) from error

    def _from_file(self, file: Path, create: _Create) -> torch.nn.Module:
        unusable = f"method.weights={file} holds no weights for {self.name}"
        # timm skips layers that the file lacks. From equal seeds, those come out equal.
        torch.manual_seed(0)
        random = dict(create().named_parameters())
        torch.manual_seed(0)
        try:
            source = {"file": str(file), "custom_load": file.suffix == ".npz"}
            backbone = create(pretrained=True, pretrained_cfg_overlay=source)
        except Exception as error:  # each file format has its own types
            raise InputError(f"{unusable}: {first_line(error)}.") from error
        state = backbone.state_dict()
        for layer, start in random.items():
            if start.ndim > 1 and start.min() < start.max() and torch.equal(start, state[layer]):
                raise InputError(f"{unusable}: it lacks {layer}. Check method.backbone.")
        return backbone


def _check_hub(repository: str) -> None:
    """Fail at once without a network. A download would first retry for a minute."""
    if not any(isinstance(try_to_load_from_cache(repository, file), str) for file in _HUB_FILES):
        with suppress(EntryNotFoundError):
            get_hf_file_metadata(hf_hub_url(repository, _HUB_FILES[0]), timeout=_HUB_TIMEOUT_S)
