import numpy as np
import pytest
import torch

from containers.formats.memory import MemoryStore
from dataloader import Mixture, SeqDataLoader, compute_statistics
from dataloader.transforms import Normalizer

ACTION = np.random.default_rng(0).normal([5, -300], [0.1, 40], (1000, 2)).astype(np.float32)


def fitted(values=ACTION, method="standard"):
    return Normalizer(compute_statistics(MemoryStore({"action": values})), method)


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize(
    ("method", "measure", "expected"),
    [
        ("standard", lambda x: [x.mean(0), x.std(0)], [0, 1]),
        ("min_max", lambda x: [x.min(0), x.max(0)], [-1, 1]),
        ("quantile", lambda x: np.quantile(x, [0.01, 0.99], 0), [-1, 1]),
    ],
)
def test_each_method_reaches_its_scale_and_comes_back(method, measure, expected, convert):
    normalizer = fitted(method=method)
    scaled = normalizer({"action": convert(ACTION), "task": "kept"})
    assert type(scaled.action) is type(convert(ACTION)) and scaled.task == "kept"
    np.testing.assert_allclose(
        np.transpose(measure(np.asarray(scaled.action))), [expected] * 2, atol=1e-4
    )
    np.testing.assert_allclose(np.asarray(normalizer.inverse(scaled).action), ACTION, rtol=1e-6)
    listed = normalizer.inverse(scaled.action.tolist(), "action")
    np.testing.assert_allclose(listed, ACTION, rtol=1e-6)


@pytest.mark.parametrize("method", ["standard", "min_max", "quantile"])
def test_a_near_constant_joint_stays_bounded_with_a_warning(method):
    values = np.c_[ACTION[:, 0], np.full(1000, 2), 1 + ACTION[:, 0] * 1e-6].astype(np.float32)
    with pytest.warns(UserWarning, match=r"barely vary.*action\[1, 2\]"):
        normalizer = fitted(values, method)
    assert np.abs(normalizer({"action": values + 0.01}).action).max() < 5


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize(
    "values",
    [
        5.4e6 + np.arange(200) / 20,  # metres on a map
        1_700_000_000_000 + np.arange(200) * 33,
        1_700_000_000 + np.arange(200, dtype=np.int32),
    ],
    ids=lambda values: str(values.dtype),
)
def test_wide_numbers_far_from_zero_keep_their_digits(values, convert):
    scaled = fitted(values, "min_max")({"action": convert(values)}).action
    np.testing.assert_allclose(np.asarray(scaled), np.linspace(-1, 1, 200), atol=1e-6)


def test_the_rounding_of_float32_far_from_zero_is_not_blown_up():
    with pytest.warns(UserWarning, match="barely vary"):
        normalizer = fitted(values := np.float32([5.4e6, 5.4e6 + 0.5]))
    assert np.abs(normalizer({"action": values}).action).max() <= 0.5


def test_a_gripper_that_seldom_opens_is_scaled_by_its_range():
    values = (np.arange(1000) < 3).astype(np.float32)
    scaled = fitted(values, "quantile")({"action": values}).action
    assert (scaled.min(), scaled.max()) == (-1, 1)


def test_its_state_is_saved_with_a_checkpoint(tmp_path):
    torch.save({"normalizer": fitted().state_dict()}, tmp_path / "checkpoint")
    state = torch.load(tmp_path / "checkpoint", weights_only=True)["normalizer"]
    assert Normalizer.from_state_dict(state)({"action": ACTION}) == fitted()({"action": ACTION})
    with pytest.raises(ValueError, match="upgrade framefeed"):
        Normalizer.from_state_dict(state | {"version": 2})


def test_it_gives_the_same_in_workers_and_on_the_device(device):
    store = MemoryStore({"action": ACTION})
    with (
        SeqDataLoader(store, 500, 4, transform=fitted(), num_workers=1) as early,
        SeqDataLoader(
            store, 500, 4, device_transform=fitted(), device=device, num_workers=0
        ) as late,
    ):
        assert list(early) == [batch.to(None) for batch in late]


def test_data_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match=r"last axes of \[2\]"):
        fitted()({"action": np.zeros((2, 1))})
    with pytest.raises(ValueError, match="the data has no 'action'"):
        fitted()({"state": ACTION})
    with pytest.raises(ValueError, match="lack 'q01'"):
        Normalizer({"action": {"mean": 0}}, "quantile")


@pytest.mark.parametrize("place", ["transform", "device_transform", None])
def test_a_key_that_a_source_lacks_stays_zero(place):
    mixture = Mixture([MemoryStore({"action": ACTION[:9]}), MemoryStore({"other": ACTION[:9]})])
    options = {place: fitted()} if place else {}
    with SeqDataLoader(mixture, 16, 2, device="cpu", num_workers=0, **options) as loader:
        [batch] = loader
    action = (batch if place else fitted()(batch)).action
    is_first = batch.window_info.source == 0
    assert action[is_first].all() and not action[~is_first].any()
