"""The one module of `containers` that imports torch. It is loaded only once torch is."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from containers.errors import add_context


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


def to_tensor(leaf: Any, device: Any, non_blocking: bool = False) -> Any:
    """A tensor on `device`, sharing memory where it can. Text and objects stay as they are."""
    if not isinstance(leaf, torch.Tensor):
        array = np.asarray(leaf)
        if array.dtype.kind not in "biufc":
            return leaf
        if not (array.flags.writeable and array.dtype.isnative and min((0, *array.strides)) == 0):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        leaf = torch.from_numpy(array)
    if leaf.dtype == torch.uint16:  # torch lacks most kernels for this type
        return leaf.view(torch.int16).to(device, non_blocking=non_blocking).view(torch.uint16)
    return leaf.to(device, non_blocking=non_blocking)


def register(container_type: Any, align: Callable[..., dict[str, list[Any]]]) -> None:
    """Teach torch's pytree tools, its collate function and `torch.load` about Container."""

    def flatten(container: Any) -> tuple[list[Any], list[str]]:
        flat = container.flatten()
        return list(flat.values()), list(flat)

    def flatten_with_keys(container: Any) -> tuple[list[tuple[Any, Any]], list[str]]:
        flat = container.flatten()
        return [(_pytree.MappingKey(chain), leaf) for chain, leaf in flat.items()], list(flat)

    def collate_containers(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
        def join(chain: str, parts: list[Any]) -> Any:
            try:
                first = parts[0]
                if isinstance(first, str | np.ndarray) and np.asarray(first).dtype.kind in "UTO":
                    return np.stack(parts)  # torch refuses arrays of text
                return collate(parts, collate_fn_map=collate_fn_map)
            except (RuntimeError, TypeError, ValueError) as error:
                add_context(error, f"key {chain!r}")
                raise

        columns = align(batch, "collate")
        return container_type._from_leaves({key: join(key, columns[key]) for key in columns})

    _pytree.register_pytree_node(
        container_type,
        flatten,
        lambda values, chains: container_type._from_leaves(dict(zip(chains, values, strict=True))),
        serialized_type_name="containers.Container",
        flatten_with_keys_fn=flatten_with_keys,
    )
    default_collate_fn_map[container_type] = collate_containers
    torch.serialization.add_safe_globals([container_type])
