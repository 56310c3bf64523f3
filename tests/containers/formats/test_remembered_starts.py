"""HDF5 and LeRobot data of many episodes, whose second start comes from the cache folder."""

import gc
import json
import os
import warnings

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from containers import Container, open_store, remembered
from containers.files import cache_folder
from containers.formats import recent
from containers.formats.hdf5 import survey as hdf5_survey
from containers.formats.lerobot import survey as lerobot_survey
from containers.formats.tracks import TrackStore
from dataloader import SeqDataLoader
from tests.containers.formats.videos import FRONT, write_lerobot, write_table
from tests.support import exact


@pytest.fixture(autouse=True)
def _few_are_many(monkeypatch):
    monkeypatch.setattr(remembered, "MANY_SEQUENCES", 3)


def write_hdf5(root, shift=0):
    with h5py.File(root / "new.tmp", "w") as file:
        for n in range(4):
            demo = file.create_group(f"data/demo_{n}")
            demo["action"], demo["start"] = np.full((n + 2, 2), n + shift, np.float32), np.ones(9)
            demo["task"] = [f"t\u00e2che {n % 2}"] * (n + 2)
        file["mask/train"], file.attrs["fps"] = ["demo_3", "demo_1"], 20
    return (root / "new.tmp").replace(root / "a.hdf5")


def write_tables(root, shift=0):
    if not (root / "meta").exists():
        write_lerobot(root, "v2.1", cameras={FRONT: 1})
    for number, path in enumerate(sorted(root.glob("data/*/*"))):
        rows = pq.read_table(path).to_pylist()
        rows = [row | {"action": [float(number + shift)] * 2} for row in rows]
        # Without its second row, an episode's pictures are found by their times.
        write_table(path, pa.Table.from_pylist([r for r in rows if r["index"] not in (1, 9)]), 3)
    return root


@pytest.fixture(params=[write_hdf5, write_tables])
def write(request):
    return request.param


def write_embeddings(path, values):
    with h5py.File(path.with_suffix(".tmp"), "w") as file:
        for n, own in enumerate(values):
            file[f"data/demo_{n}/action"] = own[:, :2]
            file.create_dataset(f"data/demo_{n}/features", data=own, fletcher32=True)
    return path.with_suffix(".tmp").replace(path)


def test_embeddings_are_held_within_one_allowance_for_all_loaders(tmp_path, monkeypatch):
    values = np.random.default_rng(0).random((4, 3, 768), np.float32)
    monkeypatch.setattr("containers.formats.views.loaded._MOST_REMEMBERED", 1.25 * values.nbytes)
    monkeypatch.setattr("containers.formats.views.loaded._VECTOR_BYTES", {})
    path = write_embeddings(tmp_path / "a.hdf5", values)

    def decoded(loader):
        [batch] = loader
        assert (batch.features == values).all() and (batch.action == values[..., :2]).all()
        return loader.stats()["frames_decoded"]

    for _ in range(2):
        loaders = [SeqDataLoader(path, 4, 3, shuffle=False, num_workers=0) for _ in range(4)]
        assert list(map(decoded, loaders)) == [0, 0, 12, 12]
        with SeqDataLoader(path, 1, 3, sequences=[2], num_workers=0) as few:
            assert len(list(few)) == 1 and few.stats()["frames_decoded"] == 0
        del loaders, few
        gc.collect()


def test_an_episode_that_failed_to_load_sends_no_other_back_to_its_file(tmp_path):
    values = np.random.default_rng(0).random((2, 3, 768), np.float32)
    path = write_embeddings(tmp_path / "a.hdf5", values)
    path.write_bytes(path.read_bytes().replace(values[1, 0, 9:11].tobytes(), bytes(8)))
    with SeqDataLoader(path, 2, 3, shuffle=False, num_workers=0) as loader:
        write_embeddings(path, values + 1)
        recent.forget_all()
        assert (next(iter(loader)).features[0] == values[0]).all()


def opened(path, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        store = open_store(path, **options)
    return store, [str(each.message) for each in caught]


def loaded(store, **options):
    options = {"num_workers": 0, "keys": ["action", "task"], **options}
    with SeqDataLoader(store, batch_size=4, shuffle=False, **options) as loader:
        return Container.concat(loader).prune("window_info")[:, 0]


def test_a_second_start_opens_no_episode_and_gives_the_same(write, tmp_path, monkeypatch):
    first, notes = opened(path := write(tmp_path))
    everything, numbers = first.read(slice(None)), loaded(first, sequences=[1, 2, 3])
    monkeypatch.setattr(hdf5_survey, "look", None)
    monkeypatch.setattr(lerobot_survey, "find_episodes", None)
    second, same_notes = opened(path)
    assert notes == same_notes != [] and exact([second.read(slice(None))]) == exact([everything])
    assert (second.schema, second.splits, second.fps) == (first.schema, first.splits, first.fps)
    monkeypatch.setattr(TrackStore, "read_rows", None)
    assert exact([loaded(second, sequences=[1, 2, 3], num_workers=1)]) == exact([numbers])
    assert loaded(second) == everything.select("action", "task")


def test_files_are_looked_at_again_once_there_are_more_filters(tmp_path, monkeypatch):
    opened(path := write_hdf5(tmp_path))
    look, looked = hdf5_survey.look, []
    monkeypatch.setattr(hdf5_survey, "look", lambda file: looked.append(file) or look(file))
    monkeypatch.setenv("HDF5_PLUGIN_PATH", str(tmp_path / "filters"))
    opened(path)
    assert looked == [str(path)]


def test_an_edit_is_never_served_from_the_cache_folder(write, tmp_path):
    old, _ = opened(path := write(tmp_path))
    assert loaded(opened(path)[0]).action[0, 0] == 0
    write(tmp_path, shift=10)
    assert loaded(old).action[0, 0] == loaded(opened(path)[0]).action[0, 0] == 10


def test_a_view_of_a_store_gets_its_own_numbers(write, tmp_path):
    rounded = loaded(opened(path := write(tmp_path, shift=0.1), dtypes={"action": "float16"})[0])
    whole = loaded(opened(path)[0])
    assert whole.action[0, 0] == whole.action.dtype.type(0.1) != rounded.action[0, 0]
    assert loaded(opened(path, lengths=[1, 1, 1, 1])[0]).action[:, 0].round().tolist() == [
        0,
        1,
        2,
        3,
    ]
    swapped = loaded(opened(path)[0], rename={"action": "task", "task": "action"})
    assert swapped == {"action": whole.task, "task": whole.action}
    assert loaded(opened(path)[0]) == whole


@pytest.mark.parametrize("holds_file", [True, False])
def test_edits_that_are_not_flushed_yet_show(tmp_path, holds_file):
    file = h5py.File(path := write_hdf5(tmp_path), "r+")
    action = file["data/demo_0/action"]
    if not holds_file:
        del file
    assert loaded(opened(path)[0]).action[0, 0] == 0
    action[...] = 7
    assert loaded(opened(path)[0]).action[0, 0] == 7
    action.file.close()


def test_a_link_to_a_twin_of_the_same_size_and_times_shows(tmp_path, monkeypatch):
    def without_times(*given, **named):
        found = stat(*given, **named)
        return os.stat_result(found, {"st_mtime_ns": 1, "st_ctime_ns": 1})

    stat, link = os.stat, tmp_path / "train.hdf5"
    twins = [write_hdf5(tmp_path, shift).rename(tmp_path / f"{shift}.hdf5") for shift in (1, 2)]
    monkeypatch.setattr(os, "stat", without_times)
    for shift, twin in enumerate(twins, 1):
        link.unlink(missing_ok=True)
        link.symlink_to(twin)
        assert loaded(opened(link)[0]).action[0, 0] == shift


def test_remembered_columns_take_a_bounded_room(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMEFEED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("containers.formats.views.loaded._ALL_REMEMBERED", 1500)
    for number in range(6):
        loaded(opened(write_hdf5(tmp_path).rename(tmp_path / f"{number}.hdf5"))[0])
    assert 750 < sum(each.stat().st_size for each in tmp_path.glob("cache/columns/*")) <= 1500


def test_new_wording_of_a_task_shows(tmp_path):
    loaded(opened(write_tables(tmp_path))[0])
    lines = (json.dumps({"task_index": n, "task": "new"}) for n in range(2))
    (tmp_path / "meta/tasks.jsonl").write_text("\n".join(lines))
    assert set(loaded(opened(tmp_path)[0]).task) == {"new"}


@pytest.mark.parametrize("way", ["link", "virtual", "raw"])
def test_values_that_lie_in_another_file_are_not_remembered(tmp_path, way):
    def write_other(value):
        np.full((2, 2), value, np.float32).tofile(tmp_path / "other.raw")
        with h5py.File(tmp_path / "new.tmp", "w") as file:
            file["x"] = np.full((2, 2), value, np.float32)
        return str((tmp_path / "new.tmp").replace(tmp_path / "other.bin"))

    other, name = write_other(5), "data/demo_0/action"
    with h5py.File(path := write_hdf5(tmp_path), "r+") as file:
        del file[name]
        if way == "link":
            file[name] = h5py.ExternalLink(other, "x")
        elif way == "raw":
            file.create_dataset(name, (2, 2), "f4", external=[(str(tmp_path / "other.raw"), 0, 16)])
        else:
            layout = h5py.VirtualLayout((2, 2), "f4")
            layout[:] = h5py.VirtualSource(other, "x", (2, 2))
            file.create_virtual_dataset(name, layout)
    assert loaded(opened(path)[0]).action[0, 0] == 5
    write_other(6)
    assert loaded(opened(path)[0]).action[0, 0] == 6


@pytest.mark.parametrize("holder", ["store", "user"])
def test_a_file_that_is_overwritten_while_open_leaves_nothing_stale(tmp_path, holder):
    path = write_hdf5(tmp_path)
    held = opened(path)[0] if holder == "store" else h5py.File(path)
    loaded(held) if holder == "store" else list(held["data"])
    (tmp_path / "new").mkdir()
    with h5py.File(new := write_hdf5(tmp_path / "new"), "r+") as file:
        file.copy("data/demo_0", "data/demo_4")
    path.write_bytes(new.read_bytes())
    meanwhile = len(opened(path)[0].lengths)
    del held
    gc.collect()
    assert len(opened(path)[0].lengths) == 5 and (meanwhile == 5 or holder == "user")


def test_a_file_that_the_user_holds_open_still_starts_from_memory(tmp_path, monkeypatch):
    numbers = loaded(opened(path := write_hdf5(tmp_path))[0])
    monkeypatch.setattr(hdf5_survey, "look", None)
    monkeypatch.setattr(TrackStore, "read_rows", None)
    with h5py.File(path):
        assert loaded(opened(path)[0]) == numbers


def test_numbers_that_are_read_beside_the_users_handle_are_not_kept(tmp_path):
    store, _ = opened(path := write_hdf5(tmp_path))
    kept = set(cache_folder().glob("columns/*"))
    with h5py.File(path):
        loaded(store)
    assert set(cache_folder().glob("columns/*")) == kept
    loaded(store)
    assert set(cache_folder().glob("columns/*")) > kept
