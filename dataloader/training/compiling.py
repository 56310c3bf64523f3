"""Compiling models for the training step, and for nothing else."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

_CALL = "_compiled_call_impl"  # where Module.compile keeps its result


def _is_collection(model: nn.Module) -> bool:
    has_forward = type(model).forward is not nn.Module.forward
    return isinstance(model, nn.ModuleDict | nn.ModuleList) and not has_forward


class _NotCopied(partial[Any]):
    """Recurrent layers keep their compiled call in a deep copy, which then runs the original."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Compiled:
    """A collection has no forward, and a copy of it would go stale. So its members are compiled
    in place, but only while `in_use`, so that validation and export get the plain modules."""

    def __init__(self, models: Mapping[str, nn.Module]) -> None:
        self._calls: dict[nn.Module, Any] = {}
        self.wrappers: dict[str, Any] = {}  # of the models that are no collections
        for name, model in models.items():
            if _is_collection(model):
                self._compile_members(model)
            else:
                self.wrappers[name] = torch.compile(model)

    def _compile_members(self, collection: nn.Module) -> None:
        for member in collection.children():
            if _is_collection(member):
                self._compile_members(member)
            elif not (vars(member).get(_CALL) or isinstance(member, torch.jit.ScriptModule)):
                member.compile()
                if call := vars(member).pop(_CALL, None):
                    self._calls[member] = _NotCopied(call)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        try:
            for member, call in self._calls.items():
                vars(member)[_CALL] = call
            yield
        finally:
            for member in self._calls:
                vars(member).pop(_CALL, None)
