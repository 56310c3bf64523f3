"""Models: a trainer's modules by name, with and without their wrappers."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from containers import keys
from dataloader.training.compiling import Compiled
from dataloader.training.parallel import Parallel

MAIN = "main"


def named(name: str, given: Any, kind: type) -> dict[str, Any]:
    table = {MAIN: given} if isinstance(given, kind) else given
    if not (isinstance(table, Mapping) and all(isinstance(x, kind) for x in table.values())):
        raise TypeError(f"{name} must be a {kind.__name__} or a dict of them, got {given!r:.60}")
    return dict(table)


def _layers(model: nn.Module) -> Iterator[nn.Module]:
    """From the outermost wrapper to the model itself."""
    yield model
    if isinstance(model, DistributedDataParallel | nn.DataParallel):
        yield from _layers(model.module)
    elif inner := model._modules.get("_orig_mod"):  # torch.compile
        yield from _layers(inner)


class Models:
    def __init__(self, given: Any, unwrap: Callable[..., Any] | None, compile: bool) -> None:
        models, self._is_bare = named("model", given, nn.Module), isinstance(given, nn.Module)
        unwrap = unwrap or (lambda model: list(_layers(model))[-1])
        self.plain: dict[str, nn.Module] = {name: unwrap(each) for name, each in models.items()}
        self.compiled = Compiled(models if compile else {})
        self.for_training = self._as_given(models | self.compiled.wrappers)
        self.for_others = self._as_given(self.plain)
        layers = (layer for each in models.values() for layer in _layers(each))
        self.parallel = [Parallel(x) for x in layers if isinstance(x, DistributedDataParallel)]
        self.device = next((each.device for each in self.tensors()), torch.device("cpu"))

    def _as_given(self, models: dict[str, Any]) -> Any:
        return models[MAIN] if self._is_bare else models

    def parameters(self) -> dict[str, nn.Parameter]:
        """By key chain, which starts with the model's name if it was given one."""
        return {
            f"{name}/" * (not self._is_bare) + key.replace(".", "/"): parameter
            for name, model in self.plain.items()
            for key, parameter in model.named_parameters()
        }

    def buffers(self) -> list[torch.Tensor]:
        return [buffer for model in self.plain.values() for buffer in model.buffers()]

    def tensors(self) -> Iterator[torch.Tensor]:
        return itertools.chain(self.parameters().values(), self.buffers())

    def freeze(self, patterns: keys.Patterns, is_inverted: bool = False) -> None:
        parameters = self.parameters()
        chains = [each.replace(".", "/") for each in keys.listed(patterns, "frozen")]
        found = keys.match(chains, parameters, "frozen")
        chosen = [parameters[key] for key in (parameters.keys() - found if is_inverted else found)]
        for each in self.parallel:
            each.check_freezing(chosen)
        for parameter in chosen:
            parameter.requires_grad_(False).grad = None

    def not_averaged(self, parameters: list[torch.Tensor]) -> list[torch.Tensor]:
        """By a wrapper, in this step."""
        for each in self.parallel:
            parameters = each.left_out(parameters)
        return parameters

    def end_step(self) -> None:
        for each in self.parallel:
            each.end_step()

    def start_training(self) -> None:
        """Parts that the user has put in eval mode stay so, as do models that do not learn."""
        for model in self.plain.values():
            if not model.training and any(each.requires_grad for each in model.parameters()):
                model.train()

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        modes = {part: part.training for model in self.plain.values() for part in model.modules()}
        try:
            for model in self.plain.values():
                model.eval()
            with torch.no_grad():
                yield
        finally:
            for part, mode in modes.items():
                part.training = mode

    @contextmanager
    def accumulating(self, is_last: bool) -> Iterator[None]:
        with ExitStack() as stack:
            for each in () if is_last else self.parallel:
                stack.enter_context(each.wrapper.no_sync())
            yield

    def check_fit(self, states: Mapping[str, Any]) -> None:
        """Before anything is loaded, since torch would first copy the parts that do fit."""

        def shapes(table: Mapping[str, Any]) -> dict[str, Any]:
            return {
                f"{name}/{key}": None if nn.parameter.is_lazy(value) else list(value.shape)
                for name, state in table.items()
                for key, value in state.items()
                if isinstance(value, torch.Tensor)
            }

        ours = shapes({name: model.state_dict() for name, model in self.plain.items()})
        for key, shape in (dict.fromkeys(ours, "absent") | shapes(states)).items():
            if ours.get(key, "absent") not in (shape, None):
                raise RuntimeError(
                    f"the checkpoint is of another model: {key} is {shape} there, and "
                    f"{ours.get(key, 'absent')} here"
                )
