import time

import pytest
import torch

from dataloader.training import At, Checkpoint, Every, NewMaximum, NewMinimum, Plateau, Trainer
from tests.dataloader.training.test_hooks import scripted
from tests.dataloader.training.toys import copies, names_in, noting, one_weight

KEY = "training/loss"
RISING, LOSSES = [0.5, 0.5, 0.4, 0.6], [100, 80, 30, 10, 20, 24, 30, 35]
PAIRED = [0.5, 0.5, 0.5, 0.5, 0.4, 0.4, 0.6, 0.6]


def firings(make, steps_per_epoch, values, restart_at):
    fired, trainer = [], None
    for number, value in enumerate(values):
        if number in (0, restart_at):
            state = trainer and trainer.state_dict()
            hooks = [noting(fired, every=make())]
            trainer = Trainer(torch.nn.Identity(), {}, hooks=hooks, steps_per_epoch=steps_per_epoch)
            if state:
                trainer.load_state_dict(state)
        with trainer.step() as step:
            step.report(value)
    return fired


@pytest.mark.parametrize(
    ("make", "steps_per_epoch", "values", "expected"),
    [
        (lambda: (2, "iteration"), 5, [0] * 7, [2, 4, 6]),
        (lambda: Every(3, "epoch"), 1, [0] * 7, [3, 6]),
        (lambda: (1.5, "epoch"), 2, [0] * 7, [3, 6]),
        (lambda: (1.5, "epoch"), 3, [0] * 9, [5, 9]),
        (lambda: (0.1, "epoch"), 30, [0] * 10, [3, 6, 9]),
        (lambda: At([2, 4], "iteration"), 2, [0] * 7, [2, 4]),
        (lambda: At([1.5, 2.5], "epoch"), 2, [0] * 7, [3, 5]),
        (lambda: NewMaximum(KEY), None, RISING, [1, 4]),
        (lambda: NewMinimum(KEY), None, RISING, [1, 3]),
        (lambda: NewMaximum(KEY, (2, "iteration")), None, PAIRED, [2, 8]),
        (lambda: NewMinimum(KEY, (2, "iteration")), None, PAIRED, [2, 6]),
        (lambda: NewMinimum(KEY), None, [float("nan"), 1, float("nan"), 0], [2, 4]),
        (lambda: Plateau(KEY, patience=3), None, LOSSES, [7, 8]),
        (lambda: lambda trainer: trainer.iteration == 3, None, [0] * 5, [3]),
        (lambda: None, 2, [0] * 5, []),
    ],
)
def test_each_fires_when_due_and_keeps_its_place(make, steps_per_epoch, values, expected):
    for restart_at in range(len(values)):
        assert firings(make, steps_per_epoch, values, restart_at) == expected


def test_a_list_of_points_is_finished_after_the_last():
    trigger = At([2, 4], "iteration")
    one_weight([noting(finished := [], trigger.is_finished)]).fit((5, "iteration"))
    assert finished == [False, False, False, True, True]


def test_every_second_also_across_a_restart(monkeypatch):
    fired, now, state = [], 0.0, None
    monkeypatch.setattr(time, "monotonic", lambda: now)
    for downtime, polls in [(0, [0, 0.9, 1.2, 1.3]), (50, [2.1])]:
        now += downtime
        trainer = one_weight([noting(fired, lambda _: poll, every=(1, "second"))])  # noqa: B023
        if state:
            trainer.load_state_dict(state)
        for poll in polls:
            with trainer.step():
                now = poll + downtime
        state = trainer.state_dict()
    assert fired == [1.2, 2.1]


def test_early_stopping_holds_across_a_resume(tmp_path):
    def run(limit):
        def step(model, batch):
            return 0 * copies(model, batch) + LOSSES[trainer.iteration]

        trainer = one_weight([Checkpoint(None)], step=step, out_dir=tmp_path)
        trainer.fit([(limit, "iteration"), Plateau(KEY, 3)], resume="auto")
        return trainer.iteration

    assert [run(5), run(100), run(100)] == [5, 7, 7]
    assert names_in(tmp_path) == {"0", "5", "7", "latest -> 7"}


@pytest.mark.parametrize("key", ["training/los", "loss", "validation/loss"])
def test_a_metric_that_is_never_measured_is_an_error(key):
    with pytest.raises(ValueError, match=f"there is no metric '{key}'"):
        one_weight().fit([(3, "iteration"), Plateau(key)])


def test_hooks_may_share_a_trigger():
    best, plateau = NewMinimum("validation/loss"), Plateau(patience=2)
    first, second, late = [], [], []
    hooks = [noting(first, every=best), noting(second, every=best), noting(late, every=plateau)]
    trainer = one_weight([scripted([9, 3, 4, 2, 5, 5, 5]), *hooks])
    trainer.fit(until=plateau)
    assert first == second == [1, 3] and late == [5] and trainer.iteration == 5
