"""Tensors leave a worker as arrays.

torch would send their whole storage through the pipe, and cannot unpickle uint16 ones.
"""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from containers.leaves import is_tensor, torch_bridge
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
    return _converted(item, Travelling.of)


def as_arrays(item: Any) -> Any:
    return _converted(item, np.asarray)


def _converted(item: Any, convert: Any) -> Any:
    def converted(_: str, leaf: Any) -> Any:
        array = torch_bridge().plain_array(leaf) if is_tensor(leaf) else None
        return leaf if array is None else convert(array)

    return map_leaves(converted, item) if "torch" in sys.modules else item
