"""Pickles of users' items, functions and errors, which may be loaded where they were made."""

import io
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import cloudpickle

from containers.leaves import is_tensor, torch_bridge

# The classes that travel by value, such as a script's, and that this process has in full.
_COMPLETE: WeakSet[type] = WeakSet()


class Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if is_tensor(value):
            return torch_bridge().reduced(value)
        reduced = super().reducer_override(value)
        if not (isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) == 6):
            return reduced
        _COMPLETE.add(value)
        make, arguments, state, _, _, set_state = reduced
        # cloudpickle sets them too late to have an effect. A NamedTuple sets its own.
        if "__slots__" in vars(value) and not issubclass(value, tuple):
            slots = {"__slots__": vars(value)["__slots__"]}
            arguments = tuple(each | slots if _is_body(each) else each for each in arguments)
        return make, arguments, (set_state, state), None, None, _complete


def _is_body(argument: Any) -> bool:
    return type(argument) is dict and "__module__" in argument


def _complete(kind: type, state: tuple[Callable[[type, Any], Any], Any]) -> None:
    """cloudpickle would give the user's live class old attributes, and methods with old globals."""
    if kind not in _COMPLETE:
        set_state, attributes = state
        set_state(kind, attributes)
        _COMPLETE.add(kind)


def pickled(item: Any) -> bytes:
    Pickler(file := io.BytesIO(), protocol=5).dump(item)
    return file.getvalue()
