"""TrainerSpec, and the trainer that it describes."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
import torch

from dataloader.training.building.cascade import merge
from dataloader.training.building.record import Record
from dataloader.training.building.resuming import SpecOptions
from dataloader.training.building.spec import Code, Function, Objects, Spec
from dataloader.training.hook import Hook
from dataloader.training.hooks.checkpoint import Checkpoint
from dataloader.training.hooks.gradients import CheckFinite, Clip
from dataloader.training.hooks.images import Images
from dataloader.training.hooks.log import Log
from dataloader.training.hooks.profile import Profile
from dataloader.training.hooks.schedule import Schedule
from dataloader.training.hooks.stop import Stop
from dataloader.training.hooks.validate import Validate
from dataloader.training.models import named
from dataloader.training.trainer import Trainer
from dataloader.training.triggers import as_trigger

_UNSET: Any = object()


def _checked(check: Callable[[Any], Any]) -> pydantic.AfterValidator:
    def validate(value: Any) -> Any:
        try:
            check(value)
        except TypeError as error:
            raise ValueError(str(error)) from None
        return value

    return pydantic.AfterValidator(validate)


When = Annotated[Objects, _checked(as_trigger)]
Until = Annotated[Objects, _checked(lambda until: Stop().aim(until))]


class TrainerSpec(Spec):
    """docs/builder.md explains the options. An interval of `None` leaves its hook out."""

    links = ("data_loader", "validation_loader", "network", "record")

    data_loader: Any = None
    validation_loader: Any = None
    network: Any = None
    record: Any = None

    step: Function = None
    update: Function = None
    optimizer_class: Function = torch.optim.Adam
    optimizer_args: dict[str, Any] = pydantic.Field(default_factory=dict)
    learning_rate: pydantic.FiniteFloat = 1e-3
    schedule: Function = None
    extras: Code = None
    device: Any = None
    seed: int = 0
    accumulate: int = 1
    precision: Literal["bfloat16", "float16"] | None = None
    compile: bool = False
    split_on_oom: bool = False
    steps_per_epoch: int | None = None

    out_dir: str | Path = "run"
    until: Until = (1, "epoch")
    resume: bool | str | Path = pydantic.Field(False, union_mode="left_to_right")
    overwrite: bool = False
    start_iteration: pydantic.NonNegativeInt | None = None
    save_spec: bool = True

    clip_value: float | None = None
    clip_norm: float | None = None
    check_finite: bool = False
    validate_every: When = (1, "epoch")
    reduce: str | dict[str, str] = "mean"
    save_every: When = (1, "epoch")
    save_at_end: bool = True
    best: str | dict[str, str] | None = None
    keep: int | None = None
    log_every: When = (100, "iteration")
    log_at_end: bool = True
    bar: bool = True
    log_time: bool = True
    log_learning_rate: bool = True
    log_gradients: bool | str | list[str] | None = False
    log_weights: bool | str | list[str] | None = False
    log_optimizer_state: bool | str | list[str] | None = False
    images: Function = None
    images_every: When = (500, "iteration")
    images_at_end: bool = True
    profile_start_step: int = 5
    steps_to_profile: int = 0
    hooks: Code = ()


class SpecTrainer(Trainer):
    """`fit()` takes its arguments from the spec."""

    def __init__(self, spec: TrainerSpec) -> None:
        self.spec = spec
        models = named("network", spec.network, torch.nn.Module).values()
        parameters = [*dict.fromkeys(p for model in models for p in model.parameters())]
        if "lr" in spec.optimizer_args:
            raise ValueError("optimizer_args has lr; give it as the trainer's learning_rate")
        optimizer = spec.optimizer_class(parameters, lr=spec.learning_rate, **spec.optimizer_args)
        self._options = SpecOptions(optimizer)
        same = "accumulate", "precision", "compile", "split_on_oom", "update", "steps_per_epoch"
        super().__init__(
            spec.network,
            optimizer,
            spec.step,
            spec.data_loader,
            spec.out_dir,
            _hooks(spec),
            extras=spec.extras(spec) if callable(spec.extras) else spec.extras,
            **{name: getattr(spec, name) for name in same},
        )
        self._clock.iteration = self._executions.iteration = spec.start_iteration or 0

    def fit(self, until: Any = _UNSET, resume: Any = _UNSET) -> None:
        if resume is _UNSET:
            resume = False if self._has_begun else self.spec.resume
        with self._options.explaining_misfits():
            super().fit(self.spec.until if until is _UNSET else until, resume)

    def _resume(self, resume: Any) -> None:
        """This follows the checks of `until`, so that a mistake there costs no run."""
        if self.spec.overwrite and not (resume or self._has_begun):
            self._world.on_first(self._folder.clear)
        super()._resume(resume)
        self._options.follow(self.spec.schedule, self.iteration)


def _hooks(spec: TrainerSpec) -> list[Any]:
    hooks: list[Hook] = []
    if spec.save_spec and spec.record is not None:
        hooks.append(Record(merge(spec.record, {"specs": {"trainer": spec._as_json()}})))
    if spec.check_finite:
        hooks.append(CheckFinite())
    if spec.clip_value is not None or spec.clip_norm is not None:
        hooks.append(Clip(value=spec.clip_value, norm=spec.clip_norm))
    if spec.schedule is not None:
        hooks.append(Schedule(lambda step: spec.learning_rate * spec.schedule(step)))
    if spec.validation_loader is not None and spec.validate_every is not None:
        hooks.append(Validate(spec.validation_loader, spec.validate_every, reduce=spec.reduce))
    if spec.save_every is not None:
        hooks.append(
            Checkpoint(spec.save_every, best=spec.best, keep=spec.keep, at_end=spec.save_at_end)
        )
    if spec.images is not None and spec.images_every is not None:
        hooks.append(Images(spec.images, spec.images_every, at_end=spec.images_at_end))
    if spec.log_every is not None:
        log = Log(
            spec.log_every,
            bar=spec.bar,
            timings=spec.log_time,
            learning_rate=spec.log_learning_rate,
            gradients=spec.log_gradients,
            weights=spec.log_weights,
            optimizer_state=spec.log_optimizer_state,
            at_end=spec.log_at_end,
        )
        hooks.append(log)
    if spec.steps_to_profile:
        hooks.append(Profile(spec.profile_start_step, spec.steps_to_profile))
    return [*hooks, *(spec.hooks if isinstance(spec.hooks, list | tuple) else [spec.hooks])]
