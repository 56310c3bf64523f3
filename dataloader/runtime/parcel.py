"""Any object, with its large arrays passed through shared memory instead of a pipe."""

import io
import marshal
import pickle
import sys
from functools import cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from dataloader.graph.pickling import Pickler
from dataloader.runtime.arena import ALIGNMENT

_LARGE = 1 << 16


class Parcel(NamedTuple):
    pickled: bytes
    spans: list[tuple[int, int]]  # where in the shared memory each large buffer lies
    views: int  # how many of them are used there; the rest are copied out

    def open(self, memory: np.ndarray) -> Any:
        buffers = [memory[a:b] for a, b in self.spans]
        buffers[self.views :] = [buffer.copy() for buffer in buffers[self.views :]]
        unpickler = pickle.Unpickler(io.BytesIO(self.pickled), buffers=buffers)
        unpickler.load()  # the part that has the views, which the whole refers to
        return unpickler.load()


class _Pickler(Pickler):
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle drops the file names of functions from scripts, which tracebacks need.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        name = value.__module__ if isinstance(value, type | FunctionType) else ""
        if name not in sys.modules or _is_importable(name.partition(".")[0]):
            return super().reducer_override(value)
        # Such as the script of a process that multiprocessing spawned, or a file loaded by path.
        module = sys.modules[name]
        if module.__name__ in cloudpickle.list_registry_pickle_by_value():
            return super().reducer_override(value)
        cloudpickle.register_pickle_by_value(module)
        try:
            return super().reducer_override(value)
        finally:
            cloudpickle.unregister_pickle_by_value(module)


@cache
def _is_importable(name: str) -> bool:
    """Whether a fresh interpreter with our path would find the module."""
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return name == "__main__" or any(finder.find_spec(name, None) for finder in finders)


class Packer:
    """Pickles `value` at once; `size` then tells how much memory `pack` needs.

    If `viewed` lists some of its arrays, no others arrive as views of that memory.
    """

    def __init__(self, value: Any, viewed: list[np.ndarray] | None = None) -> None:
        self._buffers: list[memoryview] = []
        self._spans: list[tuple[int, int]] = []
        self.size = 0
        pickler = _Pickler(file := io.BytesIO(), protocol=5, buffer_callback=self._keep_inline)
        try:
            pickler.dump(value if viewed is None else viewed)
            self._views = len(self._spans)
            pickler.dump(value)
        except Exception as error:
            raise TypeError(
                f"{error}, and it must be picklable to pass between processes"
            ) from error
        self._pickled = file.getvalue()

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
        return Parcel(self._pickled, self._spans, self._views)
