from collections import Counter

import numpy as np
import pytest

from dataloader import Dataset
from dataloader.graph.hashing import digest, mix, permute
from dataloader.graph.node import Request


def order(size, seed=0, epoch=0, pool=None, positions=None):
    node = Dataset.from_indexable(range(size)).shuffle(seed, buffer_size=pool)._node
    return node.redirect(
        Request.of(np.arange(size) if positions is None else positions, epoch)
    ).positions


@pytest.mark.parametrize("pool", [None, 1, 2048])
@pytest.mark.parametrize("size", [0, 1, 2, 3, 63, 64, 65, 255, 256, 257, 4097, 65535, 65536, 65537])
def test_no_item_is_lost(size, pool):
    for epoch in (0, 1):
        np.testing.assert_array_equal(np.sort(order(size, 5, epoch, pool)), np.arange(size))


@pytest.mark.parametrize("pool", [None, 512])
def test_seeds_and_epochs_give_unrelated_orders(pool):
    orders = [order(5000, seed, epoch, pool) for seed in (0, 1, -1, 2**63) for epoch in (0, 1)]
    for number, one in enumerate(orders):
        assert all((one == other).mean() < 0.02 for other in orders[:number])


def test_the_orders_are_those_that_saved_states_refer_to():
    assert order(10).tolist() == [2, 4, 6, 9, 3, 7, 1, 5, 0, 8]
    assert order(10**9, 7, 3, positions=[0, 1, 10**9 - 1]).tolist() == [
        844007500,
        11749640,
        510922636,
    ]
    assert order(5000, 7, 3, 1024, positions=[0, 1, 16, 4999]).tolist() == [2829, 668, 2833, 3692]
    assert digest(order(5000, 7, 3, 1024)) == "571f21848572"  # the cuts between lanes too
    draws = Dataset.from_indexable(range(2)).map(
        lambda _, rng: rng.bit_generator.seed_seq.entropy, True
    )
    assert list(draws) == [2391539541053276776, 15703761562794949698]


@pytest.mark.parametrize("size", [3, 4, 5])
def test_all_orders_of_a_few_items_are_equally_likely(size):
    epochs = 12000
    found = order(
        size, epoch=np.arange(epochs).repeat(size), positions=np.tile(range(size), epochs)
    )
    counts = np.array(list(Counter(map(tuple, found.reshape(-1, size).tolist())).values()))
    freedom = np.prod(range(1, size + 1)) - 1
    assert len(counts) == freedom + 1
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < freedom + 5 * (
        2 * freedom
    ) ** 0.5


def test_neighbours_are_scattered_uniformly():
    steps = np.diff(order(100_000)) % 100_000
    counts = np.bincount(steps // 1000)
    assert ((counts - 1000) ** 2 / 1000).sum() < 99 + 5 * 14
    assert len(np.unique(steps)) == pytest.approx(100_000 * (1 - 1 / np.e), rel=0.01)


def test_the_pool_reads_many_runs_at_once_and_finishes_each_soon():
    items = order(20_000, pool=2048)
    assert len(np.unique(items[:32] // 256)) > 20
    distances = np.abs(np.diff(items.argsort()))
    assert (distances < 2048).mean() > 0.97


def test_a_pool_that_holds_all_the_data_is_the_uniform_shuffle():
    np.testing.assert_array_equal(order(1000, pool=65536), order(1000))


@pytest.mark.parametrize("size", [1, 5, 255, 256, 257, 4097, 10**6 + 1])
def test_a_position_goes_to_one_place_however_many_are_asked_for(size):
    """Long stretches of one key are turned by tables, and changing keys by hashing."""
    rng = np.random.default_rng(size)
    positions, keys = rng.integers(size, size=5000), mix(np.sort(rng.integers(3, size=5000)))
    together = permute(positions, size, keys)
    among_many_keys = permute(positions.repeat(2), size, np.ravel([keys, ~keys], "F"))[::2]
    np.testing.assert_array_equal(together, among_many_keys)
