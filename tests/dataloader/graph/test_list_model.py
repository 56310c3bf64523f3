"""Random graphs against plain lists."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from containers import Container
from dataloader import Dataset, SeqDataLoader
from tests.containers.test_index_map import kept_frames, selections
from tests.support import CodedStore

small, seeds = st.integers(1, 4), st.integers(0, 9)
bounds = st.none() | st.integers(-8, 12)


def model_windows(runs, offsets, pad, short):
    """Each window as (anchor, frames, is_pad), straight from the definition."""
    low, high = min(0, *offsets), max(0, *offsets)
    for run in filter(None, runs):
        whole = [at for at in range(len(run)) if at + low >= 0 and at + high < len(run)]
        if not whole and short == "drop":
            continue
        for at in range(len(run)) if pad else whole or [min(-low, len(run) - 1)]:
            is_pad = [not 0 <= at + offset < len(run) for offset in offsets]
            frames = [run[min(max(at + offset, 0), len(run) - 1)] for offset in offsets]
            yield run[at], frames, is_pad


def split_runs(frames, close_gaps):
    runs = []
    for sequence, frame in frames:
        last = runs[-1][-1] if runs else (None, None)
        if last[0] != sequence or not (close_gaps or last[1] == frame - 1):
            runs.append([])
        runs[-1].append((sequence, frame))
    return runs


def code(frame):
    return 1000 * frame[0] + frame[1] + 1


@settings(max_examples=150)
@given(
    selections(),
    st.lists(st.integers(-4, 4), min_size=1, max_size=4),
    st.sampled_from([None, "edge", "zero"]),
    st.sampled_from(["pad", "drop"]),
    st.booleans(),
    st.sampled_from(["skip", "filter", "map"]),
    st.sampled_from([0, 1500, 10**6]),
)
def test_windows(selection, offsets, pad, short, close_gaps, way, cache):
    lengths, sequences, skip = selection
    kept = kept_frames(*selection)
    if way == "filter":
        frames = Dataset.from_store(CodedStore(lengths), sequences=sequences)
        frames = frames.filter([frame in kept for frame in kept_frames(lengths, sequences, [])])
    else:
        frames = Dataset.from_store(CodedStore(lengths), sequences=sequences, skip=skip)
    frames = (frames.map(dict) if way == "map" else frames).cache(cache)
    windows = frames.window(offsets={"id": offsets}, pad=pad, short=short, close_gaps=close_gaps)

    expected = list(model_windows(split_runs(kept, close_gaps), offsets, pad, short))
    found = list(windows.batch(3).prefetch(0))
    assert len(windows) == len(expected) == sum(batch.batch_size for batch in found)
    for row, (anchor, members, is_pad) in enumerate(expected):
        window = found[row // 3][row % 3]
        zeroed = np.logical_and(is_pad, pad == "zero")
        assert window.id.tolist() == np.where(zeroed, 0, [*map(code, members)]).tolist()
        assert (window.window_info.sequence, window.window_info.frame) == anchor
        assert window["window_info/is_pad/id"].tolist() == is_pad
        assert window.obs.rgb[:, 0, 0].tolist() == [[*anchor, 1]]


@st.composite
def graphs(draw, depth=5):
    """A dataset of `{"id": ...}`, a function from epoch to its items, and whether they stack."""
    if not depth:
        lengths = draw(st.lists(st.integers(1, 6), min_size=1, max_size=4))
        frames = kept_frames(lengths, None, [])
        dataset = Dataset.from_store(CodedStore(lengths), keys="id")
        if draw(st.booleans()):
            dataset = dataset.map(lambda item: item)
        dataset = dataset.cache(draw(st.sampled_from([0, 700, 2000, 10**6])))
        items = [*map(code, frames)]
        if size := draw(st.integers(0, 3)):
            dataset = dataset.window(size)
            windows = model_windows(split_runs(frames, False), range(size), None, "pad")
            items = [[*map(code, members)] for _, members, _ in windows]
        if draw(st.booleans()):
            dataset = dataset.filter(lambda item: item.id.sum() % 3)
            items = [item for item in items if np.sum(item) % 3]
        return dataset, lambda epoch: items, True

    dataset, model, even = draw(graphs(depth - 1))
    n, verb = draw(small), draw(st.sampled_from(VERBS))
    if verb == "slice":
        index = slice(draw(bounds), draw(bounds), draw(st.sampled_from([None, 2, -1])))
        return dataset[index], lambda e: model(e)[index], even
    if verb == "map":
        mapped = dataset.map(lambda item: Container(id=item.id * 2 + n))
        return mapped, lambda e: [(np.array(x) * 2 + n).tolist() for x in model(e)], even
    if verb == "shuffle":
        options = {"seed": draw(seeds), "buffer_size": draw(st.none() | small)}
        places = Dataset.from_indexable(range(len(dataset))).shuffle(**options)

        def shuffled(epoch):
            order = list(places.repeat(epoch + 1)[epoch * len(places) :])
            assert sorted(order) == list(range(len(places)))
            items = model(epoch)
            return [items[place] for place in order]

        return dataset.shuffle(**options), shuffled, even
    if verb == "shard":
        return dataset.shard(n % 3, 3), lambda e: model(e)[n % 3 :: 3], even
    if verb == "repeat":
        return dataset.repeat(2), lambda e: model(2 * e) + model(2 * e + 1), even
    if verb == "concat":
        return dataset.concat(dataset[:n]), lambda e: model(e) + model(e)[:n], even
    if not even:
        return dataset, model, even
    drop = draw(st.booleans())
    kept = len(dataset) - len(dataset) % n * drop
    if verb == "unbatch":
        return dataset.batch(n, drop).unbatch(), lambda e: model(e)[:kept], even

    def batches(epoch):
        items = model(epoch)
        return [items[at : at + n] for at in range(0, kept, n)]

    return dataset.batch(n, drop), batches, not kept % n


VERBS = ["slice", "map", "shuffle", "shard", "repeat", "concat", "batch", "unbatch"]


def check(graph, workers):
    dataset, model, _ = graph
    assert len(dataset) == len(model(0))
    assert [item.id.tolist() for item in dataset] == model(0)
    with dataset.prefetch(workers) as loader:
        for epoch in range(2):
            assert [item.id.tolist() for item in loader] == model(epoch)


@settings(max_examples=200)
@given(st.integers(0, 5).flatmap(graphs))
def test_random_graphs(graph):
    check(graph, 0)


@settings(max_examples=25)
@given(graphs(), st.integers(1, 3))
def test_random_graphs_in_workers(graph, workers):
    check(graph, workers)


@given(st.integers(1, 30), small, st.integers(1, 5), st.booleans(), st.integers(0, 29), small)
def test_ranks_share_the_rest_of_an_epoch_evenly(count, size, world, drop_last, done, window):
    """From any saved position, whatever the world size and batch size that made it."""
    store, done = CodedStore([count + window - 1]), done % count

    def loader(**options):
        return SeqDataLoader(store, window_size=window, keys="id", num_workers=0, **options)

    order = next(iter(loader(batch_size=count))).window_info.frame.tolist()
    state = loader(batch_size=1).state_dict() | {"position": done}
    drop_last = drop_last and count >= size * world
    shares, real = [], {}
    for rank in range(world):
        own = loader(batch_size=size, rank=rank, world_size=world, drop_last=drop_last)
        own.load_state_dict(state)
        infos = [batch.window_info for batch in own]
        shares.append([info.batch_size for info in infos])
        frames = [frame for info in infos for frame in info.frame[~info.is_repeat].tolist()]
        real |= dict(zip(range(done + (rank - done) % world, 99, world), frames, strict=False))
        assert own.state_dict()["epoch"] == 1
    end = count - (count - done) % (size * world) * drop_last
    assert real == {position: order[position] for position in range(done, end)}
    assert shares == [shares[0]] * world and sum(shares[0]) == -(-(end - done) // world)
