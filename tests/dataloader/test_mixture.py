import itertools
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from containers import Container
from dataloader import Dataset, Mixture, SeqDataLoader
from dataloader.graph.hashing import digest
from dataloader.graph.node import Request
from dataloader.transforms import RandomCrop, Resize
from tests.support import CodedStore, anchors, exact, noisy


def numbers(start, count):
    return Dataset.from_indexable(range(start, start + count))


def two_robots(size=8, **weights):
    one_eyed = {"source": CodedStore([4, 6], size), "exclude": "obs/depth"}
    return Mixture([CodedStore(), one_eyed | {"rename": {"action": "other"}}], **weights)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(1, 90), st.integers(1, 90)), min_size=1, max_size=4))
def test_shares_are_exact_and_each_source_goes_on_where_it_stopped(parts):
    sources = [numbers(1000 * n, size) for n, (size, _) in enumerate(parts)]
    counts = [count for _, count in parts]
    mixed = Dataset.mix(*sources, probabilities=counts, length=sum(counts))
    items = mixed.repeat(3).batch(sum(counts))
    for epoch, (n, (size, count)) in itertools.product(range(3), enumerate(parts)):
        expected = np.arange(epoch * count, (epoch + 1) * count) % size
        batch = items[epoch]
        assert sorted(batch[batch // 1000 == n] % 1000) == sorted(expected)


def pooled_mix(sizes, counts, pool=512):
    sources = [
        numbers(10**4 * n, size).shuffle(n, buffer_size=pool) for n, size in enumerate(sizes)
    ]
    return sources, Dataset.mix(*sources, probabilities=counts, length=sum(counts), seed=7)


@settings(max_examples=30)
@given(st.lists(st.integers(1, 400), min_size=2, max_size=5))
def test_a_mixture_of_pools_takes_the_first_items_of_each(counts):
    sources, mixed = pooled_mix([600] * len(counts), counts)
    expected = [source.batch(count)[0] for source, count in zip(sources, counts, strict=True)]
    assert sorted(mixed.batch(sum(counts))[0]) == sorted(np.concatenate(expected))


def test_a_mixture_of_pools_spreads_a_rare_source_over_time_and_ranks():
    _, mixed = pooled_mix([600, 9000], [128, 8064])
    is_rare = mixed.batch(8192)[0] < 10**4
    assert set(is_rare.reshape(-1, 256).sum(1)) <= {3, 4, 5}
    assert set(is_rare.reshape(-1, 8).sum(0)) == {16}


@pytest.mark.parametrize("counts", [[4096] * 30, [100, 900, 9000, 90000], [64, 63936]])
def test_a_mixture_of_large_pools_is_no_burstier_than_drawing_at_random(counts):
    sources = [numbers(10**6 * n, 10**5).shuffle(n, buffer_size=8192) for n in range(len(counts))]
    mixed = Dataset.mix(*sources, probabilities=counts, length=sum(counts))._node
    for _, own in mixed.locate(Request.of(np.arange(sum(counts)))):
        np.testing.assert_array_equal(np.sort(own.positions), np.arange(len(own)))
        share = len(own) / sum(counts)
        for size in (32, 256):
            in_batches = np.bincount(own.rows // size, minlength=sum(counts) // size)[:-1]
            assert in_batches.std() < 1.2 * (size * share * (1 - share)) ** 0.5


def test_sources_of_equal_weight_get_equal_pools_in_an_epoch_of_odd_length():
    mixture = Mixture([CodedStore([5000]), CodedStore([5000])], probabilities=[1, 1], length=9999)
    assert repr(SeqDataLoader(mixture, 4, shuffle_buffer_size=2048)).count("size=1024)") == 2


def test_no_rank_always_gets_the_odd_items_of_a_mixture_of_pools():
    _, mixed = pooled_mix([600, 600], [93, 3])
    is_rare = mixed.repeat(200).batch(200 * 96)[0] >= 10**4
    assert is_rare.reshape(-1, 8).sum(0).min() > 50


@pytest.mark.parametrize(("pool", "expected"), [(None, "247ec34e6f32"), (512, "89e8985d83b0")])
def test_the_order_of_a_mixture_is_the_one_that_saved_states_refer_to(pool, expected):
    _, mixed = pooled_mix([900, 701, 33], [907, 545, 182], pool)
    assert digest(mixed.repeat(2).batch(4000)[0]) == expected


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        (6144, "1c167b9b07fa"),
        (12288, "f7d7ff82bc8f"),
        (24576, "e89140f8b8f2"),
        (65536, "50a961e528ee"),
    ],
)
def test_the_order_of_a_mixture_of_large_pools_is_pinned_too(pool, expected):
    _, mixed = pooled_mix([70000, 70001], [907, 545], pool)
    assert digest(mixed.repeat(2).batch(4000)[0]) == expected


def test_a_weight_is_a_probability_or_a_factor():
    def shares(**weights):
        return Counter(item // 1000 for item in numbers(0, 90).mix(numbers(1000, 10), **weights))

    assert shares() == {0: 90, 1: 10}
    assert shares(probabilities=[1, 1]) == {0: 50, 1: 50}
    assert shares(factors=[0.5, 3]) == {0: 45, 1: 30}
    assert shares(probabilities=[0, 1]) == {1: 10}


def test_every_rank_gets_every_source():
    mixed = numbers(0, 500).mix(numbers(1000, 500))
    for rank in range(2):
        assert 200 < sum(item >= 1000 for item in mixed.shard(rank, 2)) < 300


@pytest.mark.parametrize("transform", [None, lambda window, rng: window])
def test_a_missing_key_is_zeros_with_a_presence_mask(transform):
    with SeqDataLoader(two_robots(), 100, 2, num_workers=0, transform=transform) as loader:
        [batch] = loader
    info = batch.window_info
    first = info.source == 0
    assert Counter(info.source.tolist()) == {0: 26, 1: 8}
    assert set(info.present.flatten()) == {"obs/depth", "action", "other"}
    assert (info.present["obs/depth"] == first[:, None]).all()
    assert (info.present.other == ~first[:, None]).all()
    assert not batch.obs.depth[~first].any() and not batch.other[first].any()
    assert (
        batch.obs.depth[first, 0, 0, 0] == 1000 * info.sequence[first] + info.frame[first]
    ).all()
    assert (batch.other[~first, 0, 1] == info.frame[~first] + 0.5).all()


def test_a_pattern_need_match_in_only_one_source():
    options = {"keys": ["action", "other"], "offsets": {"other": [0, 1, 2]}, "pad": "edge"}
    with SeqDataLoader(two_robots(), 100, num_workers=0, **options) as loader:
        [batch] = loader
    assert batch.other.shape == (40, 3, 2) and batch.action.shape == (40, 1, 2)
    assert batch["window_info/is_pad/other"][batch.window_info.source == 0].all()


def test_a_resize_makes_cameras_of_other_sizes_alike():
    with pytest.raises(ValueError, match=r"'obs/rgb' is uint8\[1, 8, 8, 3\] in one source"):
        SeqDataLoader(two_robots(size=16), 4)
    transform = [Resize(12), RandomCrop(10)]
    with SeqDataLoader(two_robots(size=16), 100, transform=transform, num_workers=0) as loader:
        [batch] = loader
    assert batch.obs.rgb.shape == (40, 1, 10, 10, 3)
    assert (batch.obs.rgb[:, 0, 0, 0, 1] == batch.window_info.frame).all()


def test_a_mixture_is_the_same_for_any_workers_cache_resume_and_ranks():
    def make(batch_size=4, **options):
        source = two_robots(probabilities=[0.3, 0.7], length=48)
        return SeqDataLoader(source, batch_size, 2, transform=noisy, seed=5, **options)

    with make(num_workers=0, cache_size=0) as loader:
        first, batches = list(loader), iter(loader)
        second = [next(batches) for _ in range(5)]
        state = json.loads(json.dumps(loader.state_dict()))
        second += batches
    assert anchors(first) != anchors(second)
    with make(num_workers=2) as loader:
        assert exact(loader) == exact(first)
        loader.load_state_dict(state)
        assert exact(loader) == exact(second[5:])
    for rank in range(2):
        with make(2, num_workers=0, rank=rank, world_size=2) as loader:
            loader.load_state_dict(state)
            assert Container.concat(list(loader)) == Container.concat(second[5:])[rank::2]
    with (
        SeqDataLoader(two_robots(probabilities=[0.7, 0.3], length=48), 4, 2, seed=5) as other,
        pytest.raises(ValueError, match="belongs to another loader"),
    ):
        other.load_state_dict(state)


def test_the_order_is_the_one_that_saved_states_refer_to():
    mixed = numbers(0, 4).mix(numbers(10, 3), probabilities=[1, 1], length=6, seed=1).repeat(2)
    assert list(mixed) == [0, 10, 12, 1, 11, 2, 11, 12, 0, 1, 3, 10]
    with SeqDataLoader(two_robots(), 6, one_per_sequence=True, num_workers=0) as loader:
        assert anchors(loader) == [(0, 3), (1, 0), (4, 8), (1, 1), (2, 2), (0, 1), (3, 0)]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"probabilities": [1, 1], "factors": [1, 1]}, "not both"),
        ({"probabilities": [1]}, "must be 2 numbers"),
        ({"factors": [1, -1]}, "must be 2 numbers of 0 or more"),
        ({"probabilities": [0, 0]}, "must be 2 numbers"),
        ({"probabilities": [1, 1e-9]}, "source 1 would get none"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        SeqDataLoader(two_robots(**weights), 2)


def test_options_of_one_source_are_refused_for_all():
    with pytest.raises(ValueError, match="give them in its mapping"):
        SeqDataLoader(two_robots(), 2, sequences=[0])
    with pytest.raises(ValueError, match="has 'source' and any of"):
        Mixture([{"source": CodedStore(), "weight": 1}])


@pytest.mark.parametrize(
    ("own", "common"),
    [
        ({"exclude": ["obs", "task"]}, {"exclude": "action"}),
        ({"keys": ["id", "action"]}, {"keys": ["id", "obs"]}),
    ],
)
def test_a_key_must_pass_its_sources_patterns_and_the_loaders(own, common):
    mixture = Mixture([{"source": CodedStore()} | own])
    with SeqDataLoader(mixture, 2, num_workers=0, **common) as loader:
        assert set(next(iter(loader))) == {"id", "window_info"}


def test_an_error_names_its_source():
    with pytest.raises(ValueError, match=r"frame rate.*source 1 of the mixture"):
        SeqDataLoader(two_robots(), 2, seconds={"other": [0]})
