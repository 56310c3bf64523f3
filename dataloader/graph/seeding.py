"""The generators that users' functions may draw from."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_TOGETHER = 64


def generators(keys: list[int]) -> Iterator["np.random.Generator"]:
    """Made in runs: one that is made between two items finds the processor's caches cold."""
    for start in range(0, len(keys), _TOGETHER):
        yield from [np.random.default_rng(key) for key in keys[start : start + _TOGETHER]]


def seed_globals(key: int) -> None:
    random.seed(key)
    # The third word keeps this stream apart from `random`, which is the same algorithm.
    np.random.seed([key & 0xFFFFFFFF, key >> 32, 1])
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(key)


@contextmanager
def keeping_globals() -> Iterator[None]:
    """Give the caller's generators back as they were."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(), torch and torch.default_generator.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.default_generator.set_state(states[2])
        elif torch := sys.modules.get("torch"):  # imported meanwhile, and seeded by us
            torch.default_generator.seed()
