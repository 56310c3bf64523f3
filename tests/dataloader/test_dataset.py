import collections
import dataclasses
import functools
import itertools
import random
import threading
import warnings
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch

from containers import Container
from dataloader import Dataset, transforms
from tests.support import CodedStore, run_python

Pair = collections.namedtuple("Pair", ["x", "y"])


def numbers(count=10):
    return Dataset.from_indexable(range(count))


def test_structures_survive_batching(workers):
    items = [
        (Pair(n, [n, 0.5]), {"a": {"b": np.int8(n)}, "raw": b"\0" * n}, None) for n in range(3)
    ]
    with Dataset.from_indexable(items).batch(3).prefetch(workers) as loader:
        [(pair, mapping, nothing)] = loader
    assert type(pair).__name__ == "Pair" and pair.y.tolist() == [[0, 0.5], [1, 0.5], [2, 0.5]]
    assert isinstance(mapping, Container) and mapping.a.b.dtype == np.int8
    assert mapping.raw.tolist() == [b"", b"\0", b"\0\0"] and nothing.tolist() == [None] * 3


def test_a_torch_dataset_gives_tensors_on_a_device():
    source = torch.utils.data.TensorDataset(torch.arange(6.0).reshape(3, 2), torch.arange(3))
    with Dataset.from_indexable(source).batch(3).prefetch(1, device="cpu") as loader:
        [batch] = loader
    assert isinstance(batch, tuple) and all(map(torch.equal, batch, source.tensors))


def test_single_items_may_be_ragged_and_large(workers):
    sizes = [10, 100_000, 5, 900_000, 100_000] * 4
    with Dataset.from_indexable(sizes).map(np.arange).prefetch(workers) as loader:
        items = list(loader) + list(loader)
    assert all(np.array_equal(x, np.arange(n)) for x, n in zip(items, sizes * 2, strict=True))


def test_a_map_that_works_in_place_cannot_change_the_source():
    def bump(item):
        item["x"] += 1
        return item

    for source in (
        Dataset.from_indexable([{"x": np.zeros(2)}]),
        Dataset.from_container({"x": np.zeros((1, 2))}),
        Dataset.from_container({"x": np.zeros((1, 2))}).map(dict).cache(),
        Dataset.from_container({"x": np.zeros((1, 1, 2))}).unbatch(),
    ):
        graph = source.repeat(3).map(bump).batch(3)
        assert [batch.x.max() for batch in [*graph, *graph, *graph.prefetch(0)]] == [1, 1, 1]


@pytest.mark.parametrize("size", [3, 100_000])
def test_a_source_or_map_may_give_the_same_buffer_every_time(size):
    buffer = np.zeros((2, size))

    class Source:
        def __len__(self):
            return 6

        def __getitem__(self, number):
            buffer[:] = number
            return buffer

    for items in (Dataset.from_indexable(Source()), numbers(6).map(Source().__getitem__)):
        for graph, expected in [
            (items, [0, 1, 2, 3, 4, 5]),
            (items[::-1].batch(3), [12, 3]),
            (items.concat(items).batch(4), [6, 10, 14]),
            (items.cache().batch(3), [3, 12]),
            (items.unbatch()[::2].batch(3), [1.5, 6]),
        ]:
            for made in (list(graph), list(graph.prefetch(0))):
                assert [each.sum() / buffer.size for each in made] == expected


def test_joined_stores_that_differ_cannot_share_a_batch():
    one, other = (Dataset.from_container({"x": np.ones(2, kind)}) for kind in (int, float))
    with pytest.raises(ValueError, match="'x' is float64.*but int64"):
        list(one.concat(other).batch(4).prefetch(0))


@pytest.mark.parametrize("device", [None, "cpu"])
def test_tensors_arrive_as_they_were_made_and_outlast_later_items(workers, device):
    def make(n):
        large = torch.arange(60_000.0).reshape(20, 30, 100) + n
        return {
            "large": large,
            "turned": large.permute(2, 0, 1),
            "part": large[3, ::2],
            "spread": torch.tensor(n).expand(2, 3),
            "number": torch.tensor(n),
            "none": large[:0],
            "depth": large.to(torch.uint16),
            "half": large.bfloat16(),
        }

    with numbers(40).map(make).prefetch(workers, device) as loader:
        items = list(loader)
    for n, item in enumerate(items):
        for key, tensor in make(n).items():
            assert item[key].dtype == tensor.dtype and torch.equal(item[key], tensor)
        assert item["turned"].stride() == (1, 3000, 100)
        assert item["spread"].detach_().stride() == (0, 0)
        assert item["part"].untyped_storage().nbytes() == 15 * 100 * 4


def test_the_first_items_have_the_strides_of_the_later(workers):
    with numbers(12).map(lambda n: np.full((200, 100), n).T).prefetch(workers) as loader:
        assert {item.strides for item in loader} == {(8, 800)}


def test_arrays_and_tensor_datasets_are_batched_as_item_by_item(workers):
    x, y = torch.arange(120.0).reshape(3, 40).T, torch.arange(40) % 3 == 0
    pairs, subset = torch.utils.data.TensorDataset(x, y), torch.utils.data.Subset
    sources = [pairs, subset(subset(pairs, range(39, 0, -2)), [4, 4, 0, 19, 7, 1])]
    sources += [subset(pairs, kind([3, -1, 0, -40, 5])) for kind in (list, np.array, torch.tensor)]
    alone = [x, x.numpy().astype(">f4")[::-1]]
    for parts in sources, alone, [np.arange(9)], [np.array(list("abcde"))]:
        first, *others = map(Dataset.from_indexable, parts)
        graph = functools.reduce(Dataset.concat, others, first).shuffle(0).batch(16)
        for found, expected in zip(graph.prefetch(workers), graph, strict=True):
            np.testing.assert_equal(found, expected)


def test_a_tensor_dataset_that_does_not_fit_is_named():
    wide, narrow = (torch.utils.data.TensorDataset(torch.zeros(4, n)) for n in (3, 1))
    graph = Dataset.from_indexable(wide).concat(Dataset.from_indexable(narrow))
    with pytest.raises(ValueError, match=r"'0' is float32\[1\], but float32\[3\].*item 0"):
        list(graph.batch(8).prefetch(0))
    beyond = torch.utils.data.Subset(wide, [0, 1, 2, 4])
    with pytest.raises(IndexError, match="item 3"):
        list(Dataset.from_indexable(beyond).batch(4).prefetch(0))


def test_a_subclass_of_a_tensor_dataset_is_asked_for_each_item_and_seeded():
    class Noisy(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            return torch.rand(2)

    for data in (noisy := Noisy(torch.zeros(6)), torch.utils.data.Subset(noisy, range(6))):
        graph = Dataset.from_indexable(data).batch(6)
        [one], [other] = graph.prefetch(0), graph.prefetch(0)
        assert len(np.unique(one)) == 12 and (one == other).all()


def test_items_that_are_kept_have_the_strides_of_the_others(workers):
    items = list(numbers(16).map(lambda n: np.full((200, 100), n).T).prefetch(workers))
    assert {item.strides for item in items} == {(8, 800)}


def test_any_leaf_under_two_keys_arrives_as_two(workers):
    def make(n):
        return [torch.zeros(2, dtype=torch.bfloat16), np.ma.zeros(2), [0, 0]][n]

    for item in numbers(3).map(lambda n: dict.fromkeys("pq", make(n))).prefetch(workers):
        item["p"][0] = 1
        assert item["q"][0] == 0


def test_unusual_leaves_arrive_as_they_were_made(workers):
    @dataclasses.dataclass(slots=True)
    class Slotted:
        n: int

    class Named(NamedTuple):
        n: int

    def make(n):
        (depth := torch.ones(4, 4).to(torch.uint16)[:, 1:3]).unit = "mm"
        rows = [torch.ones(9, 2).to(kind)[0] for kind in (torch.bfloat16, torch.float8_e5m2)]
        node = SimpleNamespace(array=np.zeros(2))
        node.parent = node
        own = Slotted(n), Named(n), torch.nn.Parameter(torch.ones(1)), node
        return {"depth": depth, "rows": rows, "own": own}

    [item] = numbers(1).map(make).prefetch(workers)
    assert item["depth"].unit == "mm" and item["depth"].tolist() == [[1, 1]] * 4
    assert [row.float().tolist() for row in item["rows"]] == [[1, 1]] * 2
    assert [row.untyped_storage().nbytes() for row in item["rows"]] == [4, 2]
    slotted, named, weight, node = item["own"]
    assert (slotted, named, type(weight)) == (Slotted(0), Named(0), torch.nn.Parameter)
    assert node.parent is node


@pytest.mark.parametrize("dtype", [torch.uint16, torch.float8_e5m2, torch.uint8, torch.bfloat16])
def test_an_expanded_tensor_inside_an_object_arrives(dtype):
    made = torch.arange(4).to(dtype).expand(3, 4)
    [item] = numbers(1).map(lambda n: SimpleNamespace(x=made)).prefetch(0)
    assert item.x.dtype == dtype and item.x.tolist() == made.tolist()


def test_arrays_inside_objects_arrive_alike_in_early_items_and_later_ones(workers):
    def make(n):
        fixed, shared = np.frombuffer(bytes(4), np.uint8), np.full(100_000, n)
        graph = torch.eye(2).to_sparse_csr()  # which cannot be deep-copied
        own = {key: SimpleNamespace(fixed=fixed, shared=shared, graph=graph) for key in "pq"}
        return own | {"seen": shared}

    with warnings.catch_warnings(action="ignore"):
        kept = [(item["p"], item["q"]) for item in numbers(40).map(make).prefetch(workers)]
    assert len({p.fixed.flags.writeable for p, _ in kept}) == 1
    assert all(p.shared is q.shared and (p.shared == n).all() for n, (p, q) in enumerate(kept))


def test_lazy_items_of_a_list_are_seeded(workers):
    class Lazy(collections.UserDict):
        def __getitem__(self, key):
            return random.random()

    graph = Dataset.from_indexable([Lazy(x=0)] * 4).batch(4)
    [one], [other] = graph.prefetch(workers), graph.prefetch(workers)
    assert len(set(one["x"])) == 4 and (one["x"] == other["x"]).all()


def test_a_tensor_dataset_is_not_asked_for_each_item(monkeypatch):
    kind, asked = torch.utils.data.TensorDataset, []
    get = kind.__getitem__
    monkeypatch.setattr(kind, "__getitem__", lambda self, at: asked.append(at) or get(self, at))
    [(batch,)] = Dataset.from_indexable(kind(torch.arange(100).short())).batch(100).prefetch(0)
    assert batch.tolist() == list(range(100)) and batch.dtype == np.int16 and len(asked) < 20


def test_uint16_tensors_reach_workers_and_return_inside_objects(workers):
    depth = torch.arange(60_000).reshape(3, -1).to(torch.uint16)
    items = Dataset.from_indexable(depth).map(lambda row: SimpleNamespace(depth=row))
    assert [item.depth.tolist() for item in items.prefetch(workers)] == depth.tolist()


@pytest.mark.parametrize("size", [0, "1MB"])
def test_a_map_may_change_lists_in_place_or_reuse_one(size):
    def grow(item):
        item["tokens"].append(0)
        item["rows"][0].append(0)
        item["seen"].add(len(item["seen"]))
        return [len(item["tokens"]), len(item["rows"][0]), len(item["seen"])]

    def reuse(n):
        buffer[0] = n
        return {"x": buffer}

    source, buffer = [{"tokens": [1], "rows": [[1, 2]], "seen": set()}], [0]
    graph = Dataset.from_indexable(source).cache(size).repeat(3).map(grow)
    assert [*graph, *graph.prefetch(0)] == [[2, 3, 1]] * 6
    [window] = numbers(3).map(reuse).cache(size).window(3).prefetch(0)
    assert window.x.tolist() == [[0], [1], [2]]


def test_an_item_that_cannot_be_pickled_is_made_anew():
    graph = numbers(3).map(lambda n: (n, threading.Lock() if n == 1 else None)).cache()
    assert [n for n, _ in [*graph, *graph]] == [0, 1, 2] * 2


def test_items_and_errors_of_a_scripts_classes_leave_those_as_they_are():
    script = """
        from dataloader import Dataset
        SCALE = 1
        class Sample(Exception):
            mode = "train"
            def scale(self):
                return SCALE
        def fail(n):
            raise Sample()
        graph = Dataset.from_indexable(range(3)).map(Sample).cache()
        sources = [graph, graph.prefetch(0), graph.prefetch(1), graph.map(fail).prefetch(1)]
        for SCALE, source in enumerate(sources * 2):
            try:
                assert all(type(item) is Sample for item in source)
            except Sample:
                pass
            print(Sample().scale(), Sample.mode)
            Sample.mode = "eval"
    """
    assert run_python(script).splitlines() == ["0 train", *(f"{n} eval" for n in range(1, 8))]


def test_an_array_under_two_keys_arrives_as_two(workers):
    def make(n):
        array = np.full(20_000, n)
        return {"input": array, "target": array, "fixed": np.frombuffer(array.tobytes(), int)}

    for n, item in enumerate(list(numbers(16).map(make).prefetch(workers))):
        item["input"] += 1
        item["fixed"] += 2
        assert [item[key][0] - n for key in item] == [1, 0, 2]


def test_zeros_without_memory_are_not_read_as_if_they_had_some():
    def gradient(_):
        x = torch.ones(1000, requires_grad=True)
        return torch.autograd.grad(x.sgn().sum(), x)[0]

    assert not gradient(0).data_ptr()
    [batch] = numbers(4).map(gradient).batch(4).prefetch(0)
    assert not batch.any()


def test_an_item_that_cannot_be_pickled_is_named(workers):
    graph = numbers(4).map(lambda n: (_ for _ in ()) if n == 2 else n)
    with pytest.raises(TypeError, match="(?s)must be picklable.*item 2"):
        list(graph.prefetch(workers))


def test_cached_tensors_of_any_shape_come_back():
    def make(n):
        return torch.full((3 - n, 2), 65535, dtype=torch.uint16).T, None

    graph = numbers(4).map(make).cache().repeat(2)
    for items in (graph, graph.prefetch(0)):
        for n, (tensor, _) in enumerate(items):
            assert tensor.dtype == torch.uint16 and torch.equal(tensor, make(n % 4)[0])


def test_a_map_may_grow_its_tensor():
    buffer = torch.zeros(1)
    items = list(numbers(4).map(lambda n: buffer.resize_(10**n).fill_(n)).prefetch(0))
    assert [item.sum() for item in items] == [0, 10, 200, 3000]


def test_depth_may_be_a_tensor_of_16_bits(workers):
    graph = numbers(4).map(lambda n: torch.tensor([n, 65535], dtype=torch.uint16)).batch(4)
    [batch] = graph.prefetch(workers)
    assert batch.dtype == np.uint16 and batch.tolist() == [[n, 65535] for n in range(4)]


def test_a_cache_spares_the_map_with_or_without_a_loader(tmp_path, workers):
    def logged(number):
        with open(tmp_path / "log", "a") as log:
            log.write(f"{number}\n")
        return number, "x" * number

    graph = numbers(20).map(logged).cache().shuffle().batch(3)
    with graph.prefetch(workers) as loader:
        assert len([*loader, *loader, *loader]) == 21
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(20))
    assert len([*graph, *graph]) == 14 and len((tmp_path / "log").read_text().split()) == 40


def test_items_too_large_for_their_cache_row_are_still_right():
    with pytest.warns(UserWarning, match="larger items are not cached"):
        items = list(numbers(5).map(lambda n: np.ones(1000 * n)).cache().repeat(2).prefetch(0))
    assert [item.sum() for item in items] == [0, 1000, 2000, 3000, 4000] * 2


def test_draws_differ_by_item_epoch_seed_and_node_but_not_by_sharding():
    def draw(item, rng):
        return [*item, rng.random(), random.random(), np.random.rand()]

    start = Dataset.from_indexable([[]] * 6)
    twice = start.map(draw, True).map(draw, True).repeat(2)
    values = [*twice, *start.map(draw, True, seed=1), *start.shuffle(2).map(draw, True)]
    assert len(set(itertools.chain(*values))) == 12 * 6 + 12 * 3
    assert list(start.shard(1, 3).map(draw, True)) == list(start.map(draw, True))[1::3]


def test_below_a_cache_draws_depend_on_the_frame_alone():
    for size in (0, 1000, None):
        items = list(numbers(5).map(lambda _: random.random()).cache(size).repeat(2).prefetch(0))
        assert items == list(numbers(5).map(lambda _: random.random())) * 2


def test_torch_is_seeded_even_if_the_function_is_first_to_import_it():
    code = """
        from dataloader import Dataset

        def draw(_):
            import torch
            return torch.rand(1).item()

        graph = Dataset.from_indexable(range(4)).map(draw).batch(4)
        [theirs], [ours], [again] = graph.prefetch(2), graph, graph.prefetch(0)
        print(len(set(ours)), ours.tolist() == theirs.tolist() == again.tolist())
    """
    assert run_python(code) == "4 True"


def test_the_callers_generators_are_left_as_they_were():
    def draws():
        return random.random(), np.random.rand(), torch.rand(1).item()

    def after(work):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        work()
        return draws()

    graph = numbers().map(lambda _: draws())
    assert after(lambda: [*graph, *graph.filter(any).prefetch(0)]) == after(list)


def test_a_predicate_runs_once_and_follows_its_items_through_a_shuffle():
    seen = []
    odd = numbers().shuffle().filter(lambda n: seen.append(n) or n % 2)
    epochs = np.reshape(list(odd.repeat(3)), (3, 5))
    assert len(seen) == 10 and (np.sort(epochs) == [1, 3, 5, 7, 9]).all()
    assert len(set(map(tuple, epochs))) > 1


def test_episodes_unbatch_into_frames_and_windows_stay_inside_them():
    episodes = Dataset.from_indexable([np.arange(3), np.arange(0), np.arange(10, 12)])
    assert [w.tolist() for w in episodes.unbatch().window(2)] == [[0, 1], [1, 2], [10, 11]]
    for epoch in np.reshape(list(episodes.shuffle().unbatch().repeat(6)), (6, 5)).tolist():
        assert epoch in ([0, 1, 2, 10, 11], [10, 11, 0, 1, 2])


def test_windows_respect_sequences_after_slices_and_batched_maps():
    frames = Dataset.from_container({"n": np.arange(9)}, lengths=[5, 4])
    assert [w.n.tolist() for w in frames[::2].window(2)] == [[0, 2], [2, 4], [6, 8]]
    assert [w.n.tolist() for w in frames[6:2:-1].window(2)] == [[6, 5], [4, 3]]
    assert list(frames.batch(2).map(dict).unbatch().window(4)) == list(frames.window(4))
    assert [f.n for f in frames.window(4).unbatch()][-5:] == [4, 5, 6, 7, 8]


def test_an_endless_dataset_resumes_anywhere(workers):
    endless = numbers(5).shuffle().repeat().batch(2)
    with endless.prefetch(workers) as loader:
        loader.load_state_dict(loader.state_dict() | {"position": 2 * 10**10})
        assert np.array_equal(list(itertools.islice(loader, 9)), list(endless[10**10 :][:9]))
        for sized in (endless, loader):
            with pytest.raises(TypeError, match="without end"):
                len(sized)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda d: d.shuffle().cache(), "Put cache before shuffle"),
        (lambda d: d.window(2).cache(), "Put cache before window"),
        (lambda d: d.batch(2).cache(), "Put cache before batch"),
        (lambda d: d.map(lambda x, rng: x, True).cache(), "Put cache before map"),
        (lambda d: Dataset.mix(d, d).cache(), "Put cache before mix"),
        (lambda d: d.cache().cache(), "one cache"),
        (lambda d: d.shuffle().window(2), "put window before shuffle"),
        (lambda d: d.window(2).unbatch().window(2), "use one window"),
        (lambda d: d.shard(0, 2).window(2), "put window before shard"),
        (lambda d: d.shuffle()[:5].filter(bool), "Put filter before the shuffle"),
        (lambda d: d.map(lambda x, rng: x, True).filter(bool), "filter first"),
        (lambda d: d.repeat().shuffle(), "shuffle needs an end"),
        (lambda d: d.repeat()[-3:], "counts from the end"),
        (lambda d: d[:0].repeat(), "empty dataset"),
        (lambda d: d.filter([1, 2]), "10 booleans"),
        (lambda d: d.map(transforms.ToFloat), r"a class; pass an instance, as in ToFloat\(\)"),
        (lambda d: d.map(lambda x, rng: x), r"cannot be called as fn\(item\)"),
        (lambda d: d.map(lambda x: None)[0], "returned None.*item 0"),
        (lambda d: d.map(np.zeros).batch(2)[0], "resize or pad.*item 1"),
        (lambda d: d.map(lambda n: n or 0.5).batch(2)[0], "use one dtype"),
        (lambda d: d.batch(4).map(lambda b: b[:1]).unbatch()[0], r"unbatch\(sizes="),
        (lambda d: d.unbatch(), "must share a first axis"),
        (lambda d: d.shard(2, 2), "rank must be below world_size"),
        (lambda d: d.concat([d]), "concat takes Datasets"),
        (lambda d: Dataset.from_indexable(iter(d)), "needs len"),
        (lambda d: Dataset.from_container({"a": [1]}, lengths=[2]), "lengths adds up to 2"),
        (lambda d: Dataset.from_store(CodedStore()).window(), "size or offsets"),
    ],
)
def test_what_could_be_silently_wrong_is_refused(act, message):
    with pytest.raises((ValueError, TypeError), match=message):
        act(numbers())


def test_arrays_inside_other_objects_are_safe_from_maps_and_from_closing(workers):
    def bump(item):
        item.x += 1
        return item

    source = [SimpleNamespace(x=np.full(100_000, n, np.uint8)) for n in range(8)]
    with Dataset.from_indexable(source).map(bump).repeat(2).prefetch(workers) as loader:
        items = list(loader)
    assert [set(item.x) for item in items] == [{n + 1} for n in range(8)] * 2


def test_a_map_may_return_the_same_buffer_every_time(workers):
    buffer = np.zeros(1, int)
    reusing = numbers(6).map(lambda n: np.add(n, 0, out=buffer))
    for graph in (reusing, reusing.map(np.ravel)[:], reusing.cache(), reusing.window(1)):
        [ours], [theirs] = graph.batch(6), graph.batch(6).prefetch(workers)
        assert ours.ravel().tolist() == theirs.ravel().tolist() == list(range(6))


def test_torch_sums_do_not_depend_on_workers():
    graph = numbers().map(lambda _: torch.rand(8, 3, 128, 128).sum()).batch(10)
    threads = torch.get_num_threads()
    assert np.array_equal(list(graph.prefetch(0)), list(graph.prefetch(1)))
    assert torch.get_num_threads() == threads
