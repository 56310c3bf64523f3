import gc
import json
import math
import os
import signal
import subprocess
import sys
import weakref
from functools import partial

import numpy as np
import optuna
import pytest

from dataloader.training import At, Hook, TrainerSpec, build
from dataloader.training.building import cascade
from dataloader.training.tuning import space
from tests.dataloader.training import parts
from tests.dataloader.training.test_builder import PARTS, as_files, toy
from tests.dataloader.training.toys import names_in
from tests.support import ROOT, command

TWO_RATES = {"min": 0.01, "max": 0.02, "grid": True, "num_grid_samples": 2}


def specs(out_dir, steps=5, tuner=(), network=(), **trainer):
    sections = toy(out_dir, **{"until": [steps, "iteration"], "log_every": None} | trainer)
    tuner = {"train_steps_per_tune_step": 2, "grace_period": -1} | dict(tuner)
    return cascade.merge(sections, {"tuner": tuner, "network": dict(network)})


def drawn(options, count=300):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    leaf = space.Leaf(("trainer", "x"), options)
    return np.array([leaf.suggest(study.ask()) for _ in range(count)])


def test_each_kind_of_range_has_its_distribution():
    uniform, bell = drawn({"min": 0, "max": 4}), drawn({"min": 0, "max": 4, "gaussian": True}, 1500)
    assert uniform.min() < 0.1 and uniform.max() > 3.9 and bell.min() >= 0 and bell.max() <= 4
    assert (abs(bell - 2) < 1).mean() == pytest.approx(0.561, abs=0.03)
    logs = np.log10(drawn({"min": 1e-6, "max": 1e-2, "exponent": 10}))
    assert np.quantile(logs, [0, 0.5, 1]) == pytest.approx([-6, -4, -2], abs=0.3)
    assert set(drawn({"min": -1, "max": 1, "as_int": True}).tolist()) == {-1, 0, 1}
    assert set(drawn({"configs": ["a", "b"]})) == {"a", "b"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"min": 0, "max": 1}, [0, 0.5, 1]),
        ({"min": 1e-4, "max": 1e-2, "exponent": 10}, [1e-4, 1e-3, 1e-2]),
        ({"min": 16, "max": 64, "exponent": 2, "as_int": True}, [16, 32, 64]),
    ],
)
def test_grids(options, expected):
    assert (
        space.Leaf(("a", "b"), options | {"grid": True, "num_grid_samples": 3}).choices == expected
    )


@pytest.mark.parametrize(
    ("leaf", "message"),
    [
        ({"min": 0, "max": 1, "gausian": True}, "Did you mean 'gaussian'"),
        ({"min": 0, "max": 1, "exponent": 10}, "with an exponent above 0"),
        ({"min": 2, "max": 1}, "min must be up to max"),
        ({"min": 0, "max": 1, "grid": True}, "num_grid_samples must be an integer"),
        ({"min": 0, "max": 1, "grid": True, "gaussian": True}, "choose one of"),
        ({"configs": []}, "must be a list of choices"),
        ({"configs": [1, {"min": 0, "max": 1}]}, "cannot stand within configs"),
        ({"min": 0.2, "max": 0.8, "as_int": True}, "no whole number"),
        (0.1, "nothing to search"),
    ],
)
def test_bad_leaves_are_named(leaf, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        build("tuner", None, specs(tmp_path, learning_rate=leaf))


def test_leaves_stand_at_any_depth_and_two_may_vary_together(tmp_path):
    def network(spec):
        seen.append(spec.notes)
        return parts.Weight(spec)

    notes = {
        "a_AND_b": {"configs": [[1, 2], [3, 4]], "grid": True},
        "deep": [{"c": {"configs": [{"x": 1}, {"y": 2}], "grid": True}}],
    }
    seen, sections = [], specs(tmp_path, 1, {"num_samples": 2, "network_spec": {"notes": notes}})
    build("tuner", None, sections, network_class=network, class_priority=True).tune()
    assert seen == 2 * [
        {"a": a, "b": a + 1, "deep": [{"c": c}]} for a in (1, 3) for c in ({"x": 1}, {"y": 2})
    ]


@pytest.mark.parametrize("checkpoint_freq", [0, 1])
def test_run_again_each_trial_resumes_and_takes_three_more_rounds(checkpoint_freq, tmp_path):
    def run(steps):
        tuner = {"checkpoint_freq": checkpoint_freq}
        width = {"width": {"min": 1, "max": 10**6, "as_int": True}}
        return build(
            "tuner", None, specs(tmp_path, steps, tuner, width, learning_rate=TWO_RATES)
        ).tune()

    first, second = run(5), run(10)
    assert [row["values"]["trainer/learning_rate"] for row in first] == [0.02, 0.01]
    for before, after in zip(first, second, strict=True):
        assert (before["rounds"], after["rounds"], after["steps"]) == (3, 6, 10)
        assert after["values"] == before["values"] and after["cost"] < before["cost"]
    between = {"2", "4", "6", "8"} if checkpoint_freq else set()
    assert names_in(tmp_path / "tune/trial_0") == {"0", "5", "10", "latest -> 10", *between}
    assert (tmp_path / "tune/trial_0/spec_5.json").exists() and run(10) == second
    with pytest.raises(ValueError, match="choose another name"):
        build("tuner", None, specs(tmp_path, learning_rate={"configs": [1]})).tune()


def test_poor_trials_are_pruned_by_their_validation_loss_after_the_grace_period(tmp_path, data):
    rates = {"configs": [0.1, 1e-3, 1e-4, 1e-5], "grid": True}
    sections = specs(tmp_path, 8, {"grace_period": 2}, learning_rate=rates)
    sections["data_loader"] = {"batch_size": 4, "num_workers": 0, "validation": 0.2}
    results = build("tuner", None, sections, dataset_dirs_args={"dataset_dir": data}).tune()
    assert [(row["state"], row["steps"]) for row in results] == [("complete", 8)] + [
        ("pruned", 4)
    ] * 3
    assert results[1]["cost"] == pytest.approx((1 - 4e-3) ** 2, rel=1e-4)


def test_ivy_builders_tuner_spec(tmp_path):
    sections = toy(tmp_path) | {"dialect": "ivy"}
    sections["data_loader"]["batch_size"] = 1
    sections["trainer"] |= {"total_iterations": 3, "log_dir": sections["trainer"].pop("out_dir")}
    options = {"framework": "torch", "trainer_spec": {"initial_learning_rate": TWO_RATES}}
    with pytest.warns(UserWarning, match="framework has no counterpart"):
        tuner = build("tuner", None, sections, tuner_spec_args=options)
    assert [(row["trial"], row["steps"]) for row in tuner.tune()] == [(1, 3), (0, 3)]


def test_parallel_trials_outlive_errors_and_kills_and_a_second_run_retries(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    network = {
        "width": {"configs": [1, 2, 3, 4], "grid": True},
        "notes": {"mark": f"{tmp_path}/mark"},
    }
    folder = as_files(
        tmp_path / "specs", specs(tmp_path, network=network, step=f"{PARTS}.fails_if_wide")
    )
    result = command("tune", folder, "parallel_trials=2", "--json")
    assert "A process of the tuner died of SIGKILL" in result.stderr
    rows = json.loads(result.stdout)
    assert {row["trial"]: (row["steps"], row["error"]) for row in rows} == {
        0: (5, None),
        1: (0, "ZeroDivisionError: too wide"),
        2: (2, "it was interrupted"),
        3: (5, None),
    }
    result = command("tune", folder)
    assert result.stdout.split("\n")[0].split() == [
        "trial",
        "state",
        "cost",
        "steps",
        "network/width",
    ]
    assert result.stdout.count("complete") == 3 and "too wide" in result.stderr
    assert (tmp_path / "tune/trial_2/spec_2.json").exists()


def test_machines_share_a_study_through_a_database(tmp_path):
    tuner = {"storage": f"sqlite:///{tmp_path}/study.db", "num_samples": 12}
    sections = specs(tmp_path, 30, tuner, learning_rate={"min": 0, "max": 0.1})
    (finished := build("tuner", None, sections)).results()
    words = [sys.executable, "-m", "dataloader.cli", "tune", as_files(tmp_path / "specs", sections)]
    machines = [subprocess.Popen([*words, f"out_dir={tmp_path / n}"], cwd=ROOT) for n in "ab"]
    assert [machine.wait() for machine in machines] == [0, 0]
    assert sorted(int(path.name[6:]) for path in tmp_path.glob("?/tune/trial_*")) == [*range(12)]
    assert len({str(row["values"]) for row in finished.results() if row["steps"] == 30}) == 12


def test_if_every_trial_fails_the_cause_is_raised(tmp_path):
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="Did you mean 'accumulate'"):
        build("tuner", None, specs(tmp_path, learning_rate=TWO_RATES, acumulate=2)).tune()
    with pytest.raises(ValueError, match="makes its own network"):
        build("tuner", None, specs(tmp_path, learning_rate=TWO_RATES), network=parts.Weight(None))


def test_a_trial_that_breaks_cuda_takes_no_other_with_it(tmp_path, device):
    network, step = (
        {"width": {"configs": [1, 2, 3], "grid": True}},
        f"{PARTS}.breaks_cuda_if_narrow",
    )
    sections = specs(tmp_path, 2, {"parallel_trials": 2}, network, step=step, device=device)
    rows = {row["trial"]: row for row in build("tuner", None, sections).tune()}
    assert [rows[n]["state"] for n in range(3)] == ["failed", "failed", "complete"]
    assert "CUDA error" in rows[0]["error"]


def test_sigterm_waits_for_the_trials_to_save_and_they_resume(tmp_path):
    network, rate = {"notes": {"mark": f"{tmp_path}/mark"}}, {"configs": [0.01]}
    step = f"{PARTS}.terminates_the_tuner"
    sections = specs(tmp_path, 9, {"checkpoint_freq": 0}, network, step=step, learning_rate=rate)
    with pytest.raises(SystemExit, match="143"):
        build("tuner", None, sections, tuner_spec_args={"parallel_trials": 2}).tune()
    assert names_in(tmp_path / "tune/trial_0") == {"0", "4", "latest -> 4"}
    [resumed] = build("tuner", None, sections).tune()
    [whole] = build("tuner", None, sections, tuner_spec_args={"name": "whole"}).tune()
    assert (tmp_path / "tune/trial_0/spec_4.json").exists()
    assert (resumed["state"], resumed["cost"]) == ("complete", whole["cost"])


def test_the_arguments_of_a_class_are_no_leaf_but_may_hold_one():
    clamp = {"class": "my.Clamp", "min": 0, "max": {"configs": [1, 2]}}
    found = space.leaves({"data_loader": {"transform": clamp}})
    assert [leaf.name for leaf in found] == ["data_loader/transform/max"]


def test_a_users_trainer_spec_says_where_trials_run_and_each_is_announced(tmp_path, capsys):
    class Training(TrainerSpec):
        out_dir: str = str(tmp_path / "own")

    del (sections := specs("", learning_rate=TWO_RATES))["trainer"]["out_dir"]
    best, _ = build("tuner", None, sections, trainer_spec_class=Training).tune()
    assert best["out_dir"] == str(tmp_path / "own/tune/trial_1")
    assert f"Trial 1 is complete, at a cost of {best['cost']:.5g}" in capsys.readouterr().err
    with pytest.raises(ValueError, match="trainer/until/0 is the same for all trials"):
        build("tuner", None, specs(tmp_path, {"configs": [1, 2]}))


def tuned(*arguments, **options):
    return build("tuner", None, specs(*arguments, **options)).tune()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resume": "earlier/run"}, "resume cannot be a path"),
        ({"learning_rate_AND_clip_norm": {"configs": [[1, 2]]}}, "both search learning_rate"),
    ],
)
def test_what_would_have_no_effect_is_refused(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        tuned(tmp_path, learning_rate=TWO_RATES, **options)


def test_overrides_beat_the_leaves_in_the_tuners_file(tmp_path):
    overlay = {"learning_rate": TWO_RATES, "clip_norm": TWO_RATES, "until": [3, "iteration"]}
    folder = as_files(tmp_path / "specs", specs(tmp_path, tuner={"trainer_spec": overlay}))
    trainer = {"learning_rate": 0.5, "clip_norm": {"configs": [7]}, "until": [1, "iteration"]}
    [row] = build("tuner", folder, {"trainer": trainer}).tune()
    assert (row["steps"], row["values"]) == (1, {"trainer/clip_norm": 7})


def test_trials_share_no_hook_and_leave_no_network(tmp_path):
    class Counting(Hook):
        calls = 0

        def __call__(self, trainer):
            self.calls += 1
            networks.append(weakref.ref(trainer.model))
            seen.append((self.calls, len({each() for each in networks} - {None})))

    seen, networks = [], []
    gc.disable()
    try:
        tuned(tmp_path, 1, learning_rate=TWO_RATES, hooks=[Counting(needs_model_state=True)])
    finally:
        gc.enable()
    assert seen == [(1, 1), (1, 1)]


def test_sigterm_within_a_round_does_not_change_its_cost(tmp_path):
    def step(model, batch):
        if model.updates == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return parts.step(model, batch)

    tuner, rate = {"train_steps_per_tune_step": 4}, {"configs": [0.1]}
    with pytest.raises(SystemExit):
        tuned(tmp_path / "cut", 4, tuner, learning_rate=rate, step=step)
    [cut], [whole] = (tuned(tmp_path / n, 4, tuner, learning_rate=rate) for n in ("cut", "whole"))
    assert cut["cost"] == whole["cost"]


def test_a_new_study_adopts_no_checkpoint_of_an_old_one(tmp_path):
    tuned(tmp_path, learning_rate=TWO_RATES)
    (tmp_path / "tune/study.log").unlink()
    for _ in range(2):
        with pytest.raises(FileExistsError, match="a run that the study does not know"):
            tuned(tmp_path, 6, learning_rate={"configs": [0]})
    assert tuned(tmp_path, 6, learning_rate={"configs": [0]}, overwrite=True)[0]["cost"] == 1


def test_a_search_of_only_nan_has_no_best(tmp_path):
    def step(model, batch):
        return parts.step(model, batch) * math.nan

    with pytest.raises(ValueError, match="every trial failed: its cost is NaN"):
        tuned(tmp_path, 5, {"grace_period": 1}, learning_rate=TWO_RATES, step=step)


def test_a_grid_goes_on_after_its_keys_are_reordered(tmp_path):
    def step(model, batch):
        if (tmp_path / "tune/trial_1").exists():
            raise KeyboardInterrupt
        return parts.step(model, batch)

    with pytest.raises(KeyboardInterrupt):
        tuned(tmp_path, 1, learning_rate=TWO_RATES, clip_norm=TWO_RATES, step=step)
    rows = tuned(tmp_path, 1, clip_norm=TWO_RATES, learning_rate=TWO_RATES)
    assert len({str(sorted(row["values"].items())) for row in rows}) == 4


def test_an_object_that_cannot_be_copied_is_shared_with_a_warning(tmp_path):
    with open(tmp_path / "log", "w") as file, pytest.warns(UserWarning, match="trials share it"):
        tuned(tmp_path, 1, learning_rate=TWO_RATES, hooks=[partial(print, "step", file=file)])
    assert (tmp_path / "log").read_text().count("step") == 2


def test_an_override_beside_a_leaf_leaves_it_alone():
    overlay = {"act": {"slope": TWO_RATES}}
    assert cascade.within({"act": {"class": "A"}, "dialect": "ivy"}, overlay) == {"act": {}}


def test_fewer_samples_hide_no_trial_and_an_earlier_until_warns(tmp_path):
    rates = {"min": 0, "max": 0.1}
    tuned(tmp_path, 2, {"num_samples": 3}, learning_rate=rates)
    assert [row["steps"] for row in tuned(tmp_path, 4, learning_rate=rates)] == [4, 4, 4]
    with pytest.warns(UserWarning, match="keeps its cost at step 4"):
        tuned(tmp_path, 3, learning_rate=rates)


def test_a_later_trigger_goes_on_also_after_a_full_disk(tmp_path):
    for steps in (2, 4):
        sections = specs(tmp_path, until=At(steps, "iteration"), learning_rate=TWO_RATES)
        assert [row["steps"] for row in build("tuner", overrides=sections).tune()] == [steps] * 2
        with open(tmp_path / "tune/study.log", "a") as journal:
            journal.write('{"op_code":')
