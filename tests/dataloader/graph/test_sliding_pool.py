"""The pooled shuffle of short windows, whose lanes slide along their runs."""

import h5py
import numpy as np
import pytest

from containers import Container, open_store
from dataloader import Dataset, Mixture, SeqDataLoader
from dataloader.graph.hashing import digest
from dataloader.graph.node import Request
from dataloader.transforms import Resize
from tests.containers.formats.test_zarr import put
from tests.containers.formats.videos import write_video
from tests.support import CodedStore, anchors

POOL = {"shuffle_buffer_size": 512, "num_workers": 0}


def order(size, pool, span=8, seed=0, epoch=0, count=None, **options):
    windows = Dataset.from_indexable(range(size)).window(span, pad="edge")
    node = windows.shuffle(seed, buffer_size=pool, **options)._node
    return node.redirect(Request.of(np.arange(count or size), epoch)).positions


def sliding_span(source, *window, **options):
    state = SeqDataLoader(source, 4, *window, **POOL, **options).state_dict()
    return int(state["fingerprint"]["shuffle"].rstrip(")").partition("span=")[2] or 0)


def places(items):
    return 1 + (np.diff(np.sort(items)) > 64).sum()


@pytest.mark.parametrize("span", [2, 3, 8, 12])
@pytest.mark.parametrize("size", [513, 575, 576, 577, 4097, 65537])
def test_no_window_is_lost(size, span):
    for epoch in (0, 1):
        np.testing.assert_array_equal(np.sort(order(size, 512, span, 5, epoch)), np.arange(size))


def test_the_order_is_the_one_that_saved_states_refer_to():
    assert [digest(order(5000, 1024, span, 7, 3)) for span in (2, 8, 12)] == [
        "9c49011fea33",
        "ec37147d184b",
        "78a39affc577",
    ]
    assert digest(order(50000, 1024, 8, 7, 3)) == "0301a6168e4f"
    assert digest(order(5000, 1024, 8, 7, 3, whole_runs=True)) == "571f21848572"


def test_a_batch_has_as_many_places_as_the_pool_has_room_for_windows():
    assert places(order(10**6, 2048, count=256)) > 240
    assert places(order(10**6, 2048, count=256, whole_runs=True)) < 40


@pytest.mark.parametrize(("span", "pool"), [(2, 1024), (2, 8192), (8, 8192), (8, 16384)])
def test_a_pool_with_more_lanes_than_runs_is_as_varied_as_the_uniform_shuffle(span, pool):
    def variety(pool):
        return np.mean([places(batch) for batch in order(22400, pool, span).reshape(-1, 32)])

    assert variety(pool) > 0.97 * variety(None)


def test_lanes_move_by_one_window_and_as_often_forward_as_back():
    moves = np.diff(order(256 * 400, 2048).reshape(400, 256), axis=0)
    assert 0.45 < (moves == 1).mean() < 0.53 and 0.45 < (moves == -1).mean() < 0.53


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"window_size": 1}, 0),
        ({"window_size": 2}, 2),
        ({"window_size": 12}, 12),
        ({"window_size": 13}, 0),
        ({"window_size": 3, "frame_step": 2}, 5),
        ({"window_size": 4, "stride": 4}, 0),
        ({"window_size": 4, "one_per_sequence": True}, 0),
        ({"window_size": 4, "shuffle_whole_runs": True}, 0),
        ({"offsets": {"obs": [0, -1], "id": range(50)}}, 2),
        ({"offsets": {"id": range(4)}}, 0),
        ({"offsets": {"id": range(4)}, "keys": "id"}, 4),
    ],
)
def test_the_span_of_the_pictures_sets_the_lanes(options, expected):
    assert sliding_span(CodedStore([20] * 600, size=16), **options) == expected


def test_resizing_keeps_the_order():
    store, offsets = CodedStore([900], size=16), {"obs": [-1, 0], "id": range(16)}
    plain = SeqDataLoader(store, 100, offsets=offsets, **POOL)
    small = SeqDataLoader(store, 100, offsets=offsets, transform=Resize((4, 4)), **POOL)
    assert anchors(small) == anchors(plain)


def test_a_state_of_one_kind_of_pool_is_refused_by_the_other():
    sliding = SeqDataLoader(CodedStore([900]), 4, 8, **POOL)
    whole = SeqDataLoader(CodedStore([900]), 4, 8, shuffle_whole_runs=True, **POOL)
    with pytest.raises(ValueError, match="span=8"):
        whole.load_state_dict(sliding.state_dict())


def hdf5(folder, group):
    with h5py.File(path := folder / "a.hdf5", "w") as file:
        pictures = np.zeros((600, 16, 16, 3), np.uint8)
        chunks = {"chunks": (group, 16, 16, 3), "compression": "gzip"}
        file.create_dataset("data/demo_1/video", data=pictures, **chunks)
        file.create_dataset("data/demo_1/action", data=np.zeros((600, 2)), compression="gzip")
        file["data/demo_0/video"], file["data/demo_0/action"] = pictures[:3], np.zeros((3, 2))
    return path


def replay_buffer(folder, group):
    put(path := folder / "a.zarr", "meta/episode_ends", np.array([600]), (1,))
    put(path, "data/video", np.ones((600, 16, 16, 3), np.uint8), (group, 16, 16, 3))
    return path


def video(folder, group):
    return write_video(folder / "a.mp4", 600, options={"g": str(group), "sc_threshold": "0"})


@pytest.mark.parametrize("write", [hdf5, replay_buffer, video])
def test_data_that_is_decoded_in_groups_keeps_the_order_and_gets_a_warning(write, tmp_path):
    (tmp_path / "long").mkdir()
    short, long = open_store(write(tmp_path, 4)), open_store(write(tmp_path / "long", 30))
    with pytest.warns(UserWarning, match=r"long/a\..*shuffle_whole_runs=True"):
        loader = SeqDataLoader(long, 200, 2, rename={"video": "seen"}, **POOL)
    assert anchors(loader) == anchors(SeqDataLoader(short, 200, 2, **POOL))
    with pytest.warns(UserWarning, match="shuffle_whole_runs=True"):
        SeqDataLoader(Mixture([short, long]), 4, 2, **POOL)
    for choice in (True, False):  # the project's warnings are errors in tests
        assert bool(sliding_span(long, 2, shuffle_whole_runs=choice)) != choice


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mixed", [False, True])
def test_a_pool_with_far_fewer_runs_than_a_batch_has_windows_gets_a_warning(mixed):
    store = CodedStore([3000] * 4)
    source = Mixture([store, store]) if mixed else store
    with pytest.warns(UserWarning, match=r"a batch of 256 windows .* From 2048 on") as caught:
        SeqDataLoader(source, 64, 8, rank=0, world_size=4, **POOL)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="From 4096 on"):
        SeqDataLoader(source, 64, 8, shuffle_whole_runs=True, **POOL)
    SeqDataLoader(source, 128, 8, **POOL)
    SeqDataLoader(source, 256, 8, shuffle_buffer_size=2048)
    SeqDataLoader(source, 256, 8, stride=100, **POOL)  # all fits the pool


def test_whole_runs_need_a_pool():
    with pytest.raises(ValueError, match="whole_runs needs a buffer_size"):
        Dataset.from_container(Container(x=np.arange(9))).shuffle(whole_runs=True)
