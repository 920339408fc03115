"""A device that computes on the CPU, and refuses what CUDA or Apple's GPUs would.

That is mixing its tensors with the CPU's, `.numpy()` and float64. Importing this changes torch for
good, so it belongs in a process of its own.
"""

import inspect
from collections import Counter

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map_only

import octdl.training.trainer

NAME = "pretend"
calls = Counter()
aten = torch.ops.aten
_COPIES = {aten.copy_.default, aten._to_copy.default}
_INDEXING = {
    aten.index.Tensor,
    aten.index_put.default,
    aten.index_put_.default,
    aten._index_put_impl_.default,
}


class _Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        pass


backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
DEVICE = torch.device(NAME, 0)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype in (torch.float64, torch.complex128):
            raise TypeError(f"The device has no {values.dtype}.")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        tensor.on_cpu = values
        return tensor

    def __repr__(self):
        return f"OnDevice({self.on_cpu})"

    def __format__(self, spec):
        return format(self.on_cpu, spec)

    def __reduce_ex__(self, protocol):
        return self.on_cpu.detach().clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        return self.detach().clone()

    def tolist(self):
        return self.on_cpu.tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CPU")
        if op._can_decompose() and not has_kernel and op not in _COPIES:
            return op.decompose(*args, **kwargs)
        calls[op] += 1
        _check_one_device(op, args, kwargs)
        target = kwargs.get("device")
        if target is not None:
            kwargs["device"] = torch.device("cpu")
        if op is aten.convolution_overrideable.default:
            op = aten.convolution.default
        elif op is aten.convolution_backward_overrideable.default:
            op, args = aten.convolution_backward.default, (*args[:3], [len(args[2])], *args[3:])
        plain_args, plain_kwargs = tree_map_only(cls, _unwrapped, (args, kwargs))
        result, schema = op(*plain_args, **plain_kwargs), op._schema
        if schema.is_mutable and schema.returns and schema.returns[0].alias_info:
            return kwargs.get("out", args[0])
        if target is not None and torch.device(target).type == "cpu":
            return result
        is_inference = args[0].is_inference() if op.is_view else None
        if is_inference is None:
            return tree_map_only(torch.Tensor, cls, result)
        with torch.inference_mode(is_inference):
            return tree_map_only(torch.Tensor, cls, result)


def _unwrapped(tensor):
    return getattr(tensor, "on_cpu", tensor)


def _check_one_device(op, args, kwargs):
    """Scalars may be on the CPU, and so may the indices into a tensor on the device."""
    tensors = (x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor))
    strays = [x for x in tensors if not isinstance(x, OnDevice) and x.ndim and x.numel()]
    if op in _INDEXING and isinstance(args[0], OnDevice):
        strays = [x for x in strays if x.is_floating_point()]
    if strays and op not in _COPIES:
        raise RuntimeError(f"{op} got tensors on two devices.")


def _empty(size, dtype=None, memory_format=None, **_):
    return OnDevice(torch.empty(size, dtype=dtype, memory_format=memory_format))


def _empty_strided(size, stride, dtype=None, **_):
    return OnDevice(torch.empty_strided(size, stride, dtype=dtype))


def _copy_from(source, target, non_blocking=False):
    _unwrapped(target).copy_(_unwrapped(source))
    return target


def _arange(start, end, step=1, *, out):
    return OnDevice(torch.arange(start, end, step, dtype=out.dtype))


_library = torch.library.Library("aten", "IMPL")
for _name, _kernel in {
    "empty.memory_format": _empty,
    "empty_strided": _empty_strided,
    "_copy_from": _copy_from,
    "arange.start_out": _arange,
}.items():
    _library.impl(_name, _kernel, "PrivateUse1")
torch.__future__.set_overwrite_module_params_on_conversion(True)


class _Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def _trainer(**arguments):
    if arguments["accelerator"] == NAME:
        arguments |= {
            "accelerator": "auto",
            "strategy": SingleDeviceStrategy(DEVICE, _Accelerator()),
        }
    return Trainer(**arguments)


_trainer.__signature__ = inspect.signature(Trainer)
octdl.training.trainer.Trainer = _trainer
