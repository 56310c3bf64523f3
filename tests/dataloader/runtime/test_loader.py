"""Epochs, iterators and saved state."""

import copy
import itertools
import json
import pickle
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from containers import Container
from dataloader import Dataset, SeqDataLoader
from tests.support import (
    CodedStore,
    anchors,
    eventually,
    exact,
    is_running,
    noisy,
    run_script,
    worker_pids,
)


def make(source, workers=0, **options):
    options = {"batch_size": 4, "window_size": 2, "transform": noisy, "cache_size": 5000} | options
    return SeqDataLoader(source, num_workers=workers, **options)


@pytest.fixture(scope="module")
def epochs(data):
    loader = make(data)
    return [exact(loader) for _ in range(4)]


def take(batches, count):
    return exact(itertools.islice(batches, count))


def test_workers_persist_and_the_next_epoch_is_already_under_way(data, epochs):
    with make(data, 2) as loader:
        assert exact(loader) == epochs[0] != epochs[1]
        pids, [stream] = worker_pids(loader), loader._streams
        assert [*(o.step for o in stream.outcomes), *stream.jobs[0].steps][0].start == (1, 0)
        assert exact(loader) == epochs[1]
        assert (worker_pids(loader), list(loader._streams)) == (pids, [stream])
    assert not any(map(is_running, pids))
    with pytest.raises(RuntimeError, match="closed"):
        iter(loader)


def test_after_a_break_comes_the_next_epoch(data, epochs, workers):
    with make(data, workers) as loader:
        iter(loader)  # unused, as frameworks often leave one
        assert take(loader, 2) == epochs[0][:2]
        assert exact(loader) == epochs[1]
        assert take(loader, len(loader)) == epochs[2]
        assert exact(loader) == epochs[3]


def test_nested_iterators_are_independent_and_the_state_follows_the_newest(data, epochs, workers):
    with make(data, workers) as loader:
        outer, inner = iter(loader), iter(loader)
        assert take(outer, 2) + take(inner, 1) + take(outer, 1) == [
            *epochs[0][:2],
            epochs[1][0],
            epochs[0][2],
        ]
        assert exact(outer) == epochs[0][3:] and exact(outer) == []
        assert loader.state_dict().items() >= {"epoch": 1, "position": 4}.items()
        assert exact(inner) == epochs[1][1:]


def test_iterators_that_take_turns_keep_each_others_work():
    with SeqDataLoader(CodedStore([200]), 4, cache_size=0, num_workers=2) as loader:
        assert len(list(zip(loader, loader, strict=True))) == 50
        assert 800 <= loader.stats()["frames_decoded"] < 1000  # two pictures a frame, two epochs


def test_two_loaders_at_once_and_use_from_threads(data, epochs):
    with make(data, 2) as one, make(data, 1) as other:
        pairs = list(zip(one, other, strict=True))
        assert [exact(side) for side in zip(*pairs, strict=True)] == [epochs[0]] * 2
    with make(data, 2) as loader:
        for epoch in epochs[:2]:  # the thread that started the workers ends; they must not
            with ThreadPoolExecutor(1) as thread:
                assert thread.submit(exact, loader).result() == epoch
        assert loader.stats()["worker_restarts"] == 0


def test_closing_from_another_thread_ends_a_wait(tmp_path):
    def hang(window, rng):
        (tmp_path / "hanging").touch()
        threading.Event().wait()

    loader = make(CodedStore(), 1, transform=hang)
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(list, loader)
        assert eventually((tmp_path / "hanging").exists)
        loader.close()
        with pytest.raises(RuntimeError, match="closed"):
            waiting.result()


def test_a_state_resumes_exactly_from_every_position(data, epochs, tmp_path):
    moved = shutil.copytree(data, tmp_path / "moved")
    first, flat = make(data), epochs[0] + epochs[1]
    with make(moved, 3, cache_size=0) as second:
        for done, _ in enumerate(first, start=1):
            text = json.dumps(first.state_dict())
            second.load_state_dict(json.loads(text))
            assert len(text) < 1000 and second.state_dict() == first.state_dict()
            assert exact(second) == (epochs[0][done:] or epochs[1])
            second.load_state_dict(json.loads(text))
            assert take(itertools.chain(second, second), 7) == flat[done : done + 7]
            assert len(second) == 7
    assert first.state_dict().items() >= {"epoch": 1, "position": 0}.items()


@pytest.mark.parametrize("used", [0, 2])
def test_a_state_loaded_after_iter_takes_effect(data, epochs, used, workers):
    source = make(data)
    take(source, 4)
    with make(data, workers) as loader:
        batches = iter(loader)
        take(batches, used)
        loader.load_state_dict(source.state_dict())
        assert exact(batches) == epochs[0][4:]
        assert exact(loader) == epochs[1]


def test_set_epoch_keeps_only_a_position_loaded_in_that_epoch(data, epochs):
    loader = make(data)
    loader.set_epoch(2)
    assert take(loader, 3) == epochs[2][:3]
    state = loader.state_dict()
    for epoch, expected in [(2, epochs[2][3:]), (1, epochs[1])]:
        loader.load_state_dict(state)
        loader.set_epoch(epoch)
        assert exact(loader) == expected
    take(loader, 1)
    loader.set_epoch(2)
    assert exact(loader) == epochs[2]


@pytest.mark.parametrize("pool", [None, 16])
def test_a_resume_may_change_the_world_size(pool):
    def global_batches(world, state=None):
        options = {"batch_size": 8 // world, "world_size": world, "shuffle_buffer_size": pool}
        loaders = [make(CodedStore([3, 520]), rank=rank, **options) for rank in range(world)]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        for parts in zip(*loaders, strict=True):
            batch = Container.concat(parts)
            batch = batch[~batch.window_info.is_repeat]
            yield batch[batch.id[:, 0].argsort()], loaders[-1].state_dict()

    whole, states = zip(*global_batches(2), strict=True)
    assert len(set(anchors(whole))) == len(anchors(whole)) == 521
    for world in (1, 4, 8):
        assert [batch for batch, _ in global_batches(world, states[4])] == list(whole[5:])


def test_a_state_of_version_1_still_means_the_same():
    state = {
        "version": 1,
        "epoch": 3,
        "position": 8,
        "fingerprint": {
            "data": "5 sequences, 30 frames, lengths d84d9b5be138",
            "selection": "30 frames in 5 runs, aaa8178a92bf",
            "window": "window(2)",
            "shuffle": "shuffle(seed=0)",
            "seed": "0",
        },
    }
    loader = make(CodedStore())
    loader.load_state_dict(state)
    assert anchors([next(iter(loader))]) == [(3, 1), (1, 0), (4, 3), (0, 3)]


def test_a_resume_deep_in_a_huge_store_reads_only_its_own_batch():
    reads = []
    store = CodedStore([10**9] * 1000, before=lambda *frame: reads.append(frame))
    loader = make(store, cache_size=0, keys="obs/rgb")
    loader.load_state_dict(loader.state_dict() | {"epoch": 10**6, "position": 9 * 10**11})
    assert anchors([next(iter(loader))]) == reads[::2]


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"source": CodedStore([5, 1, 9, 3, 13])}, "data was 5 sequences, 30 frames.*31 frames"),
        ({"source": CodedStore([1, 5, 9, 3, 12])}, "data was"),
        ({"window_size": 3}, r"window was window\(2\), but is window\(3\)"),
        ({"window_size": 1, "offsets": {"id": range(500)}}, "window was.*offsets"),
        ({"pad": "edge"}, "pad=edge"),
        ({"sequences": [1, 0, 2, 3, 4]}, "selection was"),
        ({"skip": [(0, 0)]}, "selection was 30 frames.*29 frames"),
        ({"seed": 1}, "seed was 0, but is 1"),
        ({"shuffle": False}, "shuffle was.*but is off"),
        ({"source": CodedStore([2000]), "shuffle_buffer_size": 600}, "buffer_size=1024"),
    ],
)
def test_another_loaders_state_is_refused_with_the_difference(change, difference):
    loader = make(**({"source": CodedStore()} | change))
    assert len(json.dumps(loader.state_dict())) < 1000
    with pytest.raises(ValueError, match=difference):
        loader.load_state_dict(make(CodedStore()).state_dict())


def test_a_datasets_state_knows_its_graph_but_not_its_rank():
    def loader(seed=0, rank=0):
        graph = Dataset.from_indexable(range(40)).shuffle(seed)
        for _ in range(30):
            graph = graph[:]
        return graph.shard(rank, 2).batch(4).prefetch(0)

    first, other = loader(), loader(rank=1)
    next(iter(first))
    assert len(json.dumps(first.state_dict())) < 1000
    other.load_state_dict(first.state_dict())
    assert np.array_equal(list(other), list(loader(rank=1))[1:])
    with pytest.raises(ValueError, match=r"was shuffle\(seed=0\), but is shuffle\(seed=1\)"):
        loader(seed=1).load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: None, "result of state_dict"),
        (lambda state: {"epoch": 1}, "result of state_dict"),
        (lambda state: state | {"version": 2}, "version 2.*upgrade"),
        (lambda state: state | {"epoch": -1}, "epoch must be at least 0"),
        (lambda state: state | {"position": 27}, "beyond the epoch"),
    ],
)
def test_a_damaged_state_is_refused(spoil, message):
    loader = make(CodedStore())
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict(spoil(loader.state_dict()))


def test_the_state_follows_a_new_iterator_and_survives_set_epoch_of_the_running_one(data, epochs):
    loader = make(data)
    take(loader, 2)
    batches = iter(loader)
    assert loader.state_dict().items() >= {"epoch": 1, "position": 0}.items()
    take(batches, 1)
    loader.set_epoch(1)
    take(batches, 2)
    assert loader.state_dict().items() >= {"epoch": 1, "position": 12}.items()


def test_iterators_made_after_set_epoch_keep_their_epochs(data, epochs):
    loader, made = make(data), []
    for epoch in (3, 1):
        loader.set_epoch(epoch)
        made.append(iter(loader))
    assert [exact(batches) for batches in made] == [epochs[3], epochs[1]]


def test_a_loader_pickles_so_a_transforms_owner_may_hold_it(data, epochs):
    class Trainer:
        def __init__(self):
            self.loader = make(data, 1, transform=self.augment)

        def augment(self, window, rng):
            return noisy(window, rng)

    with Trainer().loader as loader:
        assert exact(loader) == epochs[0]
    with make(data, 1) as loader:
        take(loader, 2)
        assert exact(pickle.loads(pickle.dumps(loader))) == epochs[0][2:]


def test_a_copy_takes_an_epoch_that_was_set_and_counts_for_itself(data, epochs):
    loader = make(data)
    take(running := iter(loader), 2)
    loader.set_epoch(0)
    assert exact(twin := copy.copy(loader)) == epochs[0]
    assert (loader.stats()["batches"], twin.stats()["batches"]) == (2, len(epochs[0]))
    assert exact(running) == epochs[0][2:]


def test_a_script_that_multiprocessing_spawned_can_use_its_own_functions(tmp_path):
    (tmp_path / "script.py").write_text(
        "import multiprocessing\n"
        "from dataloader import Dataset\n"
        "def double(n): return 2 * n\n"
        "def main(): print(list(Dataset.from_indexable(range(3)).map(double).prefetch(1)))\n"
        "if __name__ == '__main__':\n"
        "    multiprocessing.get_context('spawn').Process(target=main).start()\n"
    )
    assert run_script(tmp_path / "script.py") == "[0, 2, 4]\n"


def test_a_framework_moves_the_epoch_forward_but_never_back(data, epochs):
    loader = make(data)
    for epoch, expected in [(2, 2), (1, 3)]:
        loader.sampler.set_epoch(epoch)
        assert exact(loader) == epochs[expected]


def test_set_epoch_always_decides_the_next_iterator(data, epochs):
    loader, made = make(data), []
    for _ in range(2):
        loader.set_epoch(2)
        made.append(iter(loader))
    assert [take(batches, 1) for batches in made] == [epochs[2][:1]] * 2
    loader.set_epoch(2)
    assert exact(made[1]) == epochs[2][1:] and exact(loader) == epochs[2]
    loader.load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match="repeats an epoch that the loaded state has finished"):
        loader.set_epoch(2)


def test_an_unused_iterator_does_not_take_the_state_from_a_running_one(data):
    loader = make(data)
    batches = iter(loader)
    next(batches), iter(loader), next(batches)
    assert loader.state_dict().items() >= {"epoch": 0, "position": 8}.items()


def test_stop_iteration_in_a_device_transform_does_not_end_the_epoch():
    loader = SeqDataLoader(
        CodedStore(), 4, num_workers=0, device_transform=lambda batch, rng: next(iter(()))
    )
    with pytest.raises(RuntimeError, match="StopIteration in a function"):
        list(loader)


@pytest.mark.parametrize("name", ["batch_size", "rank", "world_size"])
def test_what_cannot_change_cannot_be_assigned(name):
    with pytest.raises(AttributeError):
        setattr(SeqDataLoader(CodedStore(), 4), name, 2)


def test_workers_have_the_command_line_and_torchs_default_dtype(monkeypatch, request):
    import torch

    def look(window, rng):
        return {"words": np.array(sys.argv), "ones": torch.ones(1)}

    monkeypatch.setattr(sys, "argv", ["train.py", "--scale", "3"])
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    with SeqDataLoader(CodedStore(), 1, num_workers=1, transform=look) as loader:
        batch = next(iter(loader))
    assert batch.words[0].tolist() == sys.argv and batch.ones.dtype == np.float64


def test_the_callers_autocast_does_not_reach_a_transform():
    import torch

    def product(window, rng):
        return {"x": torch.ones(1, 2) @ torch.ones(2, 2)}

    with torch.autocast("cpu"):
        [batch] = SeqDataLoader(CodedStore(), 30, num_workers=0, transform=product)
    assert batch.x.dtype == np.float32


def test_a_lazy_leaf_is_read_once_and_where_it_was_made(workers):
    class Noisy:
        def __init__(self):
            self.handle = threading.Lock()  # which cannot be pickled

        def __array__(self, dtype=None, copy=None):
            return np.random.rand(1)

    numbers = Dataset.from_indexable(range(4))
    expected = [x.tolist() for x in numbers.map(lambda _: np.random.rand(1)).batch(2)]
    lazy = numbers.map(lambda _: Noisy()).batch(2)
    assert [x.tolist() for x in lazy] == expected
    with lazy.prefetch(workers) as loader:
        assert [x.tolist() for x in loader] == expected
