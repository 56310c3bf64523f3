"""Files that are written to while a loader holds their small keys."""

import os
import shutil

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

from containers import open_store
from dataloader import SeqDataLoader
from dataloader.transforms import Resize
from tests.containers.formats.test_zarr import put
from tests.containers.formats.videos import FRONT, write_lerobot, write_table
from tests.support import exact, record


def values(number):
    return {"action": np.full((6, 2), [number, np.nan]), "rgb": np.full((6, 8, 8, 3), number, "u1")}


def hdf5(root, number):
    root.mkdir(exist_ok=True)
    with h5py.File(root / "new", "w") as file:
        file.update(values(number) | {"task": ["stack"] * 6})
    (root / "new").replace(root / "episode_0.h5")


def replay_buffer(root, number):
    shutil.rmtree(root, ignore_errors=True)
    put(root, "meta/episode_ends", np.array([6]), (1,))
    for key, array in values(number).items():
        put(root, f"data/{key}", array, (2, *array.shape[1:]))


def lerobot(root, number):
    if not root.exists():
        write_lerobot(root, "v2.1", [6], {FRONT: 1})
    path = next(root.rglob("*.parquet"))
    write_table(path, pq.read_table(path).set_column(0, "action", [[[number] * 2] * 6]))


@pytest.mark.parametrize("options", [{}, {"transform": Resize(4)}, {"on_error": "skip"}])
@pytest.mark.parametrize("write", [hdf5, replay_buffer, lerobot])
def test_new_pictures_never_meet_the_old_numbers(tmp_path, write, options):
    write(root := tmp_path / "data", 1)
    loader = SeqDataLoader(root, 2, num_workers=0, cache_size=0, shuffle=False, **options)
    first = exact(loader)
    write(root, 1)
    for path in root.rglob("*"):
        os.utime(path, (0, 0))
    assert exact(loader) == first
    write(root, 2)
    with pytest.raises(OSError, match="has changed; open the data set again"):
        exact(loader)


def test_a_loader_holds_no_numbers_from_a_stores_old_handle(tmp_path):
    hdf5(tmp_path, 1)
    (store := open_store(tmp_path)).read([0])
    hdf5(tmp_path, 2)
    with SeqDataLoader(store, 2, num_workers=1) as loader:
        batch = next(iter(loader))
    assert batch.action[0, 0, 0] == batch.rgb.max() == 2


@pytest.mark.parametrize("key", ["action", "rgb"])
@pytest.mark.parametrize("length", [4, 9])
def test_an_episode_of_another_length_is_not_served_at_the_old_one(tmp_path, key, length):
    hdf5(tmp_path, 1)
    store = open_store(tmp_path)
    with h5py.File(tmp_path / "new", "w") as file:
        file.update({k: np.resize(v, (length, *v.shape[1:])) for k, v in values(2).items()})
    (tmp_path / "new").replace(tmp_path / "episode_0.h5")
    with pytest.raises(OSError, match="episode_0.h5 has changed"):
        exact(SeqDataLoader(store, 2, keys=key, num_workers=0))


def test_packed_data_that_was_replaced_by_less_is_not_called_truncated(tmp_path):
    record(root := tmp_path / "data")
    loader = SeqDataLoader(root, 2, sequences=[2], num_workers=0, cache_size=0, on_error="skip")
    exact(loader)
    shutil.rmtree(root)
    record(root, [1])
    with pytest.raises(OSError, match="was replaced"):
        exact(loader)
