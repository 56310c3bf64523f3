"""Code that the tests' specs name."""

import os
import signal
import time
from pathlib import Path

import torch

from dataloader.training import NetworkSpec


class WideSpec(NetworkSpec):
    width: int = 1
    notes: dict | None = None


class StridedSpec(WideSpec):
    stride: int = 1


class Weight(torch.nn.Module):
    """From 0; it should become 1."""

    def __init__(self, spec):
        super().__init__()
        self.spec, self.value = spec, torch.nn.Parameter(torch.zeros(1))
        self.register_buffer("updates", torch.zeros(()))


class Other(Weight):
    pass


def ones(spec):
    return [torch.ones(2, 1)] * 3


def step(model, batch):
    model.updates += model.training
    return (model.value - 1).square().sum()


def fails_if_wide(model, batch):
    if model.spec.width == 2:
        raise ZeroDivisionError("too wide")
    mark = Path(model.spec.notes["mark"])
    if model.spec.width == 3 and model.updates == 3 and not mark.exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return step(model, batch)


def breaks_cuda_if_narrow(model, batch):
    """For the rest of the process. Without a GPU, it pretends."""
    if model.spec.width < 3 and model.value.is_cuda:
        model.value[torch.tensor([5], device=model.value.device)].item()
    elif model.spec.width < 3:
        torch.cuda.is_initialized = torch.cuda.device_count = lambda: 1
        torch.cuda.memory_reserved = lambda _: 1
        torch.cuda.synchronize = step.fails = _device_side_assert
    return getattr(step, "fails", step)(model, batch)


def _device_side_assert(*_):
    raise RuntimeError("CUDA error: device-side assert triggered")


def doubled(batch):
    return batch.merge({"id": batch.id * 2})


def terminates_the_tuner(model, batch):
    """Once, in step 4, which lasts until the tuner has passed the signal on."""
    if model.updates == 3 and not (mark := Path(model.spec.notes["mark"])).exists():
        mark.touch()
        arrived = []
        trainers = signal.signal(signal.SIGTERM, lambda *_: arrived.append(trainers()))
        os.kill(os.getppid(), signal.SIGTERM)
        while not arrived:
            time.sleep(0.01)
    return step(model, batch)
