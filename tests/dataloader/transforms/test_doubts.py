"""Pictures and intrinsics that the rules of names and shapes would get wrong."""

import numpy as np
import pytest

from containers.formats.memory import MemoryStore
from dataloader import Mixture, SeqDataLoader, compute_statistics
from dataloader.transforms import (
    CenterCrop,
    ChannelsFirst,
    Normalizer,
    RandomFlip,
    ReverseChannels,
    ToFloat,
)

pytestmark = pytest.mark.filterwarnings("error")

RGB, K = np.zeros((4, 12, 16, 3), np.uint8), np.tile(np.eye(4), (4, 1, 1))


def first(source, transform, **options):
    source = MemoryStore(source) if isinstance(source, dict) else source
    return next(iter(SeqDataLoader(source, 6, 2, transform=transform, num_workers=0, **options)))


@pytest.mark.parametrize("key", ["goal_rgb", "depth", "K"])
def test_a_key_without_its_axis_of_time_is_named(key):
    data = {"rgb": RGB, "goal_rgb": RGB, "depth": RGB[..., 0].astype("u2"), "K": K}
    first(data, [lambda w, _: w.merge({key: w[key][-1:]}), RandomFlip()])
    with pytest.warns(UserWarning, match=f"'{key}' seems to have lost its axis of time"):
        first(data, [lambda w, _: w.merge({key: w[key][-1]}), RandomFlip()])
    with pytest.warns(UserWarning, match="lost its axis of time, so CenterCrop"):
        first(data, lambda w, _: w.merge({key: w[key][-1]}), device_transform=CenterCrop(8))


def test_a_camera_that_floats_would_hide_from_later_transforms_is_named():
    data = {"front_cam": RGB, "tracking_cam": RGB[:, :10]}
    first(data, [RandomFlip(), ToFloat()])
    first(alike := data | {"tracking_cam": RGB}, [ToFloat(), ChannelsFirst()])
    with pytest.warns(UserWarning, match="as floats, 'tracking_cam'"):
        first(alike, [ToFloat(), ReverseChannels()])
    first(data, [ToFloat(), RandomFlip(keys=list(data))])
    with pytest.warns(UserWarning, match="as floats, 'tracking_cam' does not count as colour"):
        first(data, [ToFloat(), RandomFlip()])


def test_floats_from_the_workers_would_hide_it_from_a_device_transform_too():
    data = {"front_cam": RGB, "tracking_cam": RGB[:, :9]}
    first(data, ToFloat(), device_transform=RandomFlip(keys=list(data)))
    with pytest.warns(UserWarning, match="as floats, 'tracking_cam'"):
        first(data, ToFloat(), device_transform=RandomFlip())


def test_floats_would_part_a_camera_from_its_mask():
    data = {"front_cam": RGB, "tracking_cam": RGB, "tracking_cam_hand_mask": RGB[..., 0]}
    first(data, [ToFloat(), RandomFlip()])
    with pytest.warns(UserWarning, match="as floats, 'tracking_cam'"):
        first(data, [ToFloat(), RandomFlip(per="camera")])


def test_the_intrinsics_of_an_absent_camera_stay_zero():
    data = {"rgb": RGB[:2], "intrinsics": np.array([[9.0, 9, 8, 6], [0, 0, 0, 0]])}
    assert CenterCrop(8)(data)["intrinsics"].tolist() == [[9, 9, 4, 4], [0, 0, 0, 0]]


def test_intrinsics_that_a_mixture_ties_to_another_sources_camera_are_named():
    own, other = MemoryStore({"wrist_rgb": RGB, "intrinsics": K}), MemoryStore({"rgb": RGB})
    first(Mixture([own, other]), ToFloat())
    renamed = {"source": own, "rename": {"intrinsics": "wrist_intrinsics"}}
    first(Mixture([renamed, other]), CenterCrop(8))
    with pytest.warns(UserWarning, match=r"\['wrist_rgb'\] in one source.* moves with \['rgb'\]"):
        first(Mixture([own, other]), CenterCrop(8))


def test_an_absent_key_stays_zero_after_a_choice_of_its_frames():
    mixture = Mixture([MemoryStore({key: np.full((4, 1), 9.0)}) for key in ("force", "other")])
    normalizer = Normalizer({"force": {"mean": [7], "std": [1]}})
    batch = first(mixture, [lambda w, _: w.merge({"force": w.force[-1:]}), normalizer])
    assert batch.force.ravel().tolist() == (2 - 2 * batch.window_info.source).tolist()


def test_a_key_is_not_measured_over_only_some_of_its_sources():
    heights = {"heights": RGB[..., 0].astype("f4"), "action": np.ones((4, 2))}
    mixture = Mixture([MemoryStore(heights), MemoryStore(heights | {"rgb": RGB})])
    with pytest.warns(UserWarning, match="'heights' is left out"):
        assert list(compute_statistics(mixture, num_workers=0)) == ["action"]
