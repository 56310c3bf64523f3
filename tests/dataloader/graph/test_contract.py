"""What holds for every node."""

import itertools
import json
import pickle

import cloudpickle
import numpy as np
import pytest

from dataloader import Dataset
from dataloader.graph.node import Node
from dataloader.graph.trees import arrays_of
from dataloader.transforms import Normalizer
from tests.support import CodedStore, noisy


def frames():
    return Dataset.from_store(CodedStore())


GRAPHS = {
    "from_store": frames,
    "from_container": lambda: Dataset.from_container(CodedStore().read(range(9))),
    "from_indexable": lambda: Dataset.from_indexable(
        [(n, np.full(2, n), str(n)) for n in range(9)]
    ),
    "slice": lambda: frames()[25:2:-3],
    "take": lambda: frames()[[4, 4, 0, 29, 7]],
    "map": lambda: frames().map(lambda item: item.merge({"id": item.id * 2})),
    "random map": lambda: frames().map(noisy, random=True),
    "our own map": lambda: frames().window(2).map(Normalizer({"id": {"mean": 3, "std": 2}})),
    "filter": lambda: frames().shuffle().filter(lambda item: item.id % 3),
    "cache": lambda: frames().cache(4000),
    "cache after a map": lambda: frames().map(lambda item: (item.obs, item.task)).cache(6000),
    "window": lambda: frames().cache().window(4),
    "window after a map": lambda: frames().map(dict).cache().window(2, pad="zero"),
    "window with offsets": lambda: frames().cache().window(offsets={"obs": [-2, 0]}, pad="zero"),
    "shuffle": lambda: frames().shuffle(3),
    "pooled shuffle": lambda: frames().window(2).repeat(20).shuffle(buffer_size=8)[:25],
    "shard": lambda: frames().shuffle().shard(1, 4),
    "repeat": lambda: frames()[:4].shuffle().repeat(3),
    "batch": lambda: frames().batch(4, drop_last=True).shuffle(),
    "unbatch": lambda: frames().shuffle().batch(4).unbatch(),
    "one per sequence": lambda: frames().cache().window(2, stride=2).one_per_sequence(),
    "mix": lambda: (
        frames()
        .cache()
        .window(2)
        .mix(Dataset.from_store(CodedStore(), keys="id").window(2), length=40)
    ),
    "mix after a map": lambda: frames().map(noisy, True).mix(frames().shuffle(), factors=[0.2, 1]),
    "concat": lambda: (
        frames().cache()[:9].concat(frames().map(noisy, True).map(lambda f: f.prune("draws")))
    ),
}


def exact(items):
    return [
        {path: (a.dtype.kind, a.shape, a.tolist()) for path, a in arrays_of(item).items()}
        for item in items
    ]


def test_every_kind_of_node_is_covered():
    def kinds(base):
        return {kind for sub in base.__subclasses__() for kind in {sub} | kinds(sub)}

    covered = {type(node) for make in GRAPHS.values() for node in make()._node.walk()}
    assert {kind.__name__ for kind in kinds(Node) - covered} == {
        "_Counted",
        "Redirect",
        "Transform",
    }


@pytest.mark.parametrize("name", GRAPHS)
def test_indexing_iterating_and_pickling_agree(name):
    dataset = GRAPHS[name]()
    drawing, items = repr(dataset), exact(dataset)
    assert len(items) == len(dataset) > 0
    assert exact(dataset[i - len(items)] for i in reversed(range(len(items)))) == items[::-1]
    assert exact(dataset[1::2]) == items[1::2]
    assert exact(pickle.loads(cloudpickle.dumps(dataset))) == items
    assert exact(dataset[:0]) == [] == list(dataset[:0].batch(2).prefetch(0))
    with pytest.raises(IndexError):
        dataset[len(items)]
    assert repr(dataset) == drawing and f"{len(items)} items" in drawing.splitlines()[0]


@pytest.mark.parametrize("batched", [False, True], ids=["items", "batches"])
@pytest.mark.parametrize("name", GRAPHS)
def test_prefetching_and_resuming_change_nothing(name, batched, workers):
    dataset = GRAPHS[name]().batch(4) if batched else GRAPHS[name]()
    expected, length = exact(dataset.repeat(2)), len(dataset)
    with dataset.prefetch(workers) as loader:
        assert len(loader) == length
        head = exact(itertools.islice(loader, 1))
        state = json.loads(json.dumps(loader.state_dict()))
        assert exact(loader) == expected[length:]
        loader.load_state_dict(state)
        assert head + exact(loader) + exact(loader) == expected
