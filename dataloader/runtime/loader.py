"""Loader: iterators and saved state around a pipeline."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, Self

from containers import arguments, machine
from dataloader.runtime import state
from dataloader.runtime.delivery import Delivery, delivery_to
from dataloader.runtime.epochs import Cursor, Epochs
from dataloader.runtime.job import Outcome, Stream
from dataloader.runtime.meter import Meter
from dataloader.runtime.pipeline import Pipeline
from dataloader.runtime.schedule import Position, Schedule

_MOST_DEFAULT_WORKERS = 16


def default_workers() -> int:
    share = max(machine.usable_cores() // machine.local_ranks(), 1)
    return 0 if sys.platform == "win32" else min(share, _MOST_DEFAULT_WORKERS)


class Loader:
    """Iterating gives one epoch, and iterating again the next. Made by `Dataset.prefetch`."""

    batch_sampler = None  # Lightning expects it beside `sampler`
    _flags: tuple[str, ...] = ()  # for subclasses: which of a job's flags its batches are to have

    def __init__(
        self,
        schedule: Schedule,
        facts: state.Facts,
        num_workers: int | None,
        device: Any,
        timeout: float | None,
        substitute_seed: int | None = None,
    ) -> None:
        num_workers = default_workers() if num_workers is None else num_workers
        self.num_workers = arguments.integer("num_workers", num_workers, minimum=0)
        self._timeout = arguments.positive_number(
            "timeout", float("inf") if timeout is None else timeout
        )
        self._schedule, self._facts, self._substitute_seed = schedule, facts, substitute_seed
        self._device, self._is_closed = device, False
        self._delivery = delivery_to(device)
        self._stand_by(Position(0, 0))

    def _stand_by(self, position: Position) -> None:
        self._lock, self._owner = threading.RLock(), os.getpid()
        self._epochs, self._meter = Epochs(position), Meter()
        self._pipeline: Pipeline | None = None
        self._streams: dict[Stream, weakref.ref[Cursor]] = {}

    def __getstate__(self) -> tuple[dict[str, Any], Position]:
        """A copy has the arguments and the position, and starts workers of its own."""
        own = ("_lock", "_epochs", "_meter", "_pipeline", "_streams", "_finalizer", "_delivery")
        return {k: v for k, v in vars(self).items() if k not in own}, self._epochs.for_copy

    def __setstate__(self, pickled: tuple[dict[str, Any], Position]) -> None:
        vars(self).update(pickled[0])
        self._stand_by(pickled[1])

    @cached_property
    def _delivery(self) -> Delivery:
        """Made late in a copy, which may lie unused in a worker."""
        return delivery_to(self._device)

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        if (count := self._schedule.count(Position(0, 0))) is None:
            raise TypeError("this loader repeats without end, so it has no length")
        return count

    def __bool__(self) -> bool:
        return self._schedule.count(Position(0, 0)) != 0

    def __iter__(self) -> Iterator[Any]:
        self._check_open()
        with self._lock:
            return _Batches(self, self._epochs.new_cursor())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def state_dict(self) -> dict[str, Any]:
        """Where the newest iterator stands, after the batches that it has handed out. JSON."""
        return state.save(self._epochs.saved, self._facts)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Have the newest iterator, or else the next one, continue from a saved state."""
        position = state.load(state_dict, self._facts, self._schedule.counted.length)
        with self._lock:
            self._epochs.load(position)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next iterator's epoch. A position loaded within that epoch is kept."""
        epoch = arguments.integer("epoch", epoch, minimum=0)
        with self._lock:
            self._epochs.set_epoch(epoch)

    @property
    def sampler(self) -> Any:
        """Only for frameworks, such as Lightning, that set the epoch through a loader's sampler."""
        return SimpleNamespace(set_epoch=self._catch_up)

    def _catch_up(self, epoch: int) -> None:
        """Never back: a loader that is cycled beside a longer one is ahead of the framework."""
        with self._lock:
            if arguments.integer("epoch", epoch, minimum=0) > self._epochs.upcoming().epoch:
                self._epochs.set_epoch(epoch)

    def stats(self) -> dict[str, Any]:
        """Where the time goes. Most work done ahead counts once its batch is due or given up."""
        return self._meter.report(self._pipeline)

    def close(self) -> None:
        """End the workers and free the memory. Batches that were handed out stay valid."""
        self._is_closed = True
        if self._pipeline:
            self._pipeline.pool.interrupt()  # another thread may be waiting for a batch
        with self._lock:
            self._stop()

    def _restart(self) -> None:
        """Drop the workers and all that they made. The next batch starts new ones."""
        with self._lock:
            self._stop()

    def _leave_iterators(self) -> None:
        """Let the state be that of the next iterator, and no longer follow a half-used one."""
        with self._lock:
            self._epochs.prepare_next()

    def _bookmark(self) -> Callable[[], None]:
        """Gives a function that puts the state back, as if no iterator had run meanwhile."""
        return partial(self._epochs.return_to, copy(self._epochs))

    def _hand_over(self, batch: Any, outcome: Outcome) -> Any:
        """For subclasses: the batch on the device, as the user asks for it."""
        return batch

    def _check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("this loader is closed; make a new one")

    def _next(self, cursor: Cursor) -> Any:
        with self._lock:
            self._check_open()
            self._epochs.before_batch(cursor)
            if cursor.position is None or self._schedule.count(cursor.position) == 0:
                if cursor.position is not None:
                    self._epochs.after_batch(cursor, Position(cursor.position.epoch + 1, 0))
                raise StopIteration
            self._meter.begin_wait(is_start=self._pipeline is None)
            try:
                pipeline = self._running()
                stream = self._stream_for(cursor, pipeline)
                pipeline.stage(outcome := pipeline.take(stream))
                if self._delivery.works_ahead and (following := pipeline.peek(stream)):
                    pipeline.stage(following)
            except BaseException:  # an interrupted pipeline is dropped whole
                self._stop()
                raise
            finally:
                self._meter.end_wait(self._pipeline)
            # After an error the iterator moves on, as torch's does, but the saved state stays.
            # After Ctrl-C both stay.
            try:
                if outcome.errors:
                    raise outcome.errors.pop()
                batch = self._hand_over(outcome.delivery.finish(outcome.staged), outcome)
            except Exception as error:
                cursor.move(outcome.step.after)
                if isinstance(error, StopIteration):  # it would pass for the end of the epoch
                    raise RuntimeError("StopIteration in a function of the whole batch") from error
                raise
            self._meter.count_batch(len(outcome.step.request))
            self._epochs.after_batch(cursor, outcome.step.after)
            return batch

    def _stream_for(self, cursor: Cursor, pipeline: Pipeline) -> Stream:
        """Its own stream, one left over at the right position, or a new one."""
        assert cursor.position is not None
        chosen = None
        for stream, reference in list(self._streams.items()):
            owner = reference()
            if owner is None or owner is cursor or owner.position is None:
                if chosen is None and stream.position == cursor.position:
                    chosen = stream
                else:
                    pipeline.abandon(stream)
                    del self._streams[stream]
        chosen = chosen or Stream(self._schedule, cursor.position)
        self._streams[chosen] = weakref.ref(cursor)
        return chosen

    def _running(self) -> Pipeline:
        if self._owner != os.getpid():  # forked: that pipeline is still the parent's
            self._stop()
            self._owner = os.getpid()
        if self._pipeline is None:
            self._pipeline = Pipeline(
                self._schedule,
                self.num_workers,
                self._timeout,
                self._substitute_seed,
                self._flags,
                self._delivery,
            )
            self._finalizer = weakref.finalize(
                self, _shut_down, self._pipeline, self._delivery, self._owner
            )
        return self._pipeline

    def _stop(self) -> None:
        if self._pipeline is not None:
            self._meter.retire(self._pipeline)
            self._pipeline = None
            self._streams.clear()
            self._finalizer()


def _shut_down(pipeline: Pipeline, delivery: Delivery, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's workers and memory alone
        try:
            delivery.release()
        finally:
            pipeline.close()


class _Batches:
    def __init__(self, loader: Loader, cursor: Cursor) -> None:
        self._loader, self._cursor = loader, cursor

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self._loader._next(self._cursor)
