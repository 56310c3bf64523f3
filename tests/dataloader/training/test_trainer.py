import itertools
from collections import UserDict
from types import MappingProxyType

import numpy as np
import pytest
import torch
from torch import nn

from dataloader import Dataset
from dataloader.training import Checkpoint, Clip, Hook, Log, Trainer, Validate
from tests.dataloader.training.toys import (
    copies,
    losses_of,
    names_in,
    network,
    noting,
    one_weight,
    weight,
    weights,
    windows,
)
from tests.support import anchors, run_python


def test_a_short_last_batch_is_averaged_over_its_own_size():
    losses = losses_of(trainer := one_weight())
    assert losses == pytest.approx([1.6666667, 16.5557407, 46.1018515, 60.9911121], rel=1e-6)
    assert weight(trainer) == pytest.approx(0.27283196, rel=1e-6)


@pytest.mark.parametrize(("steps", "epoch", "detail"), [(9, 2, 2.25), (15, 3, 3.75)])
def test_a_step_is_a_completed_update(steps, epoch, detail):
    (trainer := one_weight()).fit((steps, "iteration"))
    assert (trainer.iteration, trainer.epoch, trainer.epoch_detail) == (steps, epoch, detail)


def test_a_small_net_learns_xor():
    torch.manual_seed(0)
    inputs, targets = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]), torch.tensor([0, 1, 1, 0])
    model = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))

    def step(model, batch):
        scores = model(batch[0])
        errors = (scores.argmax(1) != batch[1]).sum()
        return {"loss": nn.functional.cross_entropy(scores, batch[1]), "errors": errors}

    trainer = Trainer(model, torch.optim.Adam(model.parameters(), 0.1), step, [(inputs, targets)])
    assert trainer.validate(trainer.loader)["errors"] > 0
    trainer.fit((100, "epoch"))
    assert trainer.validate(trainer.loader)["errors"] == 0


def test_constructing_writes_nothing_and_the_verbs_come_in_any_order(tmp_path):
    def act(trainer, verb):
        arguments = {"fit": [(trainer.iteration + 3, "iteration")], "load": [trainer.save()]}
        getattr(trainer, verb)(*arguments.get(verb, []))

    (expected := one_weight()).fit((6, "iteration"))
    orders = itertools.permutations(["fit", "validate", "save", "load", "close"])
    for number, verbs in enumerate(list(orders)[::13]):
        hooks = [Checkpoint(), Validate([torch.ones(1, 1)]), Log(bar=False)]
        trainer = one_weight(hooks, out_dir=tmp_path / str(number))
        assert not trainer.out_dir.exists()
        for verb in verbs * 2:
            act(trainer, verb)
        assert (trainer.iteration, weight(trainer)) == (6, weight(expected))


def test_a_hand_written_loop_gets_the_same_hooks(tmp_path):
    def make(name):
        hooks = [Clip(norm=0.1), Checkpoint((5, "iteration")), Validate(windows())]
        return network(windows(device="cpu"), tmp_path / name, hooks)

    (fitted := make("fit")).fit((2, "epoch"))
    with make("own") as trainer:
        for batch in itertools.chain(trainer.loader, trainer.loader):
            with trainer.step(batch) as step:
                trainer.optimizer.zero_grad()
                loss = (trainer.model(batch.action[:, 0] / 10) - batch.id / 5000).square().mean()
                loss.backward()
                trainer.optimizer.step()
                step.report(loss)
    assert weights(trainer) == weights(fitted) and trainer.epoch_detail == 2
    assert names_in(tmp_path / "own") == names_in(tmp_path / "fit")
    (resumed := make("resumed")).fit((2, "epoch"), resume=tmp_path / "own/checkpoints/ckpt_0.pth")
    assert weights(resumed) == weights(fitted)


def test_hooks_run_by_priority_and_ties_in_order_of_adding():
    ran = []
    hooks = [
        noting(ran, lambda _, number=number: number, priority=priority)
        for number, priority in enumerate([2, 1, 3, 0, 4, -1, 0])
    ]
    one_weight(hooks).fit((1, "iteration"))
    assert ran == [4, 2, 0, 1, 3, 6, 5]


def test_a_plain_function_is_a_hook_and_is_found_by_name():
    def note(trainer):
        steps.append(trainer.iteration)

    steps, trainer = [], one_weight([note, note])
    trainer.fit((2, "iteration"))
    assert steps == [1, 1, 2, 2] and trainer.hook("note") is not trainer.hook("note_1")
    with pytest.raises(ValueError, match="no hook is named 'nite'"):
        trainer.hook("nite")


def test_a_hook_may_ask_for_the_start_and_the_end_and_nothing_fires_twice(tmp_path):
    def run(until):
        hook = noting(steps := [], every=(2, "iteration"), at_start=True, at_end=True)
        one_weight([hook, Checkpoint()], out_dir=tmp_path).fit((until, "iteration"), "auto")
        return steps

    assert [run(0), run(3), run(3), run(6)] == [[0], [2, 3], [], [4, 6]]


def test_a_hook_may_stop_the_run_and_it_is_still_saved(tmp_path):
    stop = Hook(Trainer.stop, every=(3, "iteration"), priority=-1000)
    one_weight([stop, Checkpoint()], out_dir=tmp_path).fit()
    assert names_in(tmp_path) == {"0", "3", "latest -> 3"}


def test_the_look_ahead_says_when_the_model_is_needed():
    hooks = [Hook(lambda trainer: trainer.model, every=(50, "iteration"), needs_model_state=True)]
    trainer, needed = one_weight([*hooks, lambda _: None]), []
    for _ in range(100):
        with trainer.step():
            needed += [trainer.iteration] * trainer.needs_model_state()
    assert needed == [49, 99]


@pytest.mark.parametrize("access", [lambda t: t.model, lambda t: t.models, Trainer.state_dict])
def test_undeclared_access_raises(access):
    with pytest.raises(RuntimeError, match="without needs_model_state=True"):
        one_weight([access]).fit((1, "iteration"))


def test_steps_may_be_deferred_and_completed_later():
    early, late, steps = [], [], []
    trainer = one_weight([noting(early, is_async=True), noting(late)])
    for number in range(6):
        with trainer.step() as step:
            if number < 5:
                step.defer()
                steps.append(step)
    assert (trainer.iteration, trainer.execution, len(early), len(late)) == (1, 6, 6, 1)
    for step in steps:
        step.complete()
    assert (trainer.iteration, trainer.execution, len(early), len(late)) == (6, 6, 6, 6)
    with pytest.raises(RuntimeError, match="once"):
        steps[0].complete()


@pytest.mark.parametrize("accumulate", [2, 3])
def test_accumulation_is_averaged_by_samples(accumulate):
    large = one_weight(loader=torch.arange(10.0)[:, None].split(3 * accumulate))
    small = one_weight(accumulate=accumulate)
    assert losses_of(small, (2, "epoch")) == pytest.approx(losses_of(large, (2, "epoch")))
    assert weight(small) == pytest.approx(weight(large)) and small.iteration == 4


def test_out_of_memory_splits_the_batch():
    def step(model, batch):
        if len(batch) > 1:
            raise torch.OutOfMemoryError
        return copies(model, batch)

    with pytest.warns(UserWarning, match="now cut in"):
        losses = losses_of(one_weight(step=step, split_on_oom=True))
    assert losses == pytest.approx(losses_of(one_weight()))
    with pytest.raises(torch.OutOfMemoryError):
        one_weight(step=step).fit((1, "epoch"))


def test_a_split_is_even_and_takes_lists_along():
    def step(model, batch):
        if len(batch["x"]) > 3:
            raise torch.OutOfMemoryError
        assert batch["x"].flatten().tolist() == batch["listed"] == list(batch["zipped"])
        assert all(view.equal(batch["x"]) for view in batch["views"])
        sizes.append(len(batch["x"]))
        return copies(model, batch["x"])

    sizes, x = [], torch.arange(10.0)[:, None]
    loader = [{"views": [x, x], "x": x, "listed": list(range(10)), "zipped": tuple(range(10))}]
    with pytest.warns(UserWarning, match="now cut in"):
        one_weight(step=step, loader=loader, split_on_oom=True).fit((1, "epoch"))
    assert sorted(sizes) == [2, 2, 3, 3]


@pytest.mark.parametrize(
    "batch", [([torch.ones(3, 4, 4)] * 8,), {"x": torch.ones(8, 1), "y": [torch.ones(8)] * 8}]
)
def test_a_list_of_samples_is_not_split_by_colour_or_time(batch):
    def step(model, batch):
        raise torch.OutOfMemoryError

    trainer = one_weight(step=step, loader=[batch], split_on_oom=True)
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="list of 8 items with arrays"):
        trainer.fit((1, "epoch"))


@pytest.mark.parametrize("cut_short", [2, 4])
def test_after_ctrl_c_the_next_fit_warns_and_keeps_count_of_the_epochs(cut_short):
    def step(model, batch):
        if next(calls) == cut_short:
            raise KeyboardInterrupt
        return copies(model, batch)

    calls, trainer = itertools.count(1), one_weight(step=step)
    with pytest.raises(KeyboardInterrupt):
        trainer.fit((2, "epoch"))
    with pytest.warns(UserWarning, match="Ctrl-C may have cut a step short"):
        trainer.fit((2, "epoch"))
    assert (trainer.iteration, trainer.epoch) == (7, 2)


@pytest.mark.parametrize(("kind", "arriving"), [(UserDict, UserDict), (MappingProxyType, dict)])
def test_a_mapping_that_torch_does_not_know_is_moved_and_split(kind, arriving):
    def step(model, batch):
        assert type(batch[0]) is arriving
        if len(batch[0]["x"]) > 1:
            raise torch.OutOfMemoryError
        return copies(model, batch[0]["x"])

    loader = [(kind({"x": x.numpy()}),) for x in one_weight().loader]
    with pytest.warns(UserWarning, match="now cut in"):
        losses = losses_of(one_weight(step=step, loader=loader, split_on_oom=True))
    assert losses == pytest.approx(losses_of(one_weight()))
    assert all(isinstance(batch["x"], np.ndarray) for [batch] in loader)


@pytest.mark.parametrize("precision", ["bfloat16", torch.float16])
def test_mixed_precision(precision):
    def step(model, batch):
        dtypes.add(str((output := model(batch)).dtype))
        return nn.functional.mse_loss(output, batch)

    dtypes, trainer = set(), one_weight(step=step, precision=precision, rate=0.01)
    trainer.fit((15, "epoch"))
    assert dtypes == {"torch." + str(precision).removeprefix("torch.")}
    assert weight(trainer) == pytest.approx(1, abs=0.02)


def test_frozen_key_chains_do_not_move():
    before = weights(trainer := network(windows(), frozen=["0", "3.bias"]))
    trainer.fit((1, "epoch"))
    assert [key for key, value in weights(trainer).items() if value != before[key]] == ["3.weight"]
    with pytest.raises(ValueError, match="frozen: no key matches 'encoder'"):
        network(windows(), frozen="encoder")
    with pytest.raises(TypeError, match="frozen takes key chains as text, got 0"):
        network(windows(), frozen=0)


def test_a_custom_update_of_named_models_is_clipped_too():
    def update(models, optimizers, batch):
        for name, model in models.items():
            optimizers[name].zero_grad()
            (loss := copies(model, batch)).backward()
            optimizers[name].step()
        return {"loss": loss}

    parts = {"a": one_weight(rate=1), "b": one_weight(rate=2)}
    trainer = Trainer(
        {name: part.model for name, part in parts.items()},
        {name: part.optimizer for name, part in parts.items()},
        loader=parts["a"].loader,
        hooks=[Clip(value=0.01)],
        update=update,
    )
    trainer.fit((1, "epoch"))
    assert [model.weight.item() for model in trainer.models.values()] == pytest.approx([0.04, 0.08])


class Unsized:
    def __iter__(self):
        return iter(np.arange(10, dtype=np.float32)[:9].reshape(3, 3, 1))


class Underestimated(Unsized):
    def __len__(self):
        return 2


@pytest.mark.parametrize("loader", [Unsized(), Underestimated()])
def test_any_iterable_has_epochs(loader):
    trainer = one_weight([noting(ends := [], every=(1, "epoch"))], loader=loader)
    trainer.fit((2, "epoch"))
    assert ends == [3, 6] and trainer.iteration == 6


def test_an_endless_loader_has_epochs_of_a_given_length():
    endless = Dataset.from_indexable(np.ones((5, 1), np.float32)).repeat().batch(2).prefetch(0)
    (trainer := one_weight(loader=endless, steps_per_epoch=7)).fit((2, "epoch"))
    assert trainer.iteration == 14


def test_validating_on_the_training_loader_changes_no_batch_and_no_draw():
    def run(validates):
        trainer = network(
            loader := windows(), hooks=[Validate(loader, (3, "iteration"))] * validates
        )
        trainer.add_hook(noting(seen := [], lambda trainer: anchors(trainer._step.batches)))
        trainer.fit((2, "epoch"))
        return seen, weights(trainer)

    assert run(True) == run(False)


@pytest.mark.parametrize(
    ("options", "until", "message"),
    [
        ({"loader": []}, None, "gave no batch"),
        ({"loader": iter([torch.ones(1, 1)])}, (2, "epoch"), "an iterator that was used up"),
        ({"step": lambda model, batch: None}, None, "'loss' is None"),
        ({"step": lambda model, batch: model(batch)}, None, "one loss with a gradient"),
        ({"step": lambda model, batch: {"cost": copies(model, batch)}}, None, "under 'loss'"),
        ({"step": None}, None, "needs a step function"),
        ({"precision": "half"}, None, "precision must be one of"),
        ({"hooks": [Checkpoint()]}, None, "Checkpoint needs a folder"),
        ({"hooks": ["log"]}, None, "a hook is a Hook or a function"),
        ({}, 10, "expected a pair such as"),
        ({}, (10, "epochs"), "the unit must be one of"),
        ({}, (1.5, "iteration"), "must be whole"),
    ],
)
def test_mistakes_are_named(options, until, message):
    with pytest.raises((ValueError, TypeError), match=message):
        one_weight(**options).fit(until)


def test_without_torch_the_extra_is_named():
    code = """
        import sys
        sys.modules["torch"] = None
        try:
            import dataloader.training
        except ImportError as error:
            print(error)
    """
    assert "pip install 'framefeed[train]'" in run_python(code)


def test_waiting_for_the_end_of_an_endless_loader_is_noticed(tmp_path):
    endless = Dataset.from_indexable(np.ones((5, 1), np.float32)).repeat().batch(2).prefetch(0)
    trainer = one_weight([Checkpoint()], loader=endless, out_dir=tmp_path)
    with pytest.raises(ValueError, match="until counts epochs.*steps_per_epoch"):
        trainer.fit((1, "epoch"))
    with pytest.warns(UserWarning, match="the hook Checkpoint counts epochs"):
        trainer.fit([(1, "epoch"), (3, "iteration")])
    assert trainer.iteration == 3
    with pytest.raises(ValueError, match="validation loader repeats without end"):
        trainer.validate(endless)


def test_a_metric_is_averaged_over_the_batches_that_report_it():
    def step(model, batch):  # the batches start at 0, 3, 6 and 9, and the last has one sample
        return {"loss": copies(model, batch)} | ({"late": batch[0]} if batch[0] > 3 else {})

    trainer = one_weight(step=step, accumulate=4)
    trainer.fit((1, "iteration"))
    assert trainer.metric("training/late") == (3 * 6 + 9) / 4


def test_a_sampler_inside_a_batch_sampler_is_told_the_epoch():
    data = torch.utils.data
    sampler = data.DistributedSampler(items := torch.ones(4, 1), 1, 0)
    loader = data.DataLoader(items, batch_sampler=data.BatchSampler(sampler, 2, False))
    one_weight(loader=loader).fit((3, "epoch"))
    assert sampler.epoch == 2
