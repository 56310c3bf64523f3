import os

import numpy as np
import pytest

from containers import Container, Field, Store
from dataloader import SeqDataLoader

NAMES = ("GLIBC_TUNABLES", "MALLOC_TRIM_THRESHOLD_", "OMP_NUM_THREADS")


class Settings(Store):
    """Its one frame holds variables of the process that reads it."""

    def __init__(self):
        self.lengths = [1]
        self.schema = {name: Field((), str) for name in NAMES} | {"number": Field((), int)}

    def read(self, frames, keys=None, out=None):
        texts = {name: np.array([os.environ.get(name, "")] * len(frames)) for name in NAMES}
        return Container(texts | {"number": np.zeros(len(frames), int)})


def in_workers(**options):
    with SeqDataLoader(Settings(), 1, num_workers=1, **options) as loader:
        [batch] = loader
    return [batch[name].item() for name in NAMES]


@pytest.mark.parametrize(
    ("options", "streams"),
    [({}, True), ({"cache_size": 0}, False), ({"transform": lambda window, rng: window}, False)],
)
def test_copies_stream_only_from_the_cache_to_the_slot(monkeypatch, options, streams):
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    assert ("non_temporal" in in_workers(**options)[0]) == streams


def test_the_users_settings_win_except_for_threads(monkeypatch):
    for name, value in zip(NAMES, ["glibc.malloc.perturb=0", "4096", "8"], strict=True):
        monkeypatch.setenv(name, value)
    assert in_workers() == ["glibc.malloc.perturb=0", "4096", "1"]
