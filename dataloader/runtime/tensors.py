"""Tensors that are leaves of an item leave a worker as arrays.

The pickler would have them copied in the parent. These stay in the slot, where delivery sees them,
and copies them out only if it cannot lend it.
"""

import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np

from containers.leaves import plain_array, torch_bridge
from dataloader.graph.pickling import pickled
from dataloader.graph.trees import map_leaves
from dataloader.runtime.delivery import Send


@dataclass(frozen=True)
class Travelling:
    array: np.ndarray  # with the axes in the order of their strides, which a pickle would lose
    axes: list[int]
    shape: tuple[int, ...]  # an axis that only repeats its values has length 1 in the array

    @classmethod
    def of(cls, array: np.ndarray) -> "Travelling":
        steps = array.strides if array.size else ()
        once = array[(*(slice(None if step else 1) for step in steps), ...)]
        order = list(range(once.ndim))
        if not once.flags.c_contiguous:
            order.sort(key=lambda axis: -once.strides[axis])
        dense = np.asarray(once.transpose(order), order="C")
        return cls(dense, np.argsort(order).tolist(), array.shape)

    def arrive(self, send: Send, path: str) -> Any:
        tensor = torch_bridge().as_tensor(send(self.array, path))
        return tensor.permute(self.axes).expand(self.shape).detach()


def for_travel(item: Any) -> Any:
    """Each leaf arrives as one of its own and writeable, whether or not delivery copies it."""
    seen = set[int]()

    def prepared(_: str, leaf: Any) -> Any:
        if type(leaf) is np.ndarray:
            return leaf.view() if leaf.flags.writeable else leaf.copy()
        if (array := plain_array(leaf)) is not None:
            return Travelling.of(array)
        is_again = id(leaf) in seen and not isinstance(leaf, int | float | str | bytes | None)
        seen.add(id(leaf))
        return _Apart(leaf) if is_again else leaf

    return map_leaves(prepared, item)


@dataclass(frozen=True)
class _Apart:
    """Unpickles as a leaf that shares nothing with the rest of the pickle."""

    leaf: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pickled(self.leaf),)


def for_stacking(_: str, leaf: Any) -> Any:
    return leaf if (array := plain_array(leaf)) is None else array
