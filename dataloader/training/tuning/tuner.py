"""Tuner: trains the specs' candidates, prunes the poor ones, and ranks the rest."""

import json
import math
import sys
import traceback
import uuid
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from dataloader import Loader, ranks
from dataloader.graph.hashing import mix
from dataloader.training.building import cascade
from dataloader.training.building.builder import RUN_SPECS, Builder
from dataloader.training.building.spec import plain
from dataloader.training.building.trainer_spec import TrainerSpec
from dataloader.training.building.tuner_spec import TunerSpec
from dataloader.training.termination import exiting_on_sigterm
from dataloader.training.triggers import Trigger
from dataloader.training.tuning import space, study
from dataloader.training.tuning.processes import run_in_processes
from dataloader.training.tuning.rounds import Rounds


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
        self._grid = space.grid(self._leaves)
        self._count = spec.num_samples * len(self._grid)
        self._budget = json.dumps(plain(self._trainer_option("until")))
        self.folder = Path(self._trainer_option("out_dir")).expanduser().absolute() / spec.name

    def _trainer_option(self, name: str) -> Any:
        """Of those that say where and how long all trials run."""
        names = "until", "total_iterations", "out_dir", "log_dir"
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

        def has_lost_a_trial() -> bool:
            return study.fail_the_dead(self._study()) > 0

        with exiting_on_sigterm():
            if self.spec.parallel_trials == 1:
                self._work()
            else:
                run_in_processes(self._work, self.spec.parallel_trials, has_lost_a_trial)
        results = self.results()
        if all(row["state"] == "failed" for row in results):
            cause = results[0]["error"] if results else "no process got as far as a trial"
            raise ValueError(f"every trial failed: {cause}")
        return results

    def _work(self) -> None:
        shared = self._study()
        while claimed := study.claim(shared, self._count, self._budget, self._run):
            candidate, trial = claimed
            state, cost = study.State.FAIL, None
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
            finally:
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
        builder: Builder = self._builder.with_sections(sections)
        builder.imposed = {
            "out_dir": str(self.folder / f"trial_{candidate}"),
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
        return rounds

    def results(self) -> list[dict[str, Any]]:
        """A row for each candidate that has begun: those that are complete first, by their cost."""
        shared = self._study()
        histories = {n: study.trials_of(shared, n) for n in range(self._count)}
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
            "out_dir": str(self.folder / f"trial_{candidate}"),
            "error": trial.user_attrs.get("error", "it was interrupted") if has_failed else None,
        }
