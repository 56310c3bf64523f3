"""Which gradients a user's DistributedDataParallel averages, so that the trainer does the rest."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel


class Parallel:
    """It does not average parameters that were frozen, nor any in a step that went round it."""

    def __init__(self, wrapper: DistributedDataParallel) -> None:
        self.wrapper = wrapper
        # By an optimiser, since the wrapper ran. None until it has run in this step.
        self._used: tuple[torch.Tensor, ...] | None = None
        self._parameters = {each for each in wrapper.parameters() if each.requires_grad}
        wrapper.register_forward_pre_hook(self._note_run)

    def _note_run(self, wrapper: Any, _: Any) -> None:
        if torch.is_grad_enabled() and wrapper.require_backward_grad_sync:
            self._used = ()

    def end_step(self) -> None:
        self._used = None

    def left_out(self, parameters: list[torch.Tensor]) -> list[torch.Tensor]:
        """Of those that an optimiser is about to step."""
        if self._used is None:
            return parameters
        averaged = self._parameters.difference(self._used)
        self._used += tuple(parameters)
        return [each for each in parameters if each not in averaged]

    def check_freezing(self, parameters: Iterable[torch.Tensor]) -> None:
        can_skip = self.wrapper.find_unused_parameters or self.wrapper.static_graph
        if not (can_skip or self._parameters.isdisjoint(parameters)):
            raise ValueError(
                "DistributedDataParallel would wait for the gradients of the frozen= parameters. "
                "Freeze them before you wrap the model, or leave it unwrapped"
            )
