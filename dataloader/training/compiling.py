"""Compiling models for the training step, and for nothing else."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

_COLLECTIONS = nn.ModuleDict, nn.ModuleList
_CALL = "_compiled_call_impl"  # where Module.compile keeps its result


class Compiled:
    """A collection has no forward, and a copy of it would go stale. So its members are compiled
    in place, but only while `in_use`: hooks that are added later would never run otherwise."""

    def __init__(self, models: Mapping[str, nn.Module]) -> None:
        self._calls: dict[nn.Module, Any] = {}
        self.wrappers: dict[str, Any] = {}  # of the models that are no collections
        for name, model in models.items():
            if type(model) in _COLLECTIONS:
                self._compile_members(model)
            else:
                self.wrappers[name] = torch.compile(model)

    def _compile_members(self, collection: nn.Module) -> None:
        for member in collection.children():
            if type(member) in _COLLECTIONS:
                self._compile_members(member)
            elif not (vars(member).get(_CALL) or isinstance(member, torch.jit.ScriptModule)):
                member.compile()
                self._calls[member] = vars(member).pop(_CALL, None)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        try:
            for member, call in self._calls.items():
                vars(member)[_CALL] = call
            yield
        finally:
            for member in self._calls:
                vars(member).pop(_CALL, None)
