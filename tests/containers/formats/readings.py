"""Comparing a store with a direct reading of its files."""

import warnings

import numpy as np

from containers import open_store
from dataloader import SeqDataLoader
from tests.support import exact

RED = np.full((16, 16, 3), (255, 0, 0), np.uint8)


def pixels(sequence, frame, camera=0):
    """Each picture differs, and tells where it belongs."""
    return np.full((8, 12, 3), (sequence, frame, camera), np.uint8)


def stacked(lengths, camera=0):
    return np.stack([pixels(s, f, camera) for s, n in enumerate(lengths) for f in range(n)])


def opened(path, warning=None, **options):
    """With exactly one warning, which has all the texts in `warning`; or with none."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        store = open_store(path, **options)
    messages = [str(each.message) for each in caught if each.category is UserWarning]
    assert len(messages) == (warning is not None), messages
    for text in [warning] if isinstance(warning, str) else warning or []:
        assert text in messages[0]
    return store


def assert_holds(store, lengths, expected):
    """In order, and in random order with repeats."""
    assert store.lengths.tolist() == list(lengths)
    assert sorted(store.schema) == sorted(expected)
    total = sum(lengths)
    for frames in (np.arange(total), np.random.default_rng(0).integers(0, total, min(total, 200))):
        found = store.read(frames)
        for key, values in expected.items():
            np.testing.assert_array_equal(found[key], values[frames], key, strict=True)


def assert_workers_agree(store):
    store.read([0])  # so that the parent holds open files and chunks
    epochs = []
    for workers in (0, 2):
        with SeqDataLoader(store, batch_size=3, window_size=2, num_workers=workers) as loader:
            epochs.append(exact(loader))
    assert epochs[0] and epochs[0] == epochs[1]


def is_red(values):
    return np.abs(values.astype(int) - (255, 0, 0)).max() <= 2  # as JPEG rounds
