"""Writing a method's networks as ONNX."""

import logging
import warnings
from typing import Any

from octdl.errors import InputError, first_line
from octdl.methods.base import Graph

_OPSET = 18  # the first that resizes with antialiasing


def write_graph(graph: Graph) -> None:
    import torch

    from octdl.training.hardware import dead_cuda_hidden

    disabled_before = logging.root.manager.disable
    logging.disable(logging.WARNING)  # the exporter's remarks on what this graph does not use
    try:
        with warnings.catch_warnings(action="ignore"), dead_cuda_hidden():
            program = torch.onnx.export(
                graph.module.eval(),
                tuple(graph.examples.values()),
                input_names=list(graph.examples),
                output_names=[graph.output],
                dynamic_shapes=(graph.free_axes, *[None] * (len(graph.examples) - 1)),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(
            f"PyTorch cannot turn this network into ONNX: {first_line(error.__cause__ or error)}."
        ) from error
    finally:
        logging.disable(disabled_before)
    assert program is not None
    _without_notes(model := program.model_proto)
    graph.file.write_bytes(model.SerializeToString())


def _without_notes(message: Any) -> None:
    """Remove the exporter's notes, which hold the paths of source files on this machine."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                _without_notes(part)
