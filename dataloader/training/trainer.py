"""Trainer: a loop over steps. Everything else is a hook. docs/training.md explains it."""

import math
import os
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch.optim import Optimizer

from containers import arguments, keys
from containers.errors import UnknownKeyError
from dataloader.runtime.loader import Loader
from dataloader.training import checkpoints, state
from dataloader.training.clock import Clock, Stopwatch
from dataloader.training.evaluation import Evaluation
from dataloader.training.feed import Feed
from dataloader.training.folder import RunFolder
from dataloader.training.hook import Hook, Hooks
from dataloader.training.hooks.stop import Stop
from dataloader.training.hooks.validate import Validate
from dataloader.training.metrics import Tally
from dataloader.training.models import MAIN, Models, named
from dataloader.training.step import OpenSteps, Step
from dataloader.training.termination import EXIT_CODE, Termination, report_saved
from dataloader.training.triggers import Trigger, counts_epochs
from dataloader.training.update import Update, parameters_of
from dataloader.training.world import World

PathLike = str | os.PathLike[str]


class Trainer:
    def __init__(
        self,
        model: torch.nn.Module | Mapping[str, torch.nn.Module],
        optimizer: Optimizer | Mapping[str, Optimizer],
        step: Callable[[Any, Any], Any] | None = None,
        loader: Iterable[Any] | None = None,
        out_dir: PathLike | None = None,
        hooks: Iterable[Hook | Callable[..., Any]] = (),
        *,
        accumulate: int = 1,
        precision: str | torch.dtype | None = None,
        compile: bool = False,
        frozen: keys.Patterns = (),
        split_on_oom: bool = False,
        update: Callable[[Any, Any, Any], Any] | None = None,
        unwrap: Callable[[torch.nn.Module], torch.nn.Module] | None = None,
        steps_per_epoch: int | None = None,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        self._accumulate = arguments.integer("accumulate", accumulate, minimum=1)
        if update and (accumulate > 1 or precision or split_on_oom):
            raise ValueError("your own update must itself accumulate, cast and split batches")
        self._models = Models(model, unwrap, arguments.flag("compile", compile))
        self._models.freeze(frozen)
        self.optimizer, self.optimizers = optimizer, named("optimizer", optimizer, Optimizer)
        self.loader, self.extras = loader, arguments.text_mapping("extras", extras)
        self.device, self._world = self._models.device, World(self._models.device)
        self.rank, self.world_size = self._world.rank, self._world.size
        self._update = Update(step, update, precision, split_on_oom, self.device)
        self._feed = Feed(loader, self.device, self._world)
        self._folder = RunFolder(out_dir, self._world)
        self.out_dir = self._folder.path
        self._epochs_are_passes = steps_per_epoch is None
        if steps_per_epoch is not None:
            arguments.integer("steps_per_epoch", steps_per_epoch, minimum=1)
        elif self._feed.length:
            steps_per_epoch = math.ceil(self._feed.length / accumulate)
        self._clock, self._executions = Clock(steps_per_epoch), Clock(steps_per_epoch)
        self._watch, self._termination = Stopwatch(), Termination()
        self.metrics: dict[str, Any] = {}
        self._metric_names: set[str] = set()
        self._step: Step | None = None
        self._open_steps = OpenSteps(self._complete)
        self._run: ExitStack | None = None
        self._has_begun = self._is_ending = self._was_interrupted = False
        self._hooks, self._stop = Hooks(), Stop()
        for hook in (self._stop, *hooks):
            self.add_hook(hook)

    # The loop

    def fit(self, until: Any = None, resume: bool | PathLike = False) -> None:
        self._stop.aim(until)
        self._check_epochs_end()
        self._resume(resume)
        self._warn_if_interrupted()
        try:
            with self._feed.leading(), self._termination, self._reporting_errors():
                self._open()
                self._is_ending |= self._stop.is_reached(self)
                while not self._is_ending:
                    batches, is_over = self._feed.take(self._accumulate)
                    if batches:
                        self._train_on(batches, is_over if self._epochs_are_passes else None)
                    elif self._epochs_are_passes:  # no len() had foretold this end
                        self._end_epoch()
                self.close()
        except KeyboardInterrupt:
            self._was_interrupted = True
            raise
        finally:
            self._shut()

    def _train_on(self, batches: list[Any], ends_epoch: bool | None) -> None:
        with self.step(*batches) as step:
            step._ends_epoch = ends_epoch
            try:
                with self._models.compiled.in_use():
                    self._update(self, step)
            except KeyboardInterrupt:
                for clock in (self._clock, self._executions) if ends_epoch else ():
                    clock.end_epoch()  # as the loader has
                raise

    def _warn_if_interrupted(self) -> None:
        if self._was_interrupted:
            self._was_interrupted = False
            warnings.warn(
                "Ctrl-C may have cut a step short, so that its batches are left out or half "
                "applied. To go on exactly, resume from an earlier checkpoint",
                stacklevel=3,
            )

    @contextmanager
    def step(self, *batches: Any) -> Iterator[Step]:
        """One update. Its batches, if given, weight its metrics and are named in errors."""
        with self._reporting_errors():
            self._open()
            self._watch.set_aside("to_device", self._feed.seconds_on_device())
            self._watch.lap("data_loading")
            self._step = step = Step(batches, self._open_steps)
            with ExitStack() as stack:
                for name, optimizer in self.optimizers.items():
                    callback = partial(self._before_update, name)
                    stack.enter_context(optimizer.register_step_pre_hook(callback))
                yield step
            self._models.end_step()
            self._watch.lap("optimize")
            elapsed = time.monotonic() - self._started
            is_terminated, second = self._world.sum(
                self._termination.is_requested, 0 if self.rank else elapsed
            )
            self._executions.advance(step._ends_epoch, second)
            if step._is_deferred:
                self._open_steps.add(step)
                self._report(step)
                self._run_hooks(lambda h, t: h.is_async and t._fires(self, self._executions))
            else:
                self._complete(step)
        if is_terminated:
            self._terminate()

    def _before_update(self, name: str, optimizer: Optimizer, *_: Any) -> None:
        self._watch.lap("backward")
        if self._step and not self._step._is_averaged:
            self._average_gradients(optimizer)
        if not getattr(optimizer, "found_inf", False):  # or a fused one will skip its step
            for hook in self._hooks:
                hook.before_update(self, name, optimizer)

    def _average_gradients(self, optimizer: Optimizer) -> None:
        if self.world_size > 1:
            self._world.average_gradients(self._models.not_averaged(parameters_of(optimizer)))

    def _report(self, step: Step) -> None:
        self._step, self.metrics = step, {f"training/{k}": v for k, v in step.metrics.items()}

    def _complete(self, step: Step) -> None:
        self._open()
        self._clock.advance(step._ends_epoch, self._executions.second)
        self._report(step)
        self._watch.lap("bookkeeping")
        for hook in self._hooks:
            hook.after_step(self, step)

        def is_due(hook: Hook, trigger: Trigger) -> bool:
            if hook.is_async:  # a deferred step ran it when it was executed
                return not step._is_deferred and trigger._fires(self, self._executions)
            return trigger._fires(self, self._clock)

        self._run_hooks(is_due)
        step.batches = ()  # so that the loader gets its memory back

    def _end_epoch(self) -> None:
        self._clock.end_epoch()
        self._executions.end_epoch()
        self.metrics = {}
        self._run_hooks(lambda h, trigger: trigger._fires(self, self._clock) or h._follows_metric)

    def _run_hooks(self, is_due: Callable[..., bool]) -> None:
        self._is_ending |= self._stop.is_reached(self)
        self._hooks.run(self, is_due)
        self._watch.lap("hooks")

    # A run's beginning and end

    def _check_epochs_end(self) -> None:
        if not (self._feed.is_endless and self._epochs_are_passes):
            return
        problem = (
            "counts epochs, but the loader is endless. Set steps_per_epoch, or count iterations"
        )
        if all(map(counts_epochs, self._stop.triggers)):
            raise ValueError(f"until {problem}")
        for name in self._hooks.counting_epochs():
            warnings.warn(f"the hook {name} {problem}", stacklevel=3)

    def _resume(self, resume: bool | PathLike) -> None:
        if resume == "auto":
            self._folder.continue_run(self.load)
        elif resume:
            self.load(None if resume is True else resume)

    def _open(self) -> None:
        if self._run is not None:
            return
        self._folder.claim()
        self._run, self._started = ExitStack(), time.monotonic() - self._clock.second
        self._world.copy_from_first(self._models.tensors())
        self._models.start_training()
        for hook in self._hooks:
            self._open_hook(hook)
        if not self._has_begun:
            self._has_begun = True
            self._hooks.run(self, lambda hook, _: hook.at_start)
        self._feed.pinned = None
        self._watch.restart()

    def _open_hook(self, hook: Hook) -> None:
        if self._run is not None:
            hook.open(self)
            self._run.callback(hook.close, self)

    def _shut(self) -> None:
        run, self._run, self._is_ending = self._run, None, False
        if run is not None:
            run.close()

    def _terminate(self) -> None:
        self._open_steps.complete_all()
        if self.out_dir is not None:
            path = self.save()
            if not self.rank:
                report_saved(path)
        self._termination.is_requested = False
        self._shut()
        raise SystemExit(EXIT_CODE)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            World.has_failed = True
            if self._run is not None:
                self._hooks.fail(self, error)
                self._shut()
            raise

    def stop(self) -> None:
        """End `fit` after this step's hooks."""
        self._is_ending = True

    def close(self) -> None:
        """Run the hooks that wait for the end, and close their files. The loader stays open."""
        if self._run is not None:
            with self._reporting_errors():
                self._open_steps.complete_all()
                self._is_ending = True
                self._hooks.run(self, lambda *_: False)
        self._shut()

    def __enter__(self) -> Self:
        self._termination.__enter__()
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        try:
            self._shut() if kind else self.close()
        finally:
            self._termination.__exit__()

    # The other verbs

    def validate(self, loader: Iterable[Any] | None = None, **options: Any) -> dict[str, float]:
        """With the options of `Validate`; by default, as the hook named "validation" does."""
        if loader is not None:
            return Evaluation(loader, **options)(self)
        if options or not isinstance(hook := self.hook("validation"), Validate):
            raise ValueError("validate needs a loader")
        return hook._evaluation(self)

    def save(self, path: PathLike | None = None) -> Path:
        """By default as the newest checkpoint in `out_dir`. Every rank must call it."""
        self._warn_if_interrupted()
        whole = self.state_dict()
        if path is None:
            return self._folder.save(whole, self.execution)
        target = Path(path).expanduser()
        self._world.on_first(lambda: checkpoints.write(whole, target))
        return target

    def load(self, path: PathLike | None = None, only: str | Collection[str] | None = None) -> None:
        """A file or a run's folder; by default `out_dir`. `only` is of `state.PARTS`."""
        path = self._folder.find(path)
        self._load(checkpoints.read(path), only)
        if only is None:
            self._folder.note_loaded(path)

    def state_dict(self) -> dict[str, Any]:
        self._check_access()
        return state.capture(self)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._load(state_dict, None)

    def _load(self, saved: Any, only: str | Collection[str] | None) -> None:
        self._check_access()
        state.restore(self, saved, only)
        self._was_interrupted &= only is not None
        self._started = time.monotonic() - self._clock.second
        if self._run is not None:
            self._feed.pinned = None
        if self.extras and (only is None or "extras" in only):  # workers hold copies of them
            validating = [h._evaluation._loader for h in self._hooks if isinstance(h, Validate)]
            for loader in (each for each in [self.loader, *validating] if isinstance(each, Loader)):
                loader._restart()

    # For hooks

    def add_hook(self, hook: Hook | Callable[..., Any], **settings: Any) -> None:
        """`settings` are those of `Hook`, for a plain function."""
        if isinstance(hook, Hook) and settings:
            raise TypeError("give the settings to the Hook itself")
        self._hooks.add(hook := hook if isinstance(hook, Hook) else Hook(hook, **settings))
        self._open_hook(hook)

    def hook(self, name: str) -> Hook:
        return self._hooks[name]

    def needs_model_state(self) -> bool:
        """Whether a hook may look at the models once the coming step is complete."""
        ahead = self._clock.ahead()
        return self._hooks.need_model_state(ahead, self._stop.may_stop(ahead))

    def _check_access(self) -> None:
        if (entry := self._hooks.running) and not entry.hook.needs_model_state:
            raise RuntimeError(f"the hook {entry.name} uses a model without needs_model_state=True")

    @property
    def models(self) -> dict[str, torch.nn.Module]:
        """By name, without their wrappers."""
        self._check_access()
        return self._models.plain

    @property
    def model(self) -> torch.nn.Module:
        return self.models[MAIN]

    def metric(self, key: str) -> float | None:
        """Its value over all ranks, if it was measured at this step. Every rank must ask."""
        group = key.partition("/")[0]
        self._metric_names.update(self.metrics)
        seen = [name for name in self._metric_names if name.startswith(f"{group}/")]
        if key not in seen and (seen or group not in ("training", *(h.name for h in self._hooks))):
            hint = f"So far there are {sorted(self._metric_names)}"
            if group == Validate.name and not seen:
                hint = "Add a Validate hook"
            raise UnknownKeyError(f"there is no metric {key!r}. {hint}")
        if group != "training" or self._step is None:
            return self.metrics.get(key)
        tally = Tally()
        tally.add({key: self.metrics[key]} if key in self.metrics else {}, self._step.samples)
        return tally.result(self._world).get(key)

    @property
    def iteration(self) -> int:
        """The steps that are complete."""
        return self._clock.iteration

    @property
    def execution(self) -> int:
        """Those, and the deferred ones."""
        return self._executions.iteration

    @property
    def epoch(self) -> int:
        return self._clock.epoch

    @property
    def epoch_detail(self) -> float:
        return float(self._clock.now.epoch)
