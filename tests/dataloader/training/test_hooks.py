import itertools
import json
import re
from functools import partial

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

from dataloader import Dataset
from dataloader.training import (
    BackOff,
    CheckFinite,
    Checkpoint,
    Clip,
    Hook,
    Images,
    Log,
    Profile,
    Schedule,
    Validate,
)
from tests.dataloader.training.toys import (
    copies,
    events,
    losses_of,
    names_in,
    network,
    noting,
    one_weight,
    predicts,
    weight,
    windows,
)

ONE = [torch.ones(1, 1)]
PHASES = ["data_loading", "to_device", "forward", "review", "backward", "optimize"]


def rate(trainer):
    return trainer.optimizer.param_groups[0]["lr"]


def rates_used(trainer, until, **options):
    class Rates(Hook):
        def before_update(self, trainer, name, optimizer):
            used.append(rate(trainer))

    used = []
    trainer.add_hook(Rates())
    trainer.fit((until, "iteration"), **options)
    return used


def scripted(values):
    """Validation at every step, with these losses."""
    hook = Validate(ONE, (1, "iteration"), step=lambda *_: values[hook.trainer.iteration])
    hook.open = lambda trainer: setattr(hook, "trainer", trainer)
    return hook


@pytest.mark.parametrize("limit", [{"value": 1e-4}, {"norm": 1e-4}])
def test_either_clip_changes_the_losses(limit):
    clipped = losses_of(trainer := one_weight([Clip(**limit)]))
    assert clipped[1:] != pytest.approx(losses_of(one_weight())[1:])
    assert weight(trainer) == pytest.approx(4e-7, rel=1e-3)


def test_clipping_is_by_value_and_then_by_norm():
    trainer = network([torch.tensor([30.0, 1])], hooks=[Clip(value=1, norm=1)])
    with trainer.step():
        (trainer.model[0].weight[0] @ trainer.loader[0]).backward()
        trainer.optimizer.step()
    assert trainer.model[0].weight.grad[0].tolist() == pytest.approx([0.5**0.5] * 2, rel=1e-5)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda model, loss: loss * np.nan, "the loss is NaN"),
        (lambda model, loss: loss + np.inf, "the loss is infinite"),
        (lambda model, loss: loss + (model[3].bias * 0).sqrt().sum(), "the gradient of 3/bias is"),
        (lambda model, loss: [model.spare.data.fill_(np.inf), loss][1], "the weight spare is inf"),
    ],
)
def test_what_is_not_finite_raises_with_the_windows(spoil, message, tmp_path):
    def step(model, batch):
        loss = predicts(model, batch)["loss"]
        return spoil(model, loss) if trainer.iteration == 1 else loss

    hooks = [CheckFinite(), Clip(value=1), Checkpoint((1, "iteration"))]
    trainer = network(windows(shuffle=False), tmp_path, hooks, step=step)
    trainer.model.spare = torch.nn.Parameter(torch.zeros(1))
    with pytest.raises(
        FloatingPointError, match=rf"{message}.* step 2.*\(0, 4\), \(1, 0\), \(2, 0\)"
    ):
        trainer.fit((1, "epoch"))
    assert "latest -> 1" in names_in(tmp_path) and trainer.model[0].weight.isfinite().all()


def test_an_overflow_that_the_scaler_skips_is_no_error():
    (trainer := one_weight([CheckFinite()], precision="float16")).fit((5, "epoch"))
    assert trainer.state_dict()["update"]["scaler"]["scale"] < 65536 and weight(trainer) > 0


@pytest.mark.parametrize(
    ("every", "expected"),
    [((1, "iteration"), [1, 2, 4, 8, 16]), ((1, "epoch"), [1, 1, 2, 2, 4]), (None, [1] * 5)],
)
def test_a_scheduler_is_stepped_per_step_per_epoch_or_by_hand(every, expected):
    trainer = one_weight(batches=2, rate=1)
    trainer.add_hook(Schedule(lr_scheduler.ExponentialLR(trainer.optimizer, 2), every))
    assert rates_used(trainer, 5) == expected


@pytest.mark.parametrize(("scale", "expected"), [(1, [3, 5]), (10, [30, 50])])
def test_a_resume_takes_a_changed_schedule_at_once(scale, expected):
    def scheduled(scale):
        return one_weight([Schedule(lambda step: scale * (step + 1), (1, "epoch"))], batches=2)

    (first := scheduled(1)).fit((3, "iteration"))
    (second := scheduled(scale)).load_state_dict(first.state_dict())
    assert rates_used(second, 5) == expected


def test_a_resume_may_put_a_scheduler_in_the_place_of_a_function():
    (first := one_weight([Schedule(lambda step: 1)], batches=2)).fit((3, "iteration"))
    second = one_weight(batches=2, rate=1)
    second.add_hook(Schedule(lr_scheduler.ExponentialLR(second.optimizer, 2)))
    second.load_state_dict(first.state_dict())
    assert rates_used(second, 5) == [1, 2]


def test_stepping_a_managed_scheduler_is_an_error():
    def run(every):
        scheduler = lr_scheduler.ExponentialLR((trainer := one_weight(rate=1)).optimizer, 2)
        trainer.add_hook(Schedule(scheduler, every))
        trainer.add_hook(lambda _: scheduler.step())
        return rates_used(trainer, 3)

    assert run(None) == [1, 2, 4]
    with pytest.raises(RuntimeError, match="also stepped by hand"):
        run((1, "epoch"))


@pytest.mark.parametrize("is_function", [True, False])
def test_a_rising_rate_keeps_rising_across_a_checkpoint(is_function, tmp_path):
    def run(until):
        trainer = one_weight([Checkpoint()], out_dir=tmp_path, rate=1)
        rising = lambda step: np.float64(step + 1)  # noqa: E731
        trainer.add_hook(
            Schedule(rising if is_function else lr_scheduler.LambdaLR(trainer.optimizer, rising))
        )
        return rates_used(trainer, until, resume="auto")

    assert [run(3), run(6)] == [[1, 2, 3], [4, 5, 6]]


def test_torchs_plateau_scheduler_sees_the_validation_loss():
    trainer = one_weight([scripted([3, 2, 2, 2, 2, 2])], rate=1)
    trainer.add_hook(Schedule(lr_scheduler.ReduceLROnPlateau(trainer.optimizer, patience=1)))
    assert rates_used(trainer, 5) == [1, 1, 1, 0.1, 0.1]


def test_torchs_plateau_scheduler_steps_after_each_pass_of_unknown_length():
    class Stream:
        def __iter__(self):
            return iter(torch.ones(3, 1, 1))

    trainer = one_weight([Validate(Stream(), step=lambda *_: 1.0)], loader=Stream())
    trainer.add_hook(Schedule(scheduler := lr_scheduler.ReduceLROnPlateau(trainer.optimizer)))
    trainer.fit((4, "epoch"))
    assert scheduler.last_epoch == 4


def test_a_plateau_scheduler_that_is_due_between_validations_warns():
    trainer = one_weight([Validate([torch.ones(1, 1)], (3, "iteration"))])
    trainer.add_hook(Schedule(lr_scheduler.ReduceLROnPlateau(trainer.optimizer), (1, "epoch")))
    with pytest.warns(UserWarning, match="validation/loss was not measured"):
        trainer.fit((2, "epoch"))


def test_validation_by_batch_equals_one_function_over_the_whole_set():
    def step(model, batch):
        assert not (model.training or torch.is_grad_enabled())
        errors = (model(batch.action[:, 0]) - batch.id).abs()
        return {"mean": errors.mean(), "sum": errors.sum(), "min": errors.min(), "max": errors}

    def evaluate(model, batches):
        errors = torch.cat([step(model, batch)["max"] for batch in batches])
        return {name: getattr(errors, name)() for name in reducers}

    reducers, trainer = {name: name for name in ("mean", "sum", "min", "max")}, network(None)
    trainer.model[1].eval()
    by_batch = trainer.validate(windows(7), step=step, reduce=reducers)
    assert by_batch == pytest.approx(trainer.validate(windows(7), evaluate=evaluate), rel=1e-6)
    assert [part.training for part in trainer.model] == [True, False, True, True]
    with pytest.raises(ValueError, match="Did you mean 'sum'"):
        trainer.validate(windows(), step=step, reduce={"summ": "sum"})


def test_many_batches_are_still_weighted_by_samples():
    data = [torch.full((1 + number % 3, 1), float(number)) for number in range(700)]
    result = one_weight().validate(data, step=lambda _, batch: batch.mean())
    assert result["loss"] == pytest.approx(torch.cat(data).double().mean().item(), rel=1e-12)


@pytest.mark.parametrize("options", [{}, {"evaluate": lambda _, batches: len(list(batches))}])
def test_empty_validation_data_raises(options):
    with pytest.raises(ValueError, match="validation data is empty"):
        one_weight().validate([], **options)


@pytest.mark.parametrize("schedule", [None, "function", "scheduler"])
@pytest.mark.parametrize("stop_at", [0, 5, 7])
def test_backing_off_reloads_the_best_and_cuts_the_rate(schedule, stop_at, tmp_path):
    seen = []
    for until in (stop_at, 9):
        note = noting(seen, lambda t: (rate(t), weight(t)), priority=199, at_start=True)
        note.needs_model_state = True
        hooks = [
            scripted([3, 2, 1, 0, 1, 1, 1, 1, 1, 1]),
            note,
            BackOff(3, 0.1),
            Checkpoint(keep=1),
        ]
        trainer = one_weight(hooks, out_dir=tmp_path)
        steady = lr_scheduler.LambdaLR(trainer.optimizer, lambda _: 1)
        if schedule:
            trainer.add_hook(Schedule(steady if schedule == "scheduler" else lambda _: 0.001))
        trainer.fit((until, "iteration"), resume="auto")
    assert [each for each, _ in seen] == pytest.approx([0.001] * 7 + [0.0001] * 3)
    assert seen[3][1] < seen[7][1] < seen[4][1]  # on from the weights of step 3


def test_backing_off_is_limited_and_needs_a_checkpoint(tmp_path):
    hooks = [scripted([0] + [1] * 9), BackOff(1, 0.5, times=2), Checkpoint()]
    assert rates_used(one_weight(hooks, out_dir=tmp_path, rate=1), 5) == [1, 0.5, 0.25, 0.25, 0.25]
    with pytest.raises(ValueError, match="needs a Checkpoint"):
        one_weight(hooks[:2]).fit()


def test_a_whole_run_and_its_resume(tmp_path, monkeypatch):
    monkeypatch.setattr("time.perf_counter", itertools.count().__next__)

    def run(epochs):
        order, hooks = (
            [],
            [Checkpoint((2, "iteration")), Validate(ONE, (2, "iteration")), Log((3, "iteration"))],
        )
        for hook in hooks:
            hook.__class__ = type("Noted", (type(hook),), {"__call__": noted(order, type(hook))})
        one_weight(hooks, batches=2, out_dir=tmp_path).fit((epochs, "epoch"), resume="auto")
        return " ".join(order)

    def noted(order, kind):
        def call(hook, trainer):
            order.append(f"{kind.__name__[0]}{trainer.iteration}")
            kind.__call__(hook, trainer)

        return call

    assert run(2) == "V0 C0 V2 C2 L3 L4 V4 C4"
    [first] = tmp_path.glob("events.*")
    assert run(4) == "L6 V6 C6 L8 V8 C8"
    [second] = set(tmp_path.glob("events.*")) - {first}
    assert names_in(tmp_path) == {*"02468", "latest -> 8", "best_loss -> 8"}
    training = [
        f"training/{tag}" for tag in ("loss", "grad_norm", "grad_norm_", "lr/param_group_0")
    ]
    timings = ["time_per_iteration", *(f"time_rel_{phase}" for phase in PHASES)]
    training += [f"training_timings/{tag}" for tag in timings]
    timings[-2:] = "validation_time", "non_validation_time"
    validation = ["validation/loss", *(f"validation_timings/{tag}" for tag in timings)]
    for path, logs, validations in [(first, [3, 4], [0, 2, 4]), (second, [6, 8], [6, 8])]:
        steps = {tag: [step for step, _ in found] for tag, found in events(path).items()}
        assert steps == dict.fromkeys(training, logs) | dict.fromkeys(validation, validations)
    shares = [events(first)[f"training_timings/time_rel_{phase}"][0][1] for phase in PHASES]
    assert 0.75 < sum(shares) <= 1


def test_logged_figures_are_means_by_samples_and_the_norm_is_before_clipping(tmp_path):
    losses = losses_of(one_weight([Log(bar=False), Clip(norm=1e-9)], out_dir=tmp_path))
    found = events(tmp_path)
    assert found["training/loss"] == [(4, pytest.approx(np.average(losses, weights=[3, 3, 3, 1])))]
    assert found["training/grad_norm"] == [(4, pytest.approx(2 * np.mean(losses)))]
    assert found["training/lr/param_group_0"] == [(4, pytest.approx(0.001))]


def test_what_a_crashed_run_logged_after_its_checkpoint_is_not_shown_twice(tmp_path):
    def crash(trainer):
        raise KeyboardInterrupt

    hooks = [Log((1, "iteration"), bar=False), Checkpoint()]
    with pytest.raises(KeyboardInterrupt):
        one_weight([*hooks, Hook(crash, every=(6, "iteration"))], out_dir=tmp_path).fit()
    [first] = tmp_path.glob("events.*")
    first.rename(tmp_path / "events.out.tfevents.0")  # files sort by their second
    one_weight(hooks, out_dir=tmp_path).fit((2, "epoch"), resume=True)
    assert [step for step, _ in events(tmp_path)["training/loss"]] == [*range(1, 9)]


def test_statistics_of_gradients_weights_and_optimizer_state_and_images(tmp_path):
    def draw(model, batch):
        return {"grey": model[0].weight.abs(), "rgb": np.zeros((2, 6, 7, 3), np.uint8)}

    log = Log(gradients=True, weights="all", optimizer_state=["abs_max"], bar=False)
    (trainer := network(windows(), tmp_path, [log, Images(draw)])).fit((3, "iteration"))
    found = {tag: value for tag, [(_, value)] in events(tmp_path).items()}
    matrix = trainer.model[0].weight
    for group, tensor in {"weights": matrix.detach(), "gradients": matrix.grad}.items():
        expected = {"vector_norm": np.linalg.norm(values := tensor.numpy())}
        for name in ("mean", "var", "min", "max"):
            expected |= {name: getattr(values, name)(), f"abs_{name}": getattr(abs(values), name)()}
        assert {n: found[f"{group}/0/weight/{n}"] for n in expected} == pytest.approx(
            expected, 1e-4
        )
    everything = torch.nn.utils.parameters_to_vector(trainer.model.parameters())
    assert found["weights/global_vector_norm"] == pytest.approx(everything.norm().item())
    largest = trainer.optimizer.state[matrix]["exp_avg"].abs().max().item()
    assert found["optimizer_state/0/weight/exp_avg/abs_max"] == pytest.approx(largest)
    assert (found["images/grey"].height, found["images/rgb"].width) == (8, 14)


def test_the_bar_shows_the_share_of_time_spent_waiting_for_data(capsys, monkeypatch):
    class Slow(list):
        def __iter__(self):
            for batch in super().__iter__():
                now[0] += 3
                yield batch

    def step(model, batch):
        now[0] += 1
        return copies(model, batch)

    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    one_weight([Log(tensorboard=False)], loader=Slow(ONE * 4), step=step).fit((2, "epoch"))
    assert re.search(r"epoch 2.00.* 8/8 .*data wait=75%, loss=", capsys.readouterr().err)


def test_waiting_for_a_busy_device_is_no_wait_for_data(monkeypatch):
    def after(seconds, value):
        now[0] += seconds
        return value

    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    with Dataset.from_indexable(ONE[0]).map(partial(after, 1)).batch(1).prefetch(0) as loader:
        monkeypatch.setattr(loader._delivery, "finish", partial(after, 9))
        (trainer := one_weight(loader=loader)).fit((3, "iteration"))
    assert trainer._watch.seconds["to_device"] == 27
    assert trainer._watch.seconds["data_loading"] == 3


def test_a_window_of_steps_is_profiled(tmp_path):
    one_weight([Profile(start=2, steps=3)], out_dir=tmp_path).fit((2, "epoch"))
    trace = json.loads((tmp_path / "profile/steps_3-5.pt.trace.json").read_text())
    assert sum(event["name"] == "aten::mse_loss" for event in trace["traceEvents"]) == 3


def test_a_long_log_interval_seldom_waits_for_the_device(tmp_path, monkeypatch):
    trainer = one_weight([Log((1000, "iteration"), bar=False)], out_dir=tmp_path)
    steps, read = set(), torch.Tensor.__float__
    monkeypatch.setattr(
        torch.Tensor, "__float__", lambda x: steps.add(trainer.iteration) or read(x)
    )
    trainer.fit((300, "iteration"))
    assert len(steps) == 3  # once for the norms, once for the losses, and at the end
