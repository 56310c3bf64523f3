"""Any object, with its large arrays passed through shared memory instead of a pipe."""

import pickle
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from dataloader.runtime.arena import ALIGNMENT

_LARGE = 1 << 16


class Parcel(NamedTuple):
    pickled: bytes
    spans: list[tuple[int, int]]  # where in the shared memory each large buffer lies

    def open(self, memory: np.ndarray) -> Any:
        return pickle.loads(self.pickled, buffers=[memory[a:b] for a, b in self.spans])


class Packer:
    """Pickles `value` at once; `size` then tells how much memory `pack` needs."""

    def __init__(self, value: Any) -> None:
        self._buffers: list[memoryview] = []
        self._spans: list[tuple[int, int]] = []
        self.size = 0
        self._pickled = cloudpickle.dumps(value, protocol=5, buffer_callback=self._keep_inline)

    def _keep_inline(self, buffer: pickle.PickleBuffer) -> bool:
        data = buffer.raw()
        if data.nbytes >= _LARGE:
            self._buffers.append(data)
            self._spans.append((self.size, self.size + data.nbytes))
            self.size += data.nbytes + -data.nbytes % ALIGNMENT
        return data.nbytes < _LARGE

    def pack(self, memory: np.ndarray) -> Parcel:
        for data, (start, end) in zip(self._buffers, self._spans, strict=True):
            memory[start:end] = np.frombuffer(data, np.uint8)
        return Parcel(self._pickled, self._spans)
