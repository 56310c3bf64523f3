"""A thin trainer for torch, its builder and its tuner. `__all__` is the public interface."""

from containers.errors import import_extra

import_extra("torch", "train", "dataloader.training")
import_extra("pydantic", "train", "dataloader.training")

from dataloader.training.building.builder import build
from dataloader.training.building.data_specs import DataLoaderSpec, DatasetDirs, DatasetSpec
from dataloader.training.building.network_spec import NetworkSpec
from dataloader.training.building.trainer_spec import SpecTrainer, TrainerSpec
from dataloader.training.building.tuner_spec import TunerSpec
from dataloader.training.hook import Hook
from dataloader.training.hooks.back_off import BackOff
from dataloader.training.hooks.checkpoint import Checkpoint
from dataloader.training.hooks.gradients import CheckFinite, Clip
from dataloader.training.hooks.images import Images
from dataloader.training.hooks.log import Log
from dataloader.training.hooks.profile import Profile
from dataloader.training.hooks.schedule import Schedule
from dataloader.training.hooks.validate import Validate
from dataloader.training.trainer import Trainer
from dataloader.training.triggers import At, Every, NewMaximum, NewMinimum, Plateau, Trigger

__all__ = [
    "At",
    "BackOff",
    "CheckFinite",
    "Checkpoint",
    "Clip",
    "DataLoaderSpec",
    "DatasetDirs",
    "DatasetSpec",
    "Every",
    "Hook",
    "Images",
    "Log",
    "NetworkSpec",
    "NewMaximum",
    "NewMinimum",
    "Plateau",
    "Profile",
    "Schedule",
    "SpecTrainer",
    "Trainer",
    "TrainerSpec",
    "Trigger",
    "TunerSpec",
    "Validate",
    "build",
]
