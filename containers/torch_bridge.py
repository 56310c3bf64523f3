"""The one module of `containers` that imports torch. Loading it tells torch about Container."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from containers.container import Container, align
from containers.errors import add_context

_NO_DEVICES = torch.dtype, torch.Tensor  # which torch's own `to` would take
_NUMPY_TYPES = {getattr(torch, np.dtype(code).name) for code in "?bBhHiIqQefdFD"}
_INTEGERS = {1: torch.int8, 2: torch.int16}


def usable_device(name: Any) -> torch.device:
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, TypeError, AssertionError, ImportError) as error:
        raise ValueError(
            f"device={name!r} is not usable: {str(error).partition(chr(10))[0]}. Use a torch "
            "device that this machine has, such as 'cpu', or None for NumPy arrays"
        ) from None
    return device


def ordinary_tensors() -> AbstractContextManager[Any]:
    """Undoes `inference_mode`, whose tensors could not be used for training."""
    return torch.inference_mode(False)


def as_tensor(leaf: Any) -> Any:
    """A tensor, sharing memory where it can. Text and objects stay as they are."""
    if isinstance(leaf, torch.Tensor) or (array := np.asarray(leaf)).dtype.kind not in "biufc":
        return leaf
    if array.flags.writeable:
        try:
            return torch.from_numpy(array)
        except ValueError:  # torch takes neither negative strides nor the other byte order
            pass
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


def plain_array(tensor: torch.Tensor) -> np.ndarray | None:
    """A view of its values, if those and its strides are all that there is to it."""
    if type(tensor) is not torch.Tensor or vars(tensor) or not tensor.is_cpu or tensor.is_neg():
        return None
    if tensor.dtype not in _NUMPY_TYPES:
        return None
    try:
        has_memory = tensor.data_ptr() or not tensor.numel()  # which autograd's zeros may lack
        return _array_of(tensor) if has_memory else None
    except (BufferError, TypeError, RuntimeError):  # such as a gradient, or a sparse layout
        return None


def reduced(tensor: torch.Tensor) -> Any:
    """For a pickler. torch's own way is slow, takes a view's whole storage along, and cannot load
    uint16 or float8 again."""
    is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
    if not is_plain or tensor.requires_grad or tensor.is_nested or tensor.is_quantized:
        return NotImplemented
    has_other_floats = tensor.is_floating_point() and tensor.dtype not in _NUMPY_TYPES
    bits = _INTEGERS[tensor.itemsize] if has_other_floats and not tensor.is_neg() else tensor.dtype
    array = plain_array(tensor.detach() if bits == tensor.dtype else tensor.view(bits))
    if array is None:
        return NotImplemented
    if array.nbytes > tensor.untyped_storage().nbytes() and _torch_can_load(tensor.dtype):
        return NotImplemented  # values are repeated, and stay so
    arguments = array, torch.empty_like(tensor).stride(), tensor.dtype
    return _rebuilt, arguments, vars(tensor) or None, None, None, _set_attributes


def _torch_can_load(dtype: torch.dtype) -> bool:
    return not dtype.is_floating_point if dtype.itemsize == 1 else dtype.is_signed


def _rebuilt(array: np.ndarray, strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    tensor = tensor_of(array, strides)
    return tensor if tensor.dtype == dtype else tensor.view(dtype)


def _set_attributes(tensor: torch.Tensor, attributes: dict[str, Any]) -> None:
    vars(tensor).update(attributes)


def _array_of(tensor: torch.Tensor) -> np.ndarray:
    """Through a twin, since a tensor that NumPy has seen can no longer be resized."""
    return torch.from_dlpack(tensor).numpy()


def tensor_of(array: np.ndarray, strides: tuple[int, ...]) -> torch.Tensor:
    """A copy, whose strides must not make values overlap."""
    dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
    tensor = torch.empty_strided(array.shape, strides, dtype=dtype, device="cpu")
    _array_of(tensor)[...] = array
    return tensor


def is_plain_picture(tensor: torch.Tensor) -> bool:
    """Whether NumPy and OpenCV can stand in for torch on it."""
    is_plain = type(tensor) is torch.Tensor and tensor.is_cpu and not tensor.requires_grad
    return is_plain and tensor.dtype in (torch.uint8, torch.uint16, torch.float32)


def to_tensor(leaf: Any, device: Any, non_blocking: bool = False) -> Any:
    """The same on `device`."""
    if isinstance(device, _NO_DEVICES):
        raise TypeError("`to` takes a device, and changes no dtype; for that, use `map`")
    if not isinstance(leaf := as_tensor(leaf), torch.Tensor):
        return leaf
    if leaf.dtype == torch.uint16:  # torch lacks most kernels for this type
        return leaf.view(torch.int16).to(device, non_blocking=non_blocking).view(torch.uint16)
    return leaf.to(device, non_blocking=non_blocking)


def _flatten(container: Container) -> tuple[list[Any], list[str]]:
    flat = container.flatten()
    return list(flat.values()), list(flat)


def _flatten_with_keys(container: Container) -> tuple[list[tuple[Any, Any]], list[str]]:
    flat = container.flatten()
    return [(_pytree.MappingKey(chain), leaf) for chain, leaf in flat.items()], list(flat)


def _unflatten(values: Iterable[Any], chains: list[str]) -> Container:
    return Container._from_leaves(dict(zip(chains, values, strict=True)))


def _collate(batch: Sequence[Container], *, collate_fn_map: Any = None) -> Container:
    def join(chain: str, parts: list[Any]) -> Any:
        try:
            if isinstance(parts[0], str | np.ndarray) and np.asarray(parts[0]).dtype.kind in "UTO":
                return np.stack(parts)  # torch refuses arrays of text
            return collate(parts, collate_fn_map=collate_fn_map)
        except (RuntimeError, TypeError, ValueError) as error:
            add_context(error, f"key {chain!r}")
            raise

    columns = align(batch, "collate")
    return Container._from_leaves({chain: join(chain, parts) for chain, parts in columns.items()})


_pytree.register_pytree_node(
    Container,
    _flatten,
    _unflatten,
    serialized_type_name="containers.Container",
    flatten_with_keys_fn=_flatten_with_keys,
)
default_collate_fn_map[Container] = _collate
torch.serialization.add_safe_globals([Container])
