"""A network as an ONNX graph, from unscaled ROIs to probabilities, and running it."""

import logging
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from octdl.data.crops import Crops, Preprocessing, network_input
from octdl.data.layouts import layout_from
from octdl.errors import InputError, first_line
from octdl.files import read_json
from octdl.imaging.intensity import IntensityMap
from octdl.methods.bundle import GRAPH
from octdl.methods.scorer import RoiScorer

if TYPE_CHECKING:
    from octdl.methods.neural import NeuralMethod

_OPSET = 18  # the first that resizes with antialiasing


class OnnxNetwork(RoiScorer):
    """One fold on the CPU, without PyTorch."""

    def __init__(self, folder: Path, settings: Mapping[str, Any], alone: bool) -> None:
        import onnxruntime

        saved = read_json(folder / "model.json")
        self.class_count = saved["class_count"]
        self.intensity = IntensityMap.from_json(saved["intensity"])
        self.preprocessing = Preprocessing(layout_from(settings["roi"]), self.intensity)
        self.tta_draws, self.tta_flip = settings["tta_draws"], settings["flip"]
        self.batch_size = settings["batch_size"]
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        if not alone:  # its waiting threads would take the cores from the next fold
            options.add_session_config_entry("session.force_spinning_stop", "1")
        graph = (folder / GRAPH).read_bytes()  # from bytes, it can name no other file
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def probabilities(self, batches: Iterable[Crops]) -> np.ndarray:
        rows = []
        for crops in batches:
            pairs = zip(crops.stacks, crops.ranges, strict=True)
            stacked = [(roi, limits) for stack, limits in pairs for roi in stack]
            # One ROI at a time stays in the CPU's cache, which beats a batch.
            for place, flip in zip(crops.order, crops.flip, strict=True):
                roi, limits = stacked[place]
                pixels = (roi[:, ::-1] if flip else roi)[None, None].astype(np.float32)
                inputs = {"rois": pixels, "range": np.array(limits, np.float32)}
                rows.append(self._session.run(None, inputs)[0][0])
        return np.array(rows, np.float64)


def write_graph(method: "NeuralMethod[Any]", file: Path) -> None:
    import torch

    class Graph(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = method.network.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]

        def forward(self, rois: torch.Tensor, limits: torch.Tensor) -> torch.Tensor:
            images = network_input(rois, limits[0], limits[1], method.input_size)
            return self.network(images).softmax(dim=1)

    example = torch.rand(2, 1, 45, 77), torch.tensor([0.0, 1.0])
    logging.disable(logging.WARNING)  # the exporter's remarks on what this graph does not use
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                Graph().eval(),
                example,
                input_names=["rois", "range"],
                output_names=["probabilities"],
                dynamic_shapes=({0: "count", 2: "rows", 3: "columns"}, None),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(
            f"PyTorch cannot turn this network into ONNX: {first_line(error)}."
        ) from error
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    _without_notes(model := program.model_proto)
    file.write_bytes(model.SerializeToString())


def _without_notes(message: Any) -> None:
    """The exporter notes each node's source file, which is a path on this machine."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                _without_notes(part)
