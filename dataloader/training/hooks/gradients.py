"""Clip and CheckFinite."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from containers import arguments
from dataloader.training import batches
from dataloader.training.hook import Hook
from dataloader.training.step import Step
from dataloader.training.trainer import Trainer
from dataloader.training.update import parameters_of


class Clip(Hook):
    """Each optimiser's gradients: to `value` each, and then to `norm` together."""

    every, priority = None, 300

    def __init__(
        self, *, value: float | None = None, norm: float | None = None, **settings: Any
    ) -> None:
        super().__init__(**settings)
        if value is None and norm is None:
            raise ValueError("Clip needs value=, norm= or both")
        self._value = None if value is None else arguments.positive_number("value", value)
        self._norm = None if norm is None else arguments.positive_number("norm", norm)

    def before_update(self, trainer: Trainer, name: str, optimizer: Optimizer) -> None:
        if getattr(optimizer, "grad_scale", None) is not None:
            raise RuntimeError(
                "to clip for a fused optimizer, call scaler.unscale_ before its step"
            )
        if used := [each for each in parameters_of(optimizer) if each.grad is not None]:
            if self._value:
                torch.nn.utils.clip_grad_value_(used, self._value)
            if self._norm:
                torch.nn.utils.clip_grad_norm_(used, self._norm)


class CheckFinite(Hook):
    """A bad loss or gradient raises before it reaches the weights. It waits for the device."""

    priority = 500
    needs_model_state = True

    def before_update(self, trainer: Trainer, name: str, optimizer: Optimizer) -> None:
        assert trainer._step is not None
        _check_loss(trainer._step, trainer.iteration + 1)
        own = set(parameters_of(optimizer))
        named = trainer._models.parameters().items()
        found = {
            f"the gradient of {k}": p.grad for k, p in named if p in own and p.grad is not None
        }
        _check(found, trainer._step, trainer.iteration + 1)

    def after_step(self, trainer: Trainer, step: Step) -> None:
        _check_loss(step, trainer.iteration)

    def __call__(self, trainer: Trainer) -> None:
        weights = {f"the weight {key}": each for key, each in trainer._models.parameters().items()}
        _check(weights, trainer._step, trainer.iteration)


def _check_loss(step: Step, number: int) -> None:
    if "loss" in step.metrics:
        _check({"the loss": step.metrics["loss"]}, step, number)


def _check(tensors: Mapping[str, torch.Tensor], step: Step | None, number: int) -> None:
    values = {
        k: t.coalesce().values() if t.is_sparse else t for k, t in tensors.items() if t.numel()
    }
    if torch.nn.utils.get_total_norm(values.values()).isfinite():  # one wait for all
        return
    for name, value in values.items():
        if not value.isfinite().all():
            raise FloatingPointError(
                f"{name} is {'NaN' if value.isnan().any() else 'infinite'} in step {number}"
                + batches.describe(step.batches if step else ())
            )
