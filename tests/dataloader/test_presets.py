import json

import numpy as np
import pytest

from containers import Container, open_store
from dataloader import Dataset, SeqDataLoader, presets
from tests.support import CodedStore


class Counting:
    """Frames that hold their own number."""

    fps = 10

    def __init__(self, *lengths):
        self.lengths = lengths
        self.values = np.concatenate([np.arange(length) for length in lengths])
        self.schema = Dataset.from_container({"action": self.values})._node.schema

    def read(self, frames, keys=None, out=None):
        return {"action": self.values[frames]}


def epoch(source, **options):
    with SeqDataLoader(source, 1000, shuffle=False, num_workers=0, **options) as loader:
        [batch] = loader
    return batch


@pytest.mark.parametrize(
    ("preset", "first", "last", "count"),
    [
        (presets.lerobot({"action": [-0.1, 0, 0.1, 0.2]}), [0, 0, 1, 2], [3, 4, 4, 4], 5),
        (presets.lerobot({"action": [-0.1, 0, 0.1, 0.2]}, 1, 2), [0, 1, 2, 3], [1, 2, 3, 4], 2),
        (presets.robomimic(2, 3), [0, 0, 1, 2], [3, 4, 4, 4], 5),
        (presets.robomimic(2, 3, False, False), [0, 1, 2, 3], [1, 2, 3, 4], 2),
        (presets.diffusion_policy(4, 1, 1), [0, 0, 1, 2], [2, 3, 4, 4], 4),
    ],
)
def test_five_frames_give_each_librarys_windows(preset, first, last, count):
    windows = epoch(Counting(5), **preset).action.tolist()
    assert (windows[0], windows[-1], len(windows)) == (first, last, count)


@pytest.mark.parametrize("horizon", [1, 2, 4, 7])
def test_diffusion_policy_for_any_pads_and_lengths(horizon):
    lengths = (1, 2, 3, 5, 9)
    for before, after in np.ndindex(9, 9):
        preset = presets.diffusion_policy(horizon, before - 1, after - 1)
        before, after = np.clip([before - 1, after - 1], 0, horizon - 1)
        expected = [
            np.clip(np.arange(start, start + horizon), 0, length - 1).tolist()
            for length in lengths
            for start in range(-before, length - horizon + after + 1)
        ]
        windows = Dataset.from_store(Counting(*lengths)).window(**preset)
        assert windows.batch(1000)[0].action.tolist() == expected


def test_first_steps_shortens_only_the_keys_that_it_names():
    batch = epoch(CodedStore(), **presets.diffusion_policy(8, 1, 7, first_steps={"obs": 2}))
    whole = epoch(CodedStore(), **presets.diffusion_policy(8, 1, 7))
    assert Container(action=batch.action, obs=batch.obs) == {
        "action": whole.action,
        "obs": whole.obs[:, :2],
    }


def test_act_draws_one_zero_padded_chunk_per_episode_and_epoch():
    with SeqDataLoader(Counting(5, 5, 5), 8, num_workers=0, **presets.act(4)) as loader:
        epochs = [batch for _ in range(40) for batch in loader]
    assert all(sorted(batch.window_info.sequence) == [0, 1, 2] for batch in epochs)
    seen = Container.concat(epochs)
    pairs = zip(seen.action.tolist(), seen["window_info/is_pad/action"].tolist(), strict=True)
    assert sorted({(tuple(chunk), sum(mask)) for chunk, mask in pairs}) == [
        ((0, 1, 2, 3), 0),
        ((1, 2, 3, 4), 0),
        ((2, 3, 4, 0), 1),
        ((3, 4, 0, 0), 2),
        ((4, 0, 0, 0), 3),
    ]


def test_act_on_a_real_robot_begins_its_chunk_a_frame_earlier():
    recipe = presets.act(3, is_sim=False)
    with SeqDataLoader(Counting(5), 1, num_workers=0, **recipe) as loader:
        seen = Container.concat([batch for _ in range(40) for batch in loader])
    chunks = dict(zip(seen.window_info.frame.tolist(), seen.action.tolist(), strict=True))
    assert chunks == {1: [0, 1, 2], 2: [1, 2, 3], 3: [2, 3, 4], 4: [3, 4, 0]}


def test_lerobot_equals_the_librarys_own_samples(specimens):
    expected = json.loads((specimens / "lerobot-v30-written.expected.json").read_text())
    times = {key: np.divide(steps, 30) for key, steps in expected["frame_offsets"].items()}
    batch = epoch(specimens / "lerobot-v30-written", **presets.lerobot(times))
    assert batch.batch_size == expected["length"]
    for row, sample in enumerate(expected["samples"]):
        ours = batch[row]
        info = ours.window_info
        assert (info.sequence, info.frame) == (sample["episode"], sample["frame"])
        assert (ours["index"][0], ours.task[0]) == (sample["index"], sample["task"])
        assert ours.action[:, 0].tolist() == sample["action_col0"]
        assert ours["observation.state"][:, 0].tolist() == sample["state_col0"]
        for key in times:
            assert info.is_pad[key].tolist() == sample[f"{key}_is_pad"]
        for key, means in sample["image_mean"].items():
            assert ours[key].mean((1, 2)) == pytest.approx(np.reshape(means, (-1, 3)), abs=0.01)


@pytest.mark.parametrize("case", ["pads_on", "pads_off"])
def test_robomimic_equals_the_librarys_own_samples(specimens, case):
    expected = json.loads((specimens / "robomimic-written.expected.json").read_text())[case]
    names = ("frame_stack", "seq_length", "pad_frame_stack", "pad_seq_length")
    preset = presets.robomimic(**{name: expected["kwargs"][name] for name in names})
    batch = epoch(open_store(specimens / "robomimic-written.hdf5"), split="train", **preset)
    assert batch.batch_size == expected["length"]
    for row, sample in enumerate(expected["samples"]):
        ours = batch[row]
        assert f"demo_{ours.window_info.sequence}" == sample["demo"]
        assert ours.actions[:, 0].tolist() == sample["actions_col0"]
        assert (~ours.window_info.is_pad).tolist() == sample["pad_mask"]
        means = ours["obs/agentview_image"].mean((1, 2))
        assert means == pytest.approx(np.array(sample["image_mean"]), abs=0.001)
