"""A cache after a map, against one that keeps nothing."""

from collections import OrderedDict

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from containers import Container
from dataloader import Dataset
from dataloader.graph.trees import map_leaves
from dataloader.runtime.cache.items import RowFormat


def plain(n):
    picture = (np.arange(4800) + n).astype(np.uint8).reshape(40, 40, 3)
    return {
        "obs": {"rgb": picture.T, "flag": n % 2 == 0, "z": np.complex64(n)},
        "action": np.array([n, 0.5], np.float32),
        "obs/time": n / 2,
        "task": "go " * (n % 4),
        "names": np.array(["é" * (n % 3), "b"]),
        "count": np.array(n, np.uint16),
    }


ITEMS = {
    "dict": plain,
    "container": lambda n: Container(plain(n)),
    "ordered": lambda n: OrderedDict(plain(n)),
    "another order": lambda n: dict(sorted(plain(n).items(), reverse=n % 7 == 3)),
    "a list at times": lambda n: plain(n) | ({"action": [np.float32(n)] * 2} if n % 5 == 2 else {}),
    "long text at times": lambda n: plain(n) | {"task": "x" * 400 * (n % 6 == 1)},
    "tensors": lambda n: {
        "action": torch.tensor([n, 1.5]),
        "picture": torch.from_numpy(plain(n)["obs"]["rgb"]).permute(1, 0, 2)[:, :, ::2],
        "same": torch.tensor(n).expand(2, 3),
        "number": torch.tensor(n > 3),
    },
    "a tuple at times": lambda n: {"action": np.array([n, 1]), "p": (n,) if n else {"0": n}},
    "text that ends in a zero": lambda n: {"action": np.array([n, 1]), "task": "a\0" * (n % 3)},
    "a tuple within": lambda n: {"action": np.array([n, 1]), "pair": (np.full(2, n), np.ones(2))},
    "big-endian": lambda n: {"action": np.array([n, 1], ">i4")},
    "with masks": lambda n: plain(n) | {"window_info/is_present/action": n % 2 == 1},
    "with other info": lambda n: plain(n) | {"window_info/weight": n},
}


def exactly(item):
    """All that a function could tell items apart by."""

    def facts(_, leaf):
        if isinstance(leaf, torch.Tensor):
            return repr((leaf, leaf.stride(), vars(leaf), leaf.tolist()))
        array = np.asarray(leaf)
        return repr((type(leaf), array.dtype, array.shape, array.flags.carray, array.tobytes()))

    facts = map_leaves(facts, item)
    return repr(facts.flatten() if isinstance(facts, Container) else facts), type(item)


def both(make, size=10**7, count=24):
    frames = Dataset.from_indexable(range(count)).map(make)
    return frames.cache(size), frames.cache(0)


def check(cached, uncached, workers=0):
    with cached.repeat(3).prefetch(workers) as loader:
        assert [*map(exactly, loader)] == [*map(exactly, uncached.repeat(3).prefetch(0))]
        return loader.stats()["cache_hits"]


@pytest.mark.filterwarnings("ignore:cache rows are as large")
@settings(max_examples=120)
@given(
    st.sampled_from(sorted(ITEMS)),
    st.sampled_from([30_000, 90_000, 10**7]),
    st.sampled_from([{"size": 3}, {"offsets": [2, -1, 2]}, {"offsets": {"action": [0, 1, 4]}}]),
    st.sampled_from([{}, {"pad": "edge"}, {"pad": "zero"}, {"pad": "edge", "fill": {"action": 7}}]),
    st.sampled_from([lambda d: d, lambda d: d[::-2], lambda d: d.filter(np.arange(24) % 9 > 0)]),
    st.sampled_from([lambda d: d.batch(4), lambda d: d.map(dict).batch(4), lambda d: d]),
)
def test_windows_are_the_same(kind, size, shape, padding, choose, finish):
    graphs = (choose(frames).window(**shape, **padding) for frames in both(ITEMS[kind], size))
    check(*(finish(windows.shuffle()) for windows in graphs))


@pytest.mark.parametrize("make", [plain, ITEMS["a list at times"]])
def test_in_workers(make):
    assert check(*(frames.window(3).shuffle().batch(4) for frames in both(make)), workers=2)


@pytest.mark.parametrize(
    "make",
    [
        *ITEMS.values(),
        lambda n: (np.full((2, 3), n).T, OrderedDict(a=n)),
        lambda n: (torch.full((2, 3), n).T, n, "text"),
        lambda n: np.full(3, n),
        lambda n: {0: n, "": np.ones(2), "a//b": n},
        lambda n: {"a": n, "none": np.zeros((0, 3), str), "empty": {}},
    ],
)
@pytest.mark.filterwarnings("ignore:cache rows are as large")
def test_a_hit_is_like_a_miss(make):
    assert check(*(frames.map(exactly) for frames in both(make)))
    assert check(*(frames.shuffle().batch(5) for frames in both(make)))


@pytest.mark.parametrize(
    "make",
    [
        lambda n: {"a": n, "a/b": n},
        lambda n: {"a/b": n, "a": {"b": -n}},
        lambda n: torch.full([2], n, dtype=torch.bfloat16),
        lambda n: torch.full([2], n + 1j).conj(),
    ],
)
def test_what_cannot_be_stacked_is_still_cached(make):
    assert check(*(frames.map(exactly) for frames in both(make)))


def test_a_cached_tensor_can_be_resized():
    assert check(*(f.map(lambda t: t.resize_(9)[:2]) for f in both(lambda n: torch.full([2], n))))


def test_text_takes_its_room_once():
    item = {"text": "x" * 5000}
    assert len(RowFormat(item).dump(item, np.inf)) < 5500


def test_windows_of_tuples_stay_tuples():
    assert check(*(frames.window(2) for frames in both(lambda n: (n, np.full(2, n)))))


def test_like_items_are_not_unpickled_to_be_stacked(monkeypatch):
    loads, load = [], RowFormat.load
    monkeypatch.setattr(RowFormat, "load", lambda *args: loads.append(1) or load(*args))
    frames, _ = both(plain)
    joined = frames[:12].concat(both(plain)[0][12:])
    for graph in [frames, joined, frames.window(3), joined.window(3), frames.window(3).map(dict)]:
        loads.clear()
        assert len(list(graph.shuffle().batch(4).prefetch(0))) >= 5
        assert len(loads) <= 1  # the first item, which sets the batches' layout
    loads.clear()
    assert len(list(frames.prefetch(0))) == len(loads) == 24


@pytest.mark.parametrize("other", ["container", "another order", "big-endian", "a tuple within"])
def test_joined_caches(other):
    pairs = zip(both(plain), both(ITEMS[other]), strict=True)
    windows = [one.concat(two).window(3).shuffle() for one, two in pairs]
    assert check(*(each.map(exactly) for each in windows))
    if other in ("container", "another order"):
        assert check(*(each.batch(4) for each in windows))


def test_sequences_may_differ_in_shape():
    def graph(frames):
        return frames.filter(np.arange(24) != 12).window(3).map(lambda w: w.x.sum()).batch(4)

    assert check(*map(graph, both(lambda n: {"x": np.full(900 if n < 12 else 300, n)})))


@pytest.mark.parametrize("odd", [np.zeros(3, np.float32), np.zeros(2, np.int32)])
def test_an_unlike_frame_is_still_an_error(odd):
    frames, _ = both(lambda n: plain(n) | ({"action": odd} if n == 14 else {}))
    for graph in (frames, frames.window(3)):
        with pytest.raises(ValueError, match=r"(?s)'action' is .*item 14"):
            list(graph.batch(4).prefetch(0))


def test_held_frames_must_be_like_the_first_of_a_batch():
    frames, _ = both(lambda n: {"x": np.full(2, n + 0.5)})
    first = Dataset.from_indexable([{"x": np.zeros(2, int)}])
    with pytest.raises(ValueError, match=r"'x' is float64\[2\], but int64\[2\]"):
        list(first.concat(frames).batch(4).prefetch(0))
    # Here the cache's first item is the odd one, and the last to be read.
    frames, _ = both(lambda n: {"x": np.full(2, n if n > 2 else 0.5)})
    for graph in (frames, frames.filter(np.arange(24) != 3).window(3)):
        with pytest.raises(ValueError, match="'x' is float64"):
            list(graph[::-1].batch(4).prefetch(0))
