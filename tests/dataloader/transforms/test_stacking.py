import numpy as np
import pytest

from containers import Container
from containers.formats.memory import MemoryStore
from dataloader import Dataset, SeqDataLoader
from dataloader.graph import stacked
from dataloader.transforms import (
    CenterCrop,
    ChannelsFirst,
    ColorJitter,
    Compose,
    Normalizer,
    RandomCrop,
    RandomFlip,
    Resize,
    ReverseChannels,
    ToFloat,
)
from dataloader.transforms.scene import Scene
from dataloader.transforms.stacking import ForStacks
from tests.dataloader.transforms.test_pictures import scene
from tests.support import exact

NORMALIZER = Normalizer({"action": {"mean": [1, 2, 3, 4], "std": [2, 2, 3, 3]}})
STEPS = [
    [RandomCrop(10), RandomFlip(), ColorJitter(0.4, 0.4, 0.4, 0.2)],
    [RandomFlip(per="frame"), ColorJitter(0.3, hue=0.5, per=["frame", "camera"]), NORMALIZER],
    [RandomCrop(20, per="camera"), Resize(13), ReverseChannels(), ToFloat(0.4), ChannelsFirst()],
    [NORMALIZER, CenterCrop(9), ToFloat(depth_scale=0.001), ColorJitter(0.2, 0.2)],
    [ToFloat(), RandomCrop(19), RandomFlip(0.2), ColorJitter(0.3, 0.3, 0.3, 0.1)],
]


def frames():
    made = scene(23).merge({"task": np.array(["a", "bcd"] * 12)[:23]})
    made.action += np.arange(23, dtype=np.float32)[:, None, None]
    made.left.rgb[..., 2] = np.arange(23)[:, None, None]
    return made


def as_a_users_function(steps):
    return [*steps, lambda item, rng: item]


def epoch(steps, **options):
    store = MemoryStore(frames(), [9, 14])
    with SeqDataLoader(store, 8, 3, transform=steps, **{"num_workers": 0} | options) as loader:
        return exact(loader)


@pytest.mark.parametrize("steps", STEPS)
def test_windows_come_out_as_if_each_were_alone(steps, monkeypatch):
    alone = epoch(as_a_users_function(steps))
    assert epoch(steps) == alone
    monkeypatch.setattr(stacked, "_FEWEST", 2)  # the first window is alone in its stack
    monkeypatch.setattr(stacked, "_STACK_BYTES", 100_000)  # and three at most in the others
    assert epoch(steps) == alone


def test_the_same_in_workers():
    assert epoch(STEPS[0], num_workers=2) == epoch(as_a_users_function(STEPS[0]))


@pytest.mark.parametrize("steps", STEPS)
def test_frames_come_out_as_if_each_were_alone(steps):
    together, alone = (
        Dataset.from_container(frames()).map(Compose(each), random=True).batch(10)
        for each in (steps, as_a_users_function(steps))
    )
    assert exact(together) == exact(alone)


@pytest.mark.parametrize("steps", STEPS)
def test_a_chain_of_maps_comes_out_as_if_each_item_were_alone(steps):
    together = alone = Dataset.from_container(frames()).window(2)
    for step in steps:
        together = together.map(Compose([step]), random=True)
        alone = alone.map(Compose(as_a_users_function([step])), random=True)
    assert all(type(node) is stacked.StackedMap for node in together._node.walk()[: len(steps)])
    assert exact(together.batch(10).prefetch(0)) == exact(alone.batch(10))


def test_small_windows_share_a_call(monkeypatch):
    calls, init = [], Scene.__init__
    monkeypatch.setattr(Scene, "__init__", lambda *a: calls.append(1) or init(*a))
    ds = Dataset.from_container(frames()).window(2).map(RandomCrop(8), random=True).batch(20)
    assert ds[0].left.rgb.shape == (20, 2, 8, 8, 3) and len(calls) == 2


def test_items_that_grow_share_fewer(monkeypatch):
    sizes, call = [], ForStacks.__call__
    monkeypatch.setattr(
        ForStacks, "__call__", lambda *a, **k: sizes.append(a[1].batch_size) or call(*a, **k)
    )
    Dataset.from_container(frames()).window(2).map(Resize(300)).batch(10)[0]
    assert sizes == [4, 2, 2, 2]


def test_the_next_function_sees_the_same_memory_layout_in_any_stack():
    crops = Dataset.from_container(frames()).map(RandomCrop(19), random=True)
    strides = crops.map(lambda item: np.array(item.left.rgb.strides))
    assert strides[0].tolist() == strides.batch(4)[0][0].tolist()


@pytest.mark.parametrize("size", [1, 4])
def test_a_normalizer_does_not_take_the_rows_for_an_axis_of_the_data(size):
    normalizer = Normalizer({"reward": {"mean": range(size), "std": [1] * size}})
    ds = Dataset.from_container(Container(reward=np.ones(8))).map(normalizer).batch(size)
    with pytest.raises(ValueError, match="its statistics are for last axes"):
        ds[0]


def test_a_result_that_changes_its_form_is_refused():
    store, normalizer = MemoryStore(Container(count=np.arange(99)), [99]), Normalizer({})
    with SeqDataLoader(store, 2, transform=normalizer, num_workers=0) as loader:
        next(batches := iter(loader))
        normalizer.load_state_dict(Normalizer({"count": {"mean": 0, "std": 7}}).state_dict())
        with pytest.raises(ValueError, match="use one dtype"):
            list(batches)


def test_a_users_subclass_still_sees_single_windows():
    class Probe(CenterCrop):
        def __call__(self, item, rng=None):
            return Container(item).merge({"action": np.array(item.action.ndim)})

    ds = Dataset.from_container(frames()).window(2).map(Probe(8)).batch(5)
    assert ds[0].action.tolist() == [3] * 5


def test_an_error_names_one_window():
    ds = Dataset.from_container(frames()).window(2).map(CenterCrop(99)).batch(5)
    with pytest.raises(ValueError, match=r"(?s)cannot crop.*frames 5-6\]"):
        ds[1]
