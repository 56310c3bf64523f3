"""TunerSpec."""

from typing import Any

import pydantic

from dataloader.training.building.spec import Spec


class TunerSpec(Spec):
    """The last five are laid over those specs, as a place for search leaves."""

    links = ("builder",)

    builder: Any = None
    name: str = pydantic.Field("tune", pattern=r"^[^/\\.][^/\\]*$")
    num_samples: pydantic.PositiveInt = 1
    parallel_trials: pydantic.PositiveInt = 1
    train_steps_per_tune_step: pydantic.PositiveInt = 100
    grace_period: int = pydantic.Field(1, ge=-1)
    checkpoint_freq: pydantic.NonNegativeInt = 1
    metric: str | None = None
    storage: str | None = None
    seed: int = 0
    dataset_dirs: dict[str, Any] | None = None
    dataset_spec: dict[str, Any] | None = None
    data_loader_spec: dict[str, Any] | None = None
    network_spec: dict[str, Any] | None = None
    trainer_spec: dict[str, Any] | None = None
