"""Recording a step's GPU kernels once, and replaying them with a single launch.

A small network's kernels take less time to run than Python takes to launch them. A replay runs the
same kernels on the same random numbers, so it gives the same result as the plain step.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from warnings import catch_warnings

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

_MAX_GRAPHS = 16
# A replay skips Python, so it is only for code that does the same at every step.
_STATIC_CODE = (
    "octdl.",
    "timm.",
    "torch.nn.",
    "torch.optim.",
    "pytorch_lightning.callbacks.early_stopping",
    "pytorch_lightning.callbacks.lr_monitor",
    "pytorch_lightning.callbacks.model_checkpoint",
    "pytorch_lightning.callbacks.progress",
    "pytorch_lightning.callbacks.weight_averaging",
)


class CudaGraphs(Callback):
    """Gives an `OCTClassifier` a `Replayer` while it trains, if that cannot change the result."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        is_nvidia = pl_module.device.type == "cuda" and not torch.version.hip
        if is_nvidia and can_replay(trainer, pl_module):
            pl_module.replayer = Replayer()

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.replayer = None

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        pl_module.replayer = None


def can_replay(trainer: Trainer, classifier: LightningModule) -> bool:
    layers = list(classifier.modules())
    parts = [*layers, *trainer.optimizers, *trainer.callbacks]  # type: ignore[attr-defined]
    parts += [classifier.loss] if classifier.loss is not None else []
    return (
        all(type(part).__module__.startswith(_STATIC_CODE) for part in parts)
        and not any(x._forward_hooks or x._forward_pre_hooks or x._backward_hooks for x in layers)
        and trainer.accumulate_grad_batches == 1  # a replay overwrites the gradients
        and trainer.precision != "16-mixed"  # which scales the loss before the backward pass
        and not trainer._detect_anomaly
    )


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    result: Any


class Replayer:
    """Calls a step on a batch of tensors, and replays it once the batch's shape has come before.

    The next call may overwrite the tensors that a call returns.
    """

    def __init__(self) -> None:
        self._seen: set[Any] = set()
        self._recordings: dict[Any, _Recording | None] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, step: Callable[[Any], Any], batch: Any) -> Any:
        tensors = tree_leaves(batch)
        key = step.__name__, *(x.shape for x in tensors)
        if key in self._seen and key not in self._recordings:
            self._recordings[key] = self._record(step, batch) if self._has_room() else None
        self._seen.add(key)  # the first call lets cuDNN choose its kernels, which a graph cannot
        if not (recording := self._recordings.get(key)):
            return step(batch)
        for target, tensor in zip(recording.inputs, tensors, strict=True):
            target.copy_(tensor)
        recording.graph.replay()
        return recording.result

    def _has_room(self) -> bool:
        """Graphs have memory of their own, which is at most what the plain steps have reserved."""
        free_bytes, _ = torch.cuda.mem_get_info()
        return len(self._recordings) < _MAX_GRAPHS and free_bytes > torch.cuda.memory_reserved()

    def _record(self, step: Callable[[Any], Any], batch: Any) -> _Recording | None:
        """Recording computes nothing. So a step that cannot be recorded can still be run."""
        graph, batch = torch.cuda.CUDAGraph(), tree_map(torch.clone, batch)
        # Cached casts of the weights would be those of this step for ever.
        casting = torch.autocast(
            "cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False
        )
        with (
            suppress(RuntimeError),
            catch_warnings(action="ignore"),
            torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"),
            _waiting_refused(),
            casting,
        ):
            return _Recording(graph, tree_leaves(batch), step(batch))
        return None


@contextmanager
def _waiting_refused() -> Iterator[None]:
    """Have torch refuse to read from the GPU. CUDA's own refusal would leave torch unusable."""
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)
