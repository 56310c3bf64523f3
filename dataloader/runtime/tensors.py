"""Tensors leave a worker as arrays: torch would send their whole storage, and through the pipe."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from containers.leaves import is_tensor, torch_bridge
from dataloader.runtime.delivery import Send


@dataclass(frozen=True)
class Travelling:
    array: np.ndarray  # with the axes in the order of their strides, which a pickle would lose
    axes: list[int]

    @classmethod
    def for_leaf(cls, _: str, leaf: Any) -> Any:
        """Other leaves stay as they are."""
        if not is_tensor(leaf) or (array := torch_bridge().plain_array(leaf)) is None:
            return leaf
        order = list(range(array.ndim))
        if not array.flags.c_contiguous:
            order.sort(key=lambda axis: -array.strides[axis])
        return cls(np.asarray(array.transpose(order), order="C"), np.argsort(order).tolist())

    def arrive(self, send: Send, path: str) -> Any:
        return torch_bridge().as_tensor(send(self.array, path)).permute(self.axes)
