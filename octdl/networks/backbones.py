"""Backbones: timm's, the Hugging Face hub's and users' own. Weights are never silently random."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import cached_property, partial
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from octdl.errors import InputError, first_line, suggestion
from octdl.files import read_json, write_json
from octdl.search_path import users_folders

Size = tuple[int, int]
_HUB_PREFIXES = ("hf-hub:", "hf_hub:")
_HUB_FILES = ("model.safetensors", "pytorch_model.bin")
_HUB_TIMEOUT_S = 20
_HUB_RECORD = "backbone.json"
_PROBE_PX = 128
_passed: dict[str, nn.Module] = {}  # the modules that this process has given as settings, by name


def name_of_backbone(backbone: Callable[..., Any]) -> str:
    """Name a module, or the one that a function makes, after its layers and weights."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        module = deepcopy(backbone) if isinstance(backbone, nn.Module) else backbone()
    if not isinstance(module, nn.Module):
        raise InputError(f"method.backbone gives {module!r}, not a torch.nn.Module.")
    name = f"{type(module).__name__}-{digest_of_weights(module, repr(module))}"
    _passed[name] = module.cpu()
    return name


def digest_of_weights(module: nn.Module, description: str) -> str:
    digest = hashlib.sha256(description.encode())
    for weights in module.state_dict().values():
        digest.update(weights.cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()[:12]


class Backbone:
    """`name` is a timm model, `hf-hub:REPOSITORY`, or a factory in one of the user's folders."""

    def __init__(self, name: str, pretrained: bool = True, file: Path | None = None) -> None:
        self.name, self.pretrained, self.file = name, pretrained, file

    @cached_property
    def factory(self) -> Callable[[], nn.Module] | None:
        """The user's function or class that makes it, if it is not timm's or the hub's."""
        module, _, attribute = self.name.rpartition(".")
        # An exported model's settings must not be able to call any other code.
        if module and PathFinder.find_spec(module.split(".")[0], list(map(str, users_folders()))):
            with suppress(ImportError, AttributeError):
                if (found := getattr(import_module(module), attribute)).__module__ == module:
                    return found
        return partial(deepcopy, _passed[self.name]) if self.name in _passed else None

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """The arguments of `timm.create_model` that make it without a download."""
        if self.name.startswith(_HUB_PREFIXES):
            try:
                _check_hub(repository := self.name.partition(":")[2], ("config.json",))
                config, name, options = timm.models.load_model_config_from_hf(repository)
            except Exception as error:  # each hub and HTTP client has its own types
                raise InputError(
                    f"The backbone {self.name} is no timm model that can be fetched from the hub "
                    f"({first_line(error)})."
                ) from error
            return options | {"model_name": name, "pretrained_cfg": config}
        if re.fullmatch(r"\w+-[0-9a-f]{12}", self.name):
            raise InputError(
                f"The backbone {self.name} was a Python object, which only the process that "
                "trained it knows. Go on in that process, or name a function in --config-dir."
            )
        with suppress(RuntimeError):  # the architecture exists, but not the tag after its dot
            if timm.is_model(self.name) and ":" not in self.name:
                timm.get_pretrained_cfg(self.name)
                return {"model_name": self.name}
        raise InputError(
            f"The backbone {self.name} is no timm model, and no MODULE.NAME in your --config-dir."
            + suggestion(self.name, [*timm.list_models(), *timm.list_pretrained()])
        )

    @cached_property
    def config(self) -> dict[str, Any]:
        """What timm knows of the pretrained weights. It is empty for a plain module."""
        if self.factory or "pretrained_cfg" in self.recipe:
            return {} if self.factory else self.recipe["pretrained_cfg"]
        known = timm.get_pretrained_cfg(self.name)
        return known.to_dict() if known else {}

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is a module that timm did not build, even if it is registered there."""
        if self.factory or self.config:
            return bool(self.factory)
        return not hasattr(self.create(None), "pretrained_cfg")

    def code_sources(self) -> list[Any]:
        """Return the user's function or class that makes it, if there is one."""
        if self.name in _passed:
            return [type(layer) for layer in _passed[self.name].modules()]
        return [self.factory] if self.factory else []

    def save_recipe(self, folder: Path) -> None:
        if self.name.startswith(_HUB_PREFIXES):
            write_json(folder / _HUB_RECORD, self.recipe)

    def load_recipe(self, folder: Path) -> None:
        if self.name.startswith(_HUB_PREFIXES):
            self.recipe = read_json(folder / _HUB_RECORD)

    def create(self, size: Size | None, **options: Any) -> nn.Module:
        """Make it with random weights. The options are those of `timm.create_model`."""
        if self.factory:
            module = self.factory()
        else:
            if self.config.get("fixed_input_size") and size:
                options["img_size"] = size
            options = self.recipe | {"num_classes": 0} | options
            try:
                module = timm.create_model(**options)
            except (AssertionError, RuntimeError, TypeError, ValueError) as error:
                if options.get("pretrained"):  # the caller knows where the weights were sought
                    raise
                raise InputError(
                    f"timm cannot make {self.name} as needed ({first_line(error)}). "
                    "Try another method.input_size or method.backbone."
                ) from error
        if not isinstance(module, nn.Module):
            raise InputError(f"The backbone {self.name} gives {module!r}, not a torch.nn.Module.")
        return module

    def create_pretrained(self, size: Size | None, **options: Any) -> nn.Module:
        """Make it with the starting weights that the settings ask for."""
        create = partial(self.create, size, **options)
        if self.file:
            return self._from_file(self.file, create)
        if not self.pretrained or self.is_plain:
            return create()
        try:
            repository = self.config.get("hf_hub_id")
            cached = repository and _check_hub(repository, _HUB_FILES)
            if cached and not self.config.get("hf_hub_filename"):
                # Otherwise each fit would ask the hub, and could get other weights than the last.
                source = {"file": cached, "custom_load": False}
                return create(pretrained=True, pretrained_cfg_overlay=source)
            return create(pretrained=True)
        except Exception as error:  # each hub and HTTP client has its own types
            raise InputError(
                f"The pretrained weights of {self.name} cannot be fetched ({first_line(error)}). "
                "Download them elsewhere and pass method.weights=FILE, or start from random "
                "weights with method.pretrained=false."
            ) from error

    def strides_px(self) -> list[int]:
        """Return the side of a patch in each block or stage. A plain module has one stage."""
        module = self.create(None)
        if self.is_plain or not (layers := getattr(module, "feature_info", None)):
            found = Normalised(module, (_PROBE_PX, _PROBE_PX)).output_shape
            if len(found) != 3:
                raise InputError(
                    f"The backbone {self.name} gives no map [count, channel, rows, columns]."
                )
            return [max(round(_PROBE_PX / found[1]), 1)]
        return [layer["reduction"] for layer in layers]

    def _from_file(self, file: Path, create: Callable[..., nn.Module]) -> nn.Module:
        unusable = f"method.weights={file} holds no weights for {self.name}"
        # timm skips layers that the file lacks. From equal seeds, those come out equal.
        torch.manual_seed(0)
        module = create()
        random = dict(module.named_parameters())
        torch.manual_seed(0)
        try:
            if self.is_plain:
                timm.models.load_checkpoint(module, str(file), weights_only=True)
                return module
            source = {"file": str(file), "custom_load": file.suffix == ".npz"}
            module = create(pretrained=True, pretrained_cfg_overlay=source)
        except Exception as error:  # each file format has its own types
            raise InputError(f"{unusable}: {first_line(error)}.") from error
        state = module.state_dict()
        for layer, start in random.items():
            if start.ndim > 1 and start.min() < start.max() and torch.equal(start, state[layer]):
                raise InputError(f"{unusable}: it lacks {layer}. Check method.backbone.")
        return module


class Normalised(nn.Module):
    """Gives a backbone grey images in [0, 1] as it expects them.

    A plain module gets one channel as it is, or else three with ImageNet's mean and SD.
    """

    mean: torch.Tensor
    sd: torch.Tensor

    def __init__(self, backbone: nn.Module, size: Size) -> None:
        super().__init__()
        self.backbone, config = backbone.eval(), getattr(backbone, "pretrained_cfg", None)
        plain = [([0.0], [1.0]), (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)]
        for mean, sd in [(config["mean"], config["std"])] if config else plain:
            self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
            self.register_buffer("sd", torch.tensor(sd).view(-1, 1, 1))
            try:
                with torch.no_grad():
                    self.output_shape = self.features(torch.zeros(1, 1, *size)).shape[1:]
                return
            except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
                failure = error
        raise InputError(
            f"The backbone does not take {size[0]}×{size[1]} images ({first_line(failure)}). "
            "Try another method.input_size."
        ) from failure

    def features(self, images: torch.Tensor) -> torch.Tensor:
        """Return `[image, feature]`, or a map `[image, channel, row, column]`."""
        found = self.backbone((images - self.mean) / self.sd)
        found = found[-1] if isinstance(found, list | tuple) else found
        is_channels_last = found.ndim == 4 and getattr(self.backbone, "output_fmt", "") == "NHWC"
        return found.permute(0, 3, 1, 2) if is_channels_last else found


class BackboneClassifier(Normalised):
    """A linear layer on a backbone's features, which are averaged if they are a map or tokens."""

    def __init__(self, backbone: nn.Module, class_count: int, size: Size) -> None:
        super().__init__(backbone, size)
        shape = self.output_shape
        self.head = nn.Linear(shape[-1] if len(shape) == 2 else shape[0], class_count)
        self.train()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        found = self.features(images)
        if found.ndim > 2:
            found = found.mean(dim=1 if found.ndim == 3 else (2, 3))
        return self.head(found)


def _check_hub(repository: str, files: tuple[str, ...]) -> str | None:
    """Return a cached file, or else fail at once without a network, as a download would retry."""
    repository, _, revision = repository.partition("@")
    paths = (try_to_load_from_cache(repository, x, revision=revision or None) for x in files)
    if not (cached := next((path for path in paths if isinstance(path, str)), None)):
        with suppress(EntryNotFoundError):
            get_hf_file_metadata(hf_hub_url(repository, files[0]), timeout=_HUB_TIMEOUT_S)
    return cached
