"""Tensors that are leaves of an item leave a worker as arrays.

The pickler would have them copied in the parent. These stay in the slot, where delivery sees them,
and copies them out only if it cannot lend it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from containers.leaves import plain_array, torch_bridge
from dataloader.graph.trees import copy_arrays, map_leaves
from dataloader.runtime.delivery import Send
from dataloader.runtime.parcel import Packer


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


def packed(item: Any) -> Packer:
    """Only arrays that delivery sees arrive as views. Those are writeable, and each its own."""
    viewed, met = list[np.ndarray](), set[int]()

    def prepared(_: str, leaf: Any) -> Any:
        if type(leaf) is np.ndarray:
            own = leaf.view() if leaf.flags.writeable else leaf.copy()
            if not own.dtype.hasobject:
                viewed.append(own)
            return own
        if (array := plain_array(leaf)) is not None:
            travelling = Travelling.of(array)
            viewed.append(travelling.array)
            return travelling
        if id(leaf) in met:  # a pickle would keep them one
            return copy_arrays(leaf)
        met.add(id(leaf))
        return leaf

    return Packer(map_leaves(prepared, item), viewed)


def for_stacking(_: str, leaf: Any) -> Any:
    return leaf if (array := plain_array(leaf)) is None else array
