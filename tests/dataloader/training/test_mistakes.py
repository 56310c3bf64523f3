"""Ordinary mistakes that would otherwise train on, wrongly."""

import numpy as np
import pytest
import torch

from dataloader import Dataset
from dataloader.training import (
    CheckFinite,
    Checkpoint,
    Images,
    NewMinimum,
    Schedule,
    Trainer,
    Validate,
    batches,
    build,
)
from tests.dataloader.training.parts import WideSpec
from tests.dataloader.training.test_builder import toy, write
from tests.dataloader.training.toys import copies, losses_of, network, one_weight, windows


def test_a_dataset_trains_on_the_epochs_of_its_loader_also_after_a_resume():
    numbers = Dataset.from_indexable(np.arange(9, dtype=np.float32)[:, None]).shuffle()
    data = numbers.map(lambda x, rng: x + rng.random(1, np.float32), random=True).batch(3)
    with data.prefetch(0) as loader:
        expected = losses_of(one_weight(loader=loader), (3, "epoch"))
    first, second = one_weight(loader=data), one_weight(loader=data)
    early = losses_of(first, (4, "iteration"))
    second.load_state_dict(first.state_dict())
    assert early + losses_of(second, (3, "epoch")) == expected


def time_first(batch, rng):
    return {"action": batch.action.transpose(0, 1)}


def test_a_batch_with_time_first_counts_by_its_windows():
    loader = windows(4, window_size=3, lengths=[9], device="cpu", device_transform=time_first)
    found = network(None).validate(loader, step=lambda _, b: b.window_info.frame.float().mean())
    assert found == {"loss": pytest.approx(3)}


def test_a_batch_whose_rows_were_filtered_counts_by_those_that_are_left():
    def late(batch, rng):
        return {"action": batch.action[batch.window_info.frame >= 3]}

    loader = windows(4, lengths=[8], shuffle=False, device="cpu", device_transform=late)
    found = network(None).validate(loader, step=lambda _, b: len(b.action) * 1.0)
    assert found == {"loss": pytest.approx((1 * 1 + 4 * 4) / 5)}


def test_repeats_are_not_cut_from_an_axis_of_time():
    options = {"device": "cpu", "device_transform": time_first, "rank": 1, "world_size": 2}
    [batch] = windows(4, window_size=3, lengths=[9], **options)
    with pytest.raises(ValueError, match="4 windows must be cut.*has 3 rows"):
        batches.without_repeats(batch)


class Shift:
    def __init__(self, amount):
        self.amount = amount

    def __call__(self, window, rng):
        return {"id": window.id * 0.0 + self.amount}

    def state_dict(self):
        return {"amount": self.amount}

    def load_state_dict(self, state):
        self.amount = state["amount"]


def test_loaded_extras_reach_workers_that_were_running():
    seen, shift = set(), Shift(1)

    def step(model, batch):
        seen.update(batch.id.flatten().tolist())
        return copies(model, batch.id.float())

    options = {"transform": shift, "num_workers": 1}
    with windows(**options) as training, windows(**options) as validation:
        trainer = one_weight(
            [Validate(validation)], step=step, loader=training, extras={"s": shift}
        )
        state, shift.amount = trainer.state_dict(), 2
        assert next(iter(training)).id.max() == next(iter(validation)).id.max() == 2
        trainer.load_state_dict(state)
        trainer.fit((1, "epoch"))
    assert seen == {1}


def test_a_function_may_not_level_the_rates_of_parameter_groups():
    model = torch.nn.Linear(1, 1)
    groups = [{"params": [model.weight], "lr": 1e-5}, {"params": [model.bias]}]
    hooks = [Schedule(lambda step: 0.01)]
    trainer = Trainer(model, torch.optim.SGD(groups, 0.01), copies, [torch.ones(1, 1)], None, hooks)
    with pytest.raises(ValueError, match=r"\[1e-05, 0.01\].*LambdaLR"):
        trainer.fit((1, "epoch"))


def test_a_hook_may_not_wait_for_a_metric_that_is_measured_after_it():
    best, validate = NewMinimum("validation/loss"), Validate([torch.ones(1, 1)])
    with pytest.raises(ValueError, match="Images would never fire.*priority= below 200"):
        one_weight([Images(dict, best), validate])
    assert one_weight([Images(dict, best, priority=0), validate]).hook("Images").priority == 0


def test_mistakes_with_hooks_are_named(tmp_path):
    with pytest.raises(TypeError, match=r"write CheckFinite\(\)"):
        one_weight([CheckFinite])
    with pytest.raises(ValueError, match="'validation/loss'. Add a Validate hook"):
        one_weight([Checkpoint(best="loss")], out_dir=tmp_path).fit((1, "epoch"))


def test_a_rate_among_the_optimisers_arguments_is_named(tmp_path):
    with pytest.raises(ValueError, match="has lr; give it as the trainer's learning_rate"):
        build(overrides=toy(tmp_path, optimizer_args={"lr": 0.1}))


@pytest.mark.parametrize("leaf", [{"configs": [False]}, {"min": 0, "max": 1, "as_int": True}])
def test_a_search_leaf_outside_the_tuner_gets_a_warning(tmp_path, leaf):
    with pytest.warns(UserWarning, match="optimizer_args.maximize looks like a search leaf"):
        build(overrides=toy(tmp_path, optimizer_args={"maximize": leaf}))
    plain = {"notes": {"clamp": {"min": 0, "max": 1}}, "network_spec_class": WideSpec}
    assert build("network_spec", overrides={"network": plain}).notes == plain["notes"]


def test_a_misspelt_file_in_a_parent_folder_is_named(tmp_path):
    files = {"own/trainer_args.json": {"parents": "../large", "seed": 1}}
    write(tmp_path, files | {"large/trainer_arg.json": {"seed": 2}})
    with pytest.raises(ValueError, match="large has the file 'trainer_arg.json'"):
        build("network_spec", tmp_path / "own")
