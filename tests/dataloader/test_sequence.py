import random

import numpy as np
import pytest
import torch

from dataloader import SeqDataLoader
from tests.support import LENGTHS, CodedStore, anchors, coded, exact, noisy, run_python, snapshot

OFFSETS = {"obs/rgb": [-1, 0], "action": range(4)}


def epochs(source, count=1, **options):
    with SeqDataLoader(source, **({"batch_size": 4, "num_workers": 0} | options)) as loader:
        return [batch for _ in range(count) for batch in loader]


def test_every_leaf_is_the_frame_that_window_info_names(data, workers):
    before, batches = snapshot(data), epochs(data, window_size=4, num_workers=workers)
    assert sorted(anchors(batches)) == [
        (s, f) for s, n in enumerate(LENGTHS) for f in range(max(n - 3, 1))
    ]
    assert [batch.batch_size for batch in batches] == [4, 4, 4, 4, 3]
    for batch in batches:
        assert list(batch.window_info) == ["sequence", "frame", "is_pad", "is_repeat"]
        for row, (sequence, frame) in enumerate(anchors([batch])):
            last = LENGTHS[sequence] - 1
            assert batch.window_info.is_pad[row].tolist() == [frame + t > last for t in range(4)]
            for t in range(4):
                assert batch.prune("window_info")[row, t] == coded(sequence, min(frame + t, last))
    assert snapshot(data) == before


@pytest.mark.parametrize(
    ("turn", "options"),
    [
        (0, {"window_size": 3}),
        (1, {"window_size": 3, "transform": noisy}),
        (2, {"offsets": OFFSETS, "pad": "zero", "transform": noisy}),
    ],
    ids=["plain", "with a transform", "offsets with a transform"],
)
def test_batches_are_bit_identical_for_any_workers_and_cache(data, turn, options):
    """Over the three turns, every cache size meets every number of workers."""
    expected = exact(epochs(data, 3, cache_size=0, **options))
    for number, cache_size in enumerate((0, 1, 500, 3000, "9kB", None)):
        for workers in (0, 1 + (number + turn) % 3):
            found = epochs(data, 3, num_workers=workers, cache_size=cache_size, **options)
            assert exact(found) == expected, (workers, cache_size)


def test_draws_differ_by_window_epoch_and_seed_and_match_in_workers(data):
    def draw(window, rng):
        return {"draws": [rng.random(), random.random(), np.random.rand(), torch.rand(1).item()]}

    def draws(**options):
        return np.concatenate(
            [b.draws for b in epochs(data, 2, transform=draw, shuffle=False, **options)]
        )

    assert len(np.unique([draws(), draws(seed=1)])) == 2 * 2 * 30 * 4
    np.testing.assert_array_equal(draws(num_workers=2), draws())
    np.testing.assert_array_equal(draws(rank=1, world_size=2), draws()[1::2])


@pytest.mark.parametrize(
    ("pad", "first", "last", "count"),
    [("edge", [0, 0, 1, 2], [3, 4, 4, 4], 5), (None, [0, 1, 2, 3], [1, 2, 3, 4], 2)],
)
def test_offsets(pad, first, last, count):
    [batch] = epochs(
        CodedStore([5]), batch_size=9, offsets={"i*": [-1, 0, 1, 2]}, pad=pad, shuffle=False
    )
    assert (batch.id[[0, -1]] - 1).tolist() == [first, last] and batch.batch_size == count
    assert batch.obs.rgb.shape[1] == 1 and batch["window_info/is_pad/obs/rgb"].shape == (count, 1)


def test_zero_padding_leaves_nothing_of_earlier_batches(data):
    for batch in epochs(data, 4, window_size=3, pad="zero"):
        padding = batch.prune("window_info")[batch.window_info.is_pad]
        assert not padding.obs.rgb.any() and not padding.id.any() and set(padding.task) <= {""}


def test_a_subset_equals_those_windows_of_the_whole(data):
    options = {"batch_size": 99, "window_size": 3, "pad": "edge", "shuffle": False}
    [whole], [part] = epochs(data, **options), epochs(data, sequences=[2], **options)
    assert part == whole[whole.window_info.sequence == 2]


def test_windows_span_a_skipped_frame_only_on_request(data):
    options = {"window_size": 3, "sequences": [0], "skip": [(0, 1)], "shuffle": False}
    assert epochs(data, **options)[0].id.tolist() == [[1, 1, 1], [3, 4, 5]]
    assert epochs(data, short="drop", **options)[0].id.tolist() == [[3, 4, 5]]
    assert epochs(data, close_gaps=True, **options)[0].id.tolist() == [[1, 3, 4], [3, 4, 5]]


@pytest.mark.parametrize(
    ("options", "decoded"),
    [
        ({"keys": "action"}, 0),
        ({"exclude": ["obs/depth"]}, 30),
        ({"keys": ["obs/rgb", "action"], "offsets": {"action": range(50)}, "pad": "edge"}, 30),
    ],
)
def test_only_what_is_asked_for_is_decoded(data, options, decoded, workers):
    with SeqDataLoader(data, 4, cache_size=0, num_workers=workers, **options) as loader:
        assert len(list(loader)) == loader.stats()["batches"] == 8
        assert (loader.stats()["frames_decoded"], loader.stats()["cache_hits"]) == (decoded, 0)


def test_a_transform_sees_window_info_only_if_it_asks(data):
    [plain] = epochs(data, batch_size=30, transform=lambda window, rng: {"keys": len(window)})
    assert set(plain["keys"]) == {4} and plain.window_info.batch_size == 30

    def asks(window, rng, window_info):
        window_info.is_pad[...] = True
        return {"frame": window_info.frame}

    [batch] = epochs(data, batch_size=30, transform=asks)
    assert (batch.frame == batch.window_info.frame).all() and not batch.window_info.is_pad.any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {"x": np.zeros(3)}, r"'x' is float64\[3\], but float64\[2\].*resize or pad"),
        (lambda w: {"x": np.zeros(2, int)}, "'x' is int64.*use one dtype"),
        (lambda w: {"x": np.zeros(2), "y": 1}, "has the key 'y'"),
        (lambda w: {"x": [[1], [1, 2]]}, "'x' is ragged"),
        (lambda w: None, "must return a Container"),
    ],
)
def test_a_later_difference_names_key_and_window(data, change, message, workers):
    def transform(window, rng):
        return change(window) if window.id[0] == 2004 else {"x": np.zeros(2)}

    with pytest.raises((ValueError, TypeError), match=f"{message}.*sequence 2, frame 3"):
        epochs(data, transform=transform, shuffle=False, num_workers=workers)


def test_a_device_gives_tensors_and_leaves_text(data):
    batches = epochs(data, device="cpu", window_size=2)
    assert batches[0].obs.depth.dtype == torch.uint16 and batches[0].task.dtype.kind == "U"
    assert all(map(torch.is_tensor, batches[0].prune("task").flatten().values()))
    assert exact(batches) == exact(epochs(data, window_size=2))


def test_a_device_transform_is_reproducible_and_keeps_window_info(data):
    def shift(batch, rng):
        return {"x": batch.obs.rgb / 255, "draws": torch.tensor([rng.random(), torch.rand(1)])}

    state = torch.get_rng_state()
    batches = epochs(data, 2, device="cpu", device_transform=shift)
    assert torch.equal(state, torch.get_rng_state())
    assert len({draw for batch in batches for draw in batch.draws.tolist()}) == 2 * len(batches)
    assert anchors(batches) == anchors(epochs(data, 2))
    assert exact(batches) == exact(
        epochs(data, 2, device="cpu", device_transform=shift, num_workers=2)
    )


def test_ranks_come_from_the_environment(data, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(ValueError, match="pass rank="):
        epochs(data)
    monkeypatch.setenv("RANK", "3")
    batches = epochs(data)
    assert exact(batches) == exact(epochs(data, rank=3, world_size=4))
    assert batches[-1].window_info.is_repeat.tolist() == [False, False, False, True]
    assert len(anchors(epochs(data, world_size=1))) == 30


def test_dropping_the_only_batch_warns(data):
    with pytest.warns(UserWarning, match="drop_last leaves no batch"):
        assert epochs(data, batch_size=31, drop_last=True) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"batch_size": 2.0}, "batch_size must be an integer"),
        ({"window_size": -1}, "window_size must be at least 1"),
        ({"window_size": 2, "offsets": {"id": [0]}}, "window_size or offsets"),
        ({"offsets": 3}, "offsets must be"),
        ({"offsets": {"id": [0.5]}}, r"offsets\['id'\] must be a list of integers"),
        ({"offsets": {"id": []}}, "is empty"),
        ({"offsets": {"obs": [0], "*rgb": [1]}}, "overlap, as both match 'obs/rgb'"),
        ({"offsets": {"acton": [0]}}, "offsets: no key matches 'acton'. Did you mean 'action'"),
        ({"keys": ["obs/rbg"]}, "keys: no key matches 'obs/rbg'. Did you mean 'obs/rgb'"),
        ({"exclude": "tsk"}, "exclude: no key matches"),
        ({"keys": "id", "exclude": "id"}, "keys and exclude leave nothing"),
        ({"pad": "wrap"}, "pad must be one of"),
        ({"short": None}, "short must be one of"),
        ({"window_size": 99, "short": "drop"}, "no windows"),
        ({"sequences": []}, "no windows"),
        ({"sequences": [5]}, "sequences has 5"),
        ({"shuffle": "no"}, "shuffle must be True or False"),
        ({"seed": None}, "seed must be an integer"),
        ({"shuffle_buffer_size": 0}, "shuffle_buffer_size must be at least 1"),
        ({"shuffle_buffer_size": 9, "shuffle": False}, "needs shuffle=True"),
        ({"shuffle_whole_runs": True}, "needs a shuffle_buffer_size"),
        ({"shuffle_whole_runs": "no"}, "shuffle_whole_runs must be True"),
        ({"transform": lambda window: window}, r"transform\(window, rng\)"),
        ({"device_transform": "flip"}, r"device_transform\(batch, rng\)"),
        ({"num_workers": -1}, "num_workers must be at least 0"),
        ({"cache_size": "lots"}, "cache_size must be bytes or a size"),
        ({"cache_size": -1}, "cache_size must be at least 0"),
        ({"device": "abacus"}, "device='abacus' is not usable"),
        ({"device": "cuda:99"}, "device='cuda:99' is not usable"),
        ({"rank": 2, "world_size": 2}, "rank must be below world_size"),
        ({"world_size": 2}, "needs rank="),
        ({"timeout": 0}, "timeout must be above 0"),
        ({"on_error": "ignore"}, "on_error must be one of"),
        ({"max_skipped_share": 2}, "max_skipped_share must be at most 1"),
    ],
)
def test_bad_arguments_are_named_at_once(data, options, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        SeqDataLoader(data, **({"batch_size": 2} | options))


def test_neither_the_caller_nor_the_workers_import_torch(data):
    code = """
        import sys
        from dataloader import SeqDataLoader

        def in_workers():
            look = lambda *_: {"has": "torch" in sys.modules}
            return any(batch.has.any() for batch in SeqDataLoader(sys.argv[1], 2, transform=look))

        print(in_workers(), "torch" in sys.modules)
        import torch
        print(in_workers())
    """
    assert run_python(code, data).split() == ["False"] * 3


def test_the_pooled_shuffle_is_bit_identical_too():
    store, options = CodedStore([90] * 7), {"window_size": 3, "batch_size": 32, "transform": noisy}
    expected = exact(epochs(store, shuffle_buffer_size=512, cache_size=0, **options))
    assert expected != exact(epochs(store, **options))
    for workers, cache_size in [(1, None), (2, "100kB"), (3, "9kB")]:
        options |= {"num_workers": workers, "cache_size": cache_size}
        assert exact(epochs(store, shuffle_buffer_size=512, **options)) == expected


@pytest.mark.parametrize("value", [7, "text", [1, 2]])
def test_the_loader_s_flags_replace_those_that_a_transform_makes(value):
    def read(extra):
        def transform(window, rng):
            return extra | {"id": window.id}

        options = {"transform": transform, "num_workers": 0, "on_error": "skip"}
        return exact(SeqDataLoader(CodedStore([80]), 32, **options))

    assert read({"window_info": {"is_repeat": value, "is_substitute": value}}) == read({})
