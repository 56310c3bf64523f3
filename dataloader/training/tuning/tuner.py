"""Tuner: trains the specs' candidates, prunes the poor ones, and ranks the rest."""

import gc
import json
import math
import sys
import traceback
import uuid
import warnings
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from dataloader import Loader, ranks
from dataloader.graph.hashing import mix
from dataloader.training.building import cascade
from dataloader.training.building.builder import RUN_SPECS, Builder
from dataloader.training.building.spec import plain
from dataloader.training.building.trainer_spec import TrainerSpec
from dataloader.training.building.tuner_spec import TunerSpec
from dataloader.training.folder import RunFolder
from dataloader.training.termination import exiting_on_sigterm
from dataloader.training.triggers import Trigger
from dataloader.training.tuning import space, study
from dataloader.training.tuning.processes import run_in_processes
from dataloader.training.tuning.rounds import Rounds
from dataloader.training.world import World


class Tuner:
    def __init__(self, spec: TunerSpec) -> None:
        self.spec, self._builder = spec, spec.builder
        for name in self._builder.ready.keys() - {"dataset_dirs", "dataset_spec", "tuner_spec"}:
            raise ValueError(f"each trial makes its own {name}: give a class, not a ready object")
        if ranks.resolve(None, None)[1] > 1:
            raise ValueError("start the tuner without torchrun; parallel_trials makes processes")
        self._sections = {
            section: cascade.merge(self._builder.sections[section], getattr(spec, name) or {})
            for name, section in RUN_SPECS.items()
        }
        self._leaves = list(space.leaves(self._sections))
        if not self._leaves:
            raise ValueError('nothing to search: add a leaf such as {"min": 0, "max": 1} to a spec')
        space.check_are_apart(self._leaves)
        if self._trainer_option("resume") not in (None, False, True, "auto"):
            raise ValueError(
                "a trial resumes only from its own checkpoints, so resume cannot be a path. To "
                "search from trained weights, load them in the network's class"
            )
        self._budget = json.dumps(_described(self._trainer_option("until")))
        self.folder = Path(self._trainer_option("out_dir")).expanduser().absolute() / spec.name

    def _trainer_option(self, name: str) -> Any:
        """Of those that say where and how long all trials run."""
        names: tuple[str, ...] = "until", "total_iterations", "out_dir", "log_dir"
        names += "resume", "ld_chkpt", "overwrite", "overwrite_log_dir"
        for leaf in (each for each in self._leaves if each.path[0] == "trainer"):
            if leaf.path[1] in (*names, "trainer_spec_class"):
                raise ValueError(f"{leaf.name} is the same for all trials, and cannot be searched")
        own = self._builder.with_sections(self._sections).some_options("trainer_spec", *names)
        return own.get(name, TrainerSpec.model_fields[name].default)

    def _study(self) -> Any:
        spec, pruners = self.spec, study.optuna.pruners
        grace = max(spec.grace_period, 1) * spec.train_steps_per_tune_step
        pruner = (
            pruners.NopPruner() if spec.grace_period < 0 else pruners.SuccessiveHalvingPruner(grace)
        )
        leaves = {leaf.name: plain(leaf._options) for leaf in self._leaves}
        return study.open_study(
            spec.name, spec.storage or self.folder / "study.log", leaves, pruner
        )

    def tune(self) -> list[dict[str, Any]]:
        """Run what is left to do, and give `results()`."""
        self._run, shared = uuid.uuid4().hex, self._study()
        study.fail_the_dead(shared)
        order = list(shared.user_attrs["space"])  # the study's, as keys may have been reordered
        self._grid = space.grid(sorted(self._leaves, key=lambda leaf: order.index(leaf.name)))
        wanted = self.spec.num_samples * len(self._grid)
        self._count = max(wanted, study.candidates_begun(shared))
        self._check_folders(shared)

        def has_lost_a_trial() -> bool:
            return study.fail_the_dead(self._study()) > 0

        with exiting_on_sigterm():
            if self.spec.parallel_trials == 1:
                self._work()
            else:
                run_in_processes(self._work, self.spec.parallel_trials, has_lost_a_trial)
        results = self.results()
        if all(map(_is_lost, results)):
            cause = (
                (results[0]["error"] or "its cost is NaN") if results else "no process began one"
            )
            raise ValueError(f"every trial failed: {cause}")
        return results

    def _out_dir(self, candidate: int) -> str:
        return str(self.folder / f"trial_{candidate}")

    def _check_folders(self, shared: Any) -> None:
        """A trial that is tried again resumes from its folder, which must be no other study's."""
        world = World(torch.device("cpu"))
        for candidate in range(self._count):
            folder = RunFolder(self._out_dir(candidate), world)
            if folder.outputs() and not study.trials_of(shared, candidate):
                if not self._trainer_option("overwrite"):
                    raise FileExistsError(
                        f"{folder.path} holds a run that the study does not know. Choose another "
                        "name, or remove it with overwrite=true"
                    )
                folder.clear()

    def _work(self) -> None:
        shared = self._study()
        while claimed := study.claim(shared, self._count, self._budget, self._run):
            candidate, trial = claimed
            state, cost, is_stranded = study.State.FAIL, None, False
            gc.collect()  # the last trial's trainer, and so its network, lies in a cycle
            try:
                rounds = self._train(shared, candidate, trial)
                if rounds.is_pruned:
                    state = study.State.PRUNED
                elif math.isnan(rounds.cost):
                    raise FloatingPointError("its cost is NaN")
                else:
                    state, cost = study.State.COMPLETE, rounds.cost
            except Exception as error:
                trial.set_user_attr("error", f"{type(error).__name__}: {error}")
                warnings.warn(f"trial {candidate} failed:\n{traceback.format_exc()}", stacklevel=1)
                if is_stranded := not _gpus_work():
                    raise RuntimeError(
                        f"trial {candidate} left the GPU unusable for this process. With "
                        "parallel_trials above 1, a new process takes over the other trials"
                    ) from error
            finally:
                if not is_stranded:  # which counts as a crash
                    shared.tell(trial, cost, state)
            if state != study.State.FAIL:
                news = f"{state.name.lower()}, at a cost of {rounds.cost:.5g}"
                print(f"Trial {candidate} is {news}", file=sys.stderr, flush=True)

    def _train(self, shared: Any, candidate: int, trial: Any) -> Rounds:
        earlier, spec = study.trials_of(shared, candidate), self.spec
        fixed = earlier[-1].params if earlier else self._grid[candidate % len(self._grid)]
        sampler = study.optuna.samplers.TPESampler(seed=int(mix(spec.seed, candidate)[0] >> 32))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", study.optuna.exceptions.ExperimentalWarning)
            shared.sampler = study.optuna.samplers.PartialFixedSampler(fixed, sampler)
        sections, values = self._sections, {}
        for leaf in self._leaves:
            values[leaf.name] = leaf.suggest(trial)
            sections = leaf.placed(sections, values[leaf.name])
        trial.set_user_attr("values", plain(values))

        steps = spec.train_steps_per_tune_step
        builder: Builder = self._builder.with_sections(_with_own_objects(sections))
        builder.imposed = {
            "out_dir": self._out_dir(candidate),
            "resume": "auto" if earlier else False,
            "start_iteration": None,
            "validate_every": (steps, "iteration"),
            "save_every": (steps * spec.checkpoint_freq, "iteration")
            if spec.checkpoint_freq
            else Trigger(),
            "save_at_end": True,
            "bar": False,
        }
        with ExitStack() as stack:
            for name in ("data_loader", "validation_loader"):
                if isinstance(loader := builder.get(name), Loader):
                    stack.enter_context(loader)
            metric = spec.metric or ("training/loss" if loader is None else "validation/loss")
            costs = {step: v for each in earlier for step, v in each.intermediate_values.items()}
            (trainer := builder.get("trainer")).add_hook(
                rounds := Rounds(trial, steps, metric, costs)
            )
            trainer.fit()
        if trainer.iteration == rounds.first_step == 0:
            raise ValueError("until allows it no step")
        if trainer.iteration == rounds.first_step and earlier[-1].state == study.State.COMPLETE:
            warnings.warn(
                f"trial {candidate} had reached or passed this until, and keeps its cost at step "
                f"{trainer.iteration}. To rank shorter trials, choose another name",
                stacklevel=1,
            )
        return rounds

    def results(self) -> list[dict[str, Any]]:
        """A row for each candidate that has begun: those that are complete first, by their cost."""
        shared = self._study()
        histories = {n: study.trials_of(shared, n) for n in range(study.candidates_begun(shared))}
        return sorted(
            (self._row(n, trials[-1]) for n, trials in histories.items() if trials),
            key=lambda row: (row["state"] != "complete", row["cost"] is None, row["cost"] or 0),
        )

    def _row(self, candidate: int, trial: Any) -> dict[str, Any]:
        costs, has_failed = trial.intermediate_values, trial.state == study.State.FAIL
        cost = costs[max(costs)] if costs else math.nan
        return {
            "trial": candidate,
            "state": "failed" if has_failed else trial.state.name.lower(),
            "cost": cost if math.isfinite(cost) else None,
            "steps": max(costs, default=0),
            "rounds": len(costs),
            "values": trial.user_attrs["values"],
            "out_dir": self._out_dir(candidate),
            "error": trial.user_attrs.get("error", "it was interrupted") if has_failed else None,
        }


def _described(until: Any) -> Any:
    if isinstance(until, list | tuple):
        return list(map(_described, until))
    return [plain(until), *until._limits()] if isinstance(until, Trigger) else plain(until)


def _gpus_work() -> bool:
    """After an error within a kernel, such as a wrong index, every call to CUDA fails."""
    try:
        for number in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):
            if torch.cuda.memory_reserved(number):
                torch.cuda.synchronize(number)
    except RuntimeError:
        return False
    return True


def _is_lost(row: dict[str, Any]) -> bool:
    """The pruner stops a trial whose cost is NaN, however the others do."""
    return row["state"] == "failed" or (row["state"] == "pruned" and row["cost"] is None)


def _with_own_objects(sections: dict[str, Any]) -> dict[str, Any]:
    """Hooks, triggers and modules that were given ready would carry state from trial to trial."""
    copied: dict[int, Any] = {}  # so that an object given twice stays one
    own = {name: dict(sections[name]) for name in ("network", "trainer")}
    for options in own.values():
        for key, value in options.items():
            try:
                options[key] = deepcopy(value, more := dict(copied))
                copied = more
            except (TypeError, RuntimeError) as error:
                warnings.warn(
                    f"{key} cannot be copied ({error}), so trials share it and any state that it "
                    'has. {"class": ..., arguments} gives each its own',
                    stacklevel=1,
                )
    return sections | own
