"""From steps to finished batches: claim cache rows, fill them, then assemble into a slot."""

from __future__ import annotations

import itertools
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dataloader.runtime.arena import Arena
from dataloader.runtime.assembly import Passing, Pieces, Stacking
from dataloader.runtime.budget import check_memory
from dataloader.runtime.cache.forecast import Forecast
from dataloader.runtime.cache.planner import CachePlanner, Claim
from dataloader.runtime.pool import InlinePool, WorkerPool
from dataloader.runtime.schedule import Position, Schedule, Step
from dataloader.runtime.slots import Lease, Slots
from dataloader.runtime.tasks import Fill, Order, Produce, Sample
from dataloader.runtime.worker import Message
from dataloader.runtime.workspace import Reply, Task

# Work is not split into tasks shorter than this, for the sake of the parent.
_SHORTEST_TASK = 0.002
# Steps whose rows are being filled, beyond those that have a slot.
_FILL_LEAD = 2


@dataclass(eq=False)
class Job:
    """One step on its way."""

    urgency: int
    step: Step
    claims: list[Claim]
    owed: int = 0  # tasks not yet answered
    is_sent: bool = False  # whether all of its tasks are
    lease: Lease | None = None
    pieces: Pieces = field(default_factory=list)
    errors: dict[int, BaseException] = field(default_factory=dict)  # by first row
    substituted: dict[int, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    staged: Any = None  # the batch, already on its way to the device

    @property
    def is_done(self) -> bool:
        return self.is_sent and not self.owed


class Stream:
    """The steps from one position on, through the end of the epoch and beyond."""

    def __init__(self, schedule: Schedule, start: Position) -> None:
        self.position = start
        self.steps: Iterator[Step] = schedule.steps(start)
        self.jobs: deque[Job] = deque()
        self.forecast: Forecast | None = None


class Pipeline:
    """The workers and memory of one loader. Any number of streams may share them."""

    def __init__(
        self, schedule: Schedule, workers: int, timeout: float, substitute_seed: int | None
    ) -> None:
        self.seconds: Counter[str] = Counter()
        self._schedule, self._substitute_seed = schedule, substitute_seed
        self._numbers = itertools.count(1)
        self._handlers: dict[int, Callable[[Reply], None]] = {}
        self._seconds_per_unit: dict[type, float] = {}
        self._has_warned_of_size = False
        size = schedule.batch_size
        self._assembly = Stacking(schedule.node, size) if size else Passing()
        # Enough batches at once that every worker has a task and another waiting.
        self._depth = max(3, -(-2 * workers // (size or 1)) + 1) if workers else 1
        self._arena = Arena()
        self.slots = Slots(self._arena)
        self.pool: InlinePool | WorkerPool = InlinePool(schedule.node, self._arena)
        try:
            if workers:
                self.pool = WorkerPool(schedule.node, self._arena, workers, timeout)
            self.cache = CachePlanner(schedule, self._arena, self._sample)
            self._check_memory()
        except BaseException:
            self.close()
            raise

    def _check_memory(self) -> None:
        slot = self._assembly.slot_size or 0
        check_memory(self.cache.capacity - self.cache.used, slot, self._depth + 1, self.pool.size)

    def take(self, stream: Stream) -> Job:
        """Wait for the stream's next job."""
        self._collect(wait=False)
        self.advance(stream)
        while not stream.jobs[0].is_done:
            self._collect(wait=True)
            self.advance(stream)
        job = stream.jobs.popleft()
        stream.position = job.step.after
        if self.pool.size:
            self.advance(stream)
        return job

    def result(self, job: Job) -> Any:
        """The batch of a job that is done, as views of its slot."""
        assert job.lease is not None
        size = self._assembly.slot_size
        batch = self._assembly.result(job.lease, job.pieces, len(job.step.request))
        if self._assembly.slot_size != size:
            self._check_memory()
        return batch

    def advance(self, stream: Stream) -> None:
        """Send all the tasks that can be sent now."""
        while len(stream.jobs) < self._depth + _FILL_LEAD * bool(self.pool.size):
            step = next(stream.steps)
            stream.forecast = self.cache.look_ahead(step, stream.forecast)
            claims = self.cache.claim(step, stream.forecast) if stream.forecast else []
            stream.jobs.append(Job(next(self._numbers), step, claims))
            for claim in claims:
                self._send_fills(stream.jobs[-1], claim)
        for job in itertools.islice(stream.jobs, self._depth):
            if not job.is_sent and all(claim.is_ready() for claim in job.claims):
                self._send_assembly(job)
                self._settle(job)
            if self._assembly.slot_size is None:  # the first item, and no other, sets the layout
                break

    def abandon(self, stream: Stream) -> Counter[str]:
        """Let the stream's tasks run out, so that its rows and slots are free. Gives its counts."""
        for job in stream.jobs:
            if not job.is_sent:
                job.is_sent = True
                self._settle(job)
        while not all(job.is_done for job in stream.jobs):
            self._collect(wait=True)
        counts = sum((job.counts for job in stream.jobs), Counter[str]())
        stream.jobs.clear()
        return counts

    def close(self) -> None:
        self.pool.close()
        self._handlers.clear()
        self._arena.close(spared=self.slots.kept())

    def _send_fills(self, job: Job, claim: Claim) -> None:
        frames, rows = claim.admission.new_frames, claim.admission.new_rows
        for part in self._split(Fill, 0, len(frames)):
            task = Fill(claim.shelf, frames[part], rows[part])
            self._submit(job, task, len(task.rows), partial(self._filled, claim, task.rows))

    def _filled(self, claim: Claim, rows: np.ndarray, reply: Reply) -> None:
        """An error is not raised here: reading the frame directly raises it for the right batch."""
        claim.mark(rows, reply.error is None and reply.value.is_sound)
        if reply.error is None and reply.value.outgrew_rows and not self._has_warned_of_size:
            self._has_warned_of_size = True
            warnings.warn(
                "cache rows are as large as the first item, so larger items are not cached. "
                "Resize or pad before cache()",
                stacklevel=2,
            )

    def _send_assembly(self, job: Job) -> None:
        job.is_sent, assembly, count = True, self._assembly, len(job.step.request)
        job.counts["cache_hits"] += sum(claim.hits() for claim in job.claims)
        if assembly.slot_size is None:
            assert isinstance(assembly, Stacking)
            if not self._send_first(job, assembly):
                return
        job.lease = job.lease or self.slots.lease(assembly.slot_size or 0)
        for rows in self._split(type(assembly), len(job.pieces), count):
            task = assembly.task(self._order(job, rows), job.lease)
            self._submit(job, task, rows.stop - rows.start, partial(self._assembled, job, rows))

    def _send_first(self, job: Job, assembly: Stacking) -> bool:
        """Make the very first item alone, since the slots' layout follows from it."""
        rows = slice(0, 1)
        job.owed += 1  # the job is not done while the rest is still to be sent
        reply = self._run(Produce(self._order(job, rows), None))
        job.owed -= 1
        job.counts += reply.counts
        if reply.error is None:
            try:
                assembly.learn_from(reply.value.content, job.step)
            except Exception as error:
                reply = reply._replace(error=error)
        if reply.error is None:
            self._check_memory()
            job.lease = self.slots.lease(assembly.slot_size or 0)
            content = assembly.place_first(reply.value.content, job.lease)
            reply = reply._replace(value=reply.value._replace(content=content))
        self._assembled(job, rows, reply)
        return reply.error is None

    def _order(self, job: Job, rows: slice) -> Order:
        lookups = [claim.lookup(rows) for claim in job.claims]
        return Order(job.step.request[rows], lookups, self._substitute_seed)

    def _assembled(self, job: Job, rows: slice, reply: Reply) -> None:
        if reply.error is not None:
            job.errors[rows.start] = reply.error
        else:
            job.pieces.append((rows, reply.value.content))
            job.substituted |= reply.value.substituted

    def _sample(self, number: int) -> tuple[int, np.ndarray] | None:
        length = self._schedule.node.walk()[number].finite_length("cache")
        for position in sorted({0, length // 2, length - 1}) if length else ():
            if (reply := self._run(Sample(number, position))).error is None:
                return position, reply.value
        return None

    def _split(self, kind: type, start: int, stop: int) -> list[slice]:
        """A piece for each worker, or fewer if the work has proved light."""
        count = stop - start
        seconds = self._seconds_per_unit.get(kind, 1.0) * count
        pieces = min(max(min(self.pool.size, int(seconds / _SHORTEST_TASK)), 1), count)
        edges = [start + count * piece // max(pieces, 1) for piece in range(pieces + 1)]
        return [slice(*pair) for pair in itertools.pairwise(edges)]

    def _submit(self, job: Job, task: Task, units: int, handle: Callable[[Reply], None]) -> None:
        kind = Fill if isinstance(task, Fill) else type(self._assembly)

        def answered(reply: Reply) -> None:
            handle(reply)
            latest = reply.elapsed / units
            self._seconds_per_unit[kind] = (self._seconds_per_unit.get(kind, latest) + latest) / 2
            job.counts += reply.counts
            job.owed -= 1
            self._settle(job)

        job.owed += 1
        self._handlers[number := next(self._numbers)] = answered
        self.pool.submit(Message(job.urgency, number, task))

    def _run(self, task: Task) -> Reply:
        replies: list[Reply] = []
        self._handlers[number := next(self._numbers)] = replies.append
        self.pool.submit(Message(0, number, task))
        while not replies:
            self._collect(wait=True)
        return replies[0]

    def _collect(self, wait: bool) -> None:
        for number, reply in self.pool.collect(wait):
            self.seconds.update(reply.seconds)
            self._handlers.pop(number)(reply)

    def _settle(self, job: Job) -> None:
        while job.is_done and job.claims:
            claim = job.claims.pop()
            claim.plan.release(claim.admission.pinned)
