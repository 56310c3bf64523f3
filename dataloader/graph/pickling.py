"""Pickles of the items that a cache keeps."""

import io
from typing import Any

import cloudpickle

from containers.leaves import is_tensor, torch_bridge


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if is_tensor(value):
            return torch_bridge().reduced(value)
        return super().reducer_override(value)


def pickled(item: Any) -> bytes:
    _Pickler(file := io.BytesIO(), protocol=5).dump(item)
    return file.getvalue()
