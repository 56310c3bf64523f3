"""The global random generators, as a state that loads with `weights_only=True`."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from dataloader.graph.seeding import seed_globals


def capture(device: torch.device) -> dict[str, Any]:
    numpy: Any = np.random.get_state()
    state = {
        "python": random.getstate(),
        "numpy": (numpy[0], numpy[1].tolist(), *numpy[2:]),
        "cpu": torch.get_rng_state(),
    }
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def restore(state: Mapping[str, Any], device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)


def seed(number: int) -> None:
    seed_globals(number % 2**64)
    torch.manual_seed(number)  # which reaches the devices too


@contextmanager
def kept(device: torch.device) -> Iterator[None]:
    state = capture(device)
    try:
        yield
    finally:
        restore(state, device)
