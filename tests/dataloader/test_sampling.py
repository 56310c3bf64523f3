import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from containers import Container
from dataloader import Dataset, SeqDataLoader, split_sequences
from tests.support import CodedStore, anchors, exact, write_dataset


def timed(fps=30, **facts):
    vars(store := CodedStore()).update(fps=fps, **facts)
    return store


def epoch(source, **options):
    with SeqDataLoader(source, 1000, shuffle=False, num_workers=0, **options) as loader:
        [batch] = loader
    return batch


@given(
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=4),
    offsets=st.lists(st.integers(-4, 4), min_size=1, max_size=4),
    stride=st.integers(1, 3),
    ends=st.tuples(st.integers(-2, 3), st.integers(-3, 2)),
    pad=st.sampled_from([None, "edge", "zero"]),
    fill=st.sampled_from([None, "edge", "zero", -7]),
    is_mapped=st.booleans(),
)
def test_windows_equal_plain_loops(lengths, offsets, stride, ends, pad, fill, is_mapped):
    expected, filler = [], {None: pad, -7: -7}.get(fill, fill)
    for sequence, length in enumerate(lengths):
        chosen = range(ends[0], length + ends[1])
        if pad is None:
            chosen = [a for a in chosen if all(0 <= a + step < length for step in [0, *offsets])]
        elif length <= max(0, *offsets) - min(0, *offsets):
            chosen = []
        for anchor in chosen[::stride]:
            frames = np.add(anchor, offsets)
            inside = frames.clip(0, length - 1)
            values = 1000 * sequence + inside + 1
            if filler in ("zero", -7):
                values[inside != frames] = 0 if filler == "zero" else -7
            expected.append((values.tolist(), (inside != frames).tolist()))

    frames = Dataset.from_store(CodedStore(lengths), keys="id")
    windows = (frames.map(lambda frame: frame) if is_mapped else frames).window(
        offsets=offsets,
        stride=stride,
        anchor_range=ends,
        pad=pad,
        short="drop",
        fill=fill and {"id": fill},
    )
    assert [(w.id.tolist(), w.window_info.is_pad.tolist()) for w in windows] == expected


def test_frame_step_thins_a_window_and_stride_the_anchors():
    batch = epoch(CodedStore([9]), window_size=3, frame_step=2, stride=3)
    assert batch.id.tolist() == [[1, 3, 5], [4, 6, 8]]


def test_seconds_become_frames_and_go_with_offsets_of_other_keys():
    batch = epoch(timed(), seconds={"action": [-1 / 30, 0.0667]}, offsets={"id": [0, 1]})
    assert batch == epoch(timed(), offsets={"action": [-1, 2], "id": [0, 1]})


def test_three_dots_stand_for_all_other_keys():
    options = {"pad": "edge", "keys": ["id", "action", "task"]}
    listed = epoch(CodedStore(), offsets={"id": [0], "action": [1, 2], "task": [1, 2]}, **options)
    assert epoch(CodedStore(), offsets={"id": [0], "...": [1, 2]}, **options) == listed


def test_each_key_has_its_own_fill(workers):
    fill = {"action": np.nan, "obs": "zero", "task": "zero"}
    with SeqDataLoader(CodedStore([1]), 1, 2, fill=fill, num_workers=workers) as loader:
        [batch] = loader
    assert np.isnan(batch.action[0, 1]).all() and not batch.obs.rgb[0, 1].any()
    assert batch.id.tolist() == [[1, 1]] and batch.task.tolist() == [["task 0/0", ""]]


def test_a_subset_has_the_windows_and_masks_of_the_whole():
    options = {"offsets": {"action": range(-2, 5), "obs": [-1, 0]}, "pad": "edge"}
    whole = epoch(CodedStore(), **options)
    assert epoch(CodedStore(), sequences=[2], **options) == whole[whole.window_info.sequence == 2]


def test_one_image_and_50_actions_cost_one_decode(tmp_path):
    options = {"keys": ["obs/rgb", "action"], "offsets": {"action": range(50)}, "cache_size": 0}
    with SeqDataLoader(write_dataset(tmp_path, [50]), 1, num_workers=0, **options) as loader:
        assert len(list(loader)) == loader.stats()["frames_decoded"] == 1


def test_one_per_sequence_resumes_and_counts_a_cut_sequence_once(workers):
    def make(count):
        options = {"skip": [(4, 5)], "one_per_sequence": True, "num_workers": count}
        return SeqDataLoader(CodedStore(), 2, **options)

    with make(0) as loader, make(workers) as resumed:
        epochs = [list(loader) for _ in range(60)]
        resumed.set_epoch(7)
        assert exact(resumed) == exact(epochs[7])
    assert all(sorted(s for s, _ in anchors(batches)) == [0, 1, 2, 3, 4] for batches in epochs)
    drawn = {frame for batches in epochs for s, frame in anchors(batches) if s == 4}
    assert drawn == set(range(12)) - {5}


def test_a_stored_split_chooses_its_sequences():
    store = timed(splits={"train": [0, 2], "valid": [3]})
    assert epoch(store, split="train") == epoch(store, sequences=[0, 2])
    with pytest.raises(ValueError, match="no split 'val'. It has train, valid"):
        epoch(store, split="val")


def test_a_seeded_split_is_disjoint_complete_and_stable_as_the_data_grows():
    train, validation = split_sequences(range(200), 0.1, seed=3)
    assert len(validation) == 20 and sorted(train + validation) == list(range(200))
    assert split_sequences(range(200), 0.1, seed=4)[1] != validation
    assert len(set(split_sequences(range(210), 0.1, seed=3)[1]) & set(validation)) >= 18
    assert [len(part) for part in split_sequences(CodedStore(), 0.01)] == [4, 1]


def test_rename_comes_before_the_other_patterns():
    batch = epoch(CodedStore(), rename={"obs": "cam", "id": "meta/id"}, keys=["cam/rgb", "meta"])
    plain = epoch(CodedStore())
    assert Container(cam=batch.cam, id=batch.meta.id) == {"cam/rgb": plain.obs.rgb, "id": plain.id}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": [0, 0.05]}, "0.05, which lies between frames at 30 fps"),
        ({"seconds": [0], "offsets": [0]}, "only if both map keys"),
        ({"seconds": {"id": [0]}, "offsets": {"id": [0]}}, "in both offsets and seconds"),
        ({"offsets": [0, 1], "frame_step": 2}, "frame_step goes with a window size"),
        ({"stride": 0}, "stride must be at least 1"),
        ({"anchor_range": [1]}, "anchor_range must be like"),
        ({"anchor_range": (50, 0)}, "there are no windows"),
        ({"fill": {"obs/rgb": -1}}, "'obs/rgb' cannot be padded with -1"),
        ({"fill": {"id": 0.5}}, "'id' cannot be padded with 0.5"),
        ({"fill": {"task": 1}}, "holds no numbers"),
        ({"fill": {"actoin": 0}}, "Did you mean 'action'"),
        ({"rename": {"actoin": "a"}}, "Did you mean 'action'"),
        ({"rename": {"id": "action"}}, "gives both"),
        ({"rename": {"id": None}}, "must be text"),
        ({"split": "train", "sequences": [0]}, "not both"),
    ],
)
def test_bad_sampling_is_named(options, message):
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        epoch(timed(), **options)


def test_seconds_need_a_rate():
    with pytest.raises(ValueError, match=r"open_store\(fps=...\)"):
        epoch(CodedStore(), seconds=[0])


def test_a_set_of_offsets_is_in_order_of_time():
    loader = SeqDataLoader(CodedStore([3]), 1, offsets={-1, 0, 1}, num_workers=0)
    assert next(iter(loader)).id.tolist() == [[1, 2, 3]]
