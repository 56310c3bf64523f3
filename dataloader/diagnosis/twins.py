"""A loader's arguments, kept so that another like it can be made later."""

import os
import pickle
from collections.abc import Iterator
from typing import Any

from containers.formats import url_or_path
from dataloader.graph.pickling import pickled


def snapshot(given: dict[str, Any]) -> dict[str, Any]:
    """From a constructor's `locals()`. Later changes to lists, or of folder, do not reach it."""
    options = {name: _copied(given[name]) for name in given.keys() - {"self", "__class__"}}
    if isinstance(source := options["source"], str | os.PathLike):
        options["source"] = url_or_path(source)
    return options


def _copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copied(each) for key, each in value.items()}
    return list(value) if type(value) is list or isinstance(value, Iterator) else value


def unshared(options: dict[str, Any]) -> dict[str, Any]:
    """With copies of the user's functions, whose state must not move."""
    functions = {name: options[name] for name in ("transform", "device_transform")}
    try:
        return options | pickle.loads(pickled(functions))
    except Exception as error:
        raise TypeError(f"changes are tried on copies of the transforms, but {error}") from error
