"""Steps that are still open when something else happens."""

import signal

import pytest

from dataloader.training import Checkpoint, Schedule
from tests.dataloader.training.toys import names_in, noting, one_weight


def deferred(trainer, count):
    steps = []
    for number in range(count):
        with trainer.step() as step:
            step.report(number)
            step.defer()
        steps.append(step)
    return steps


def test_closing_completes_open_steps_and_saves_them(tmp_path):
    with one_weight([Checkpoint(None), noting(seen := [])], out_dir=tmp_path) as trainer:
        deferred(trainer, 3)[0].complete()
    assert seen == [1, 2, 3] and names_in(tmp_path) == {"0", "3", "latest -> 3"}


def test_sigterm_completes_open_steps(tmp_path):
    with pytest.raises(SystemExit), one_weight([Checkpoint()], out_dir=tmp_path) as trainer:
        deferred(trainer, 2)
        signal.raise_signal(signal.SIGTERM)
        deferred(trainer, 1)
    assert trainer.iteration == 3 and names_in(tmp_path) == {"0", "3", "latest -> 3"}


def test_a_checkpoint_with_open_steps_is_of_the_step_of_its_weights(tmp_path):
    trainer = one_weight([Checkpoint((2, "iteration"), is_async=True)], out_dir=tmp_path)
    first, *_ = deferred(trainer, 4)
    assert names_in(tmp_path) == {"0", "2", "4", "latest -> 4"}
    with pytest.warns(UserWarning, match="4 deferred steps were open"):
        trainer.load()
    assert (trainer.iteration, trainer.execution, trainer.epoch) == (4, 4, 1)
    with pytest.raises(RuntimeError, match="loads a state"):
        first.complete()


def test_asynchronous_hooks_see_the_step_that_was_executed():
    def facts(trainer):
        return trainer.metric("training/loss"), trainer.optimizer.param_groups[0]["lr"]

    hooks = [Schedule(float, is_async=True), noting(seen := [], facts, is_async=True)]
    deferred(one_weight(hooks), 3)
    assert seen == [(0, 1), (1, 2), (2, 3)]
