"""From steps to finished batches: claim cache rows, fill them, then assemble into a slot."""

from __future__ import annotations

import itertools
import time
from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from dataloader.runtime.arena import Arena
from dataloader.runtime.assembly import Assembly, Passing, Stacking
from dataloader.runtime.budget import check_memory
from dataloader.runtime.cache.claim import Claim
from dataloader.runtime.cache.filling import Filler, shared_task
from dataloader.runtime.cache.planner import CachePlanner
from dataloader.runtime.cache.staging import Staging
from dataloader.runtime.delivery import Delivery, Send
from dataloader.runtime.dispatch import Dispatcher, Handler
from dataloader.runtime.job import Job, Outcome, Stream
from dataloader.runtime.pace import Pace
from dataloader.runtime.pool import InlinePool, WorkerPool
from dataloader.runtime.schedule import Schedule, joined
from dataloader.runtime.slots import Slots
from dataloader.runtime.tasks import Fill, Order, Produce, Sample, Sampled
from dataloader.runtime.workspace import Reply, Task


class Pipeline:
    """The workers and memory of one loader. Any number of streams may share them."""

    def __init__(
        self,
        schedule: Schedule,
        workers: int,
        timeout: float,
        substitute_seed: int | None,
        flags: Collection[str],
        delivery: Delivery,
    ) -> None:
        self.counts: Counter[str] = Counter()
        self._schedule, self._substitute_seed, self._delivery = schedule, substitute_seed, delivery
        self._urgencies = itertools.count(1)
        node, size = schedule.node, schedule.batch_size
        self._plain: Assembly = Stacking(node, size, flags) if size else Passing()
        self._usual, self._staging = self._plain, None
        self._pace = Pace(workers, size or 1)
        self._arena = Arena()
        self._slots = Slots(self._arena)
        try:
            self.pool: InlinePool | WorkerPool = (
                WorkerPool(node, self._arena, workers, timeout)
                if workers
                else InlinePool(node, self._arena)
            )
        except BaseException:
            self._arena.close(spared=[])
            raise
        self.tasks = Dispatcher(self.pool)
        self._fills = Filler(self.tasks, self._pace, self.counts, workers)
        try:
            self.cache = CachePlanner(schedule, self._arena, self._sample, workers)
            self.cache.check_device_room(self._pace.reach() + 2)  # and those being handed out
            self._check_memory()
            if size and (tables := self.cache.device_tables):
                self._usual = Stacking(node, size, flags, on_device=tables)
                self._staging = Staging(self._arena, node, tables, delivery)
        except BaseException:
            self.close()
            raise

    def _check_memory(self) -> None:
        slot, cache = self._plain.slot_size or 0, self.cache
        # On their way to a device's cache, the frames of jobs without a slot take memory too.
        jobs = self._pace.reach() if cache.device_tables else self._pace.least
        left = check_memory(cache.capacity - cache.used, slot, jobs + 1, self.pool.size)
        if slot and not cache.device_tables:
            self._pace.make_room(slot, left, cache.steps_of_room)

    @property
    def memory(self) -> int:
        return self._arena.resident() + self.pool.private_memory()

    def take(self, stream: Stream) -> Outcome:
        """Wait for the stream's next step."""
        if not stream.outcomes or len(stream.jobs) < self._pace.reach(stream.done):
            self.tasks.collect(wait=False)
            while True:
                self.advance(stream)
                if not (stream.outcomes or stream.jobs[0].is_done):
                    self.tasks.collect(wait=True)
                elif self.peek(stream):
                    break
            if self.pool.size:
                self.advance(stream)
        outcome = stream.outcomes.popleft()
        stream.position = outcome.step.after
        self.counts["cache_hits"] += outcome.hits
        return outcome

    def peek(self, stream: Stream) -> Outcome | None:
        """What `take` would give, if that needs no waiting."""
        if not stream.outcomes and stream.jobs and stream.jobs[0].is_done:
            self._pace.note_due(time.perf_counter())
            self._finish(stream, stream.jobs.popleft())
        return stream.outcomes[0] if stream.outcomes else None

    def stage(self, outcome: Outcome) -> None:
        """Start the batch on its way to the device, and let go of its slot and rows."""
        if outcome.lease is None:
            return

        def make(send: Send) -> Any:
            result = outcome.result
            if self._staging and outcome.assembly.refers:
                result = self._staging.gather(result, send)
            return outcome.assembly.build(result, send)

        outcome.staged = outcome.delivery.start(make, outcome.lease, self._slots)
        outcome.result = outcome.lease = None
        _release(outcome.claims)

    def advance(self, stream: Stream) -> None:
        """Send all the tasks that can be sent now."""
        if stream.is_new:  # a later step's fill, once begun, would hold up the first batch
            self._advance(stream, 1)
            stream.is_new = not stream.jobs[0].is_sent
        if not stream.is_new:
            self._advance(stream, self._pace.reach(stream.done))

    def _advance(self, stream: Stream, reach: int) -> None:
        while len(stream.jobs) < reach:
            stream.jobs.append(job := self._next_job(stream))
            self._send_fills(job)
        # One more while the loop waits, in the slot of the batch that it has let go of since.
        for job in itertools.islice(stream.jobs, self._pace.depth + (not stream.outcomes)):
            if not job.is_sent and all(claim.is_ready() for claim in job.claims):
                self._send_assembly(job)
                self._settle(job)
            if job.assembly.slot_size is None:  # the first item, and no other, sets the layout
                break

    def abandon(self, stream: Stream) -> None:
        """Let the stream's tasks run out, so that its rows and slots are free."""
        for job in stream.jobs:
            job.is_sent = True
        while not all(job.is_done for job in stream.jobs):
            self.tasks.collect(wait=True)
        for job in stream.jobs:
            self.counts.update(job.counts)
            _release(job.claims)
        for outcome in stream.outcomes:
            _release(outcome.claims)
        stream.jobs.clear()
        stream.outcomes.clear()

    def close(self) -> None:
        self.pool.close()
        self.tasks.forget()
        self._staging = None
        self._arena.close(spared=self._slots.kept())

    def _next_job(self, stream: Stream) -> Job:
        stream.forecast = forecast = self.cache.look_ahead(stream.coming(), stream.forecast)
        step, count = next(stream.steps), stream.bundle
        if forecast and count > 1:  # fills are heavy, and on the way to a device they take memory
            count = max(self.cache.steps_held(step, count, forecast), 1)
        steps = [step, *itertools.islice(stream.steps, count - 1)]
        request = joined(steps)
        if forecast and not stream.is_new:  # the first batch must not wait for whole groups
            asked = step, len(request), forecast, self._fills.wanted, stream.items
            self._fills.send_groups(list(self.cache.read_ahead(*asked)))
        stream.items += len(request)
        claims = self.cache.claim(step, len(request), forecast) if forecast else []
        return Job(next(self._urgencies), steps, request, self._usual, claims, stream.is_new)

    def _finish(self, stream: Stream, job: Job) -> None:
        """Turn a job that is done into outcomes; or if a shortcut failed, into plain jobs."""
        self.counts.update(job.counts)
        stream.done += 1
        has_failed = job.errors or job.lease is None
        # Bundles grow while nothing is decoded, which a cache that gives up rows cannot promise.
        is_light = self.cache.holds_all and not (has_failed or job.counts["frames_decoded"])
        stream.bundle = min(2 * stream.bundle, self._usual.most_steps) if is_light else 1
        if has_failed and (len(job.steps) > 1 or job.assembly.refers):
            _release(job.claims)
            singles = (Job(job.urgency, [s], s.request, self._plain, []) for s in job.steps[::-1])
            stream.jobs.extendleft(singles)
        elif job.lease is None or job.errors:
            first = job.errors.pop(min(job.errors))
            stream.outcomes.append(
                Outcome(job.steps[0], job.assembly, self._delivery, errors=[first])
            )
        else:
            size = self._plain.slot_size
            stream.outcomes += job.outcomes(self._delivery)
            if self._plain.slot_size != size:
                self._check_memory()

    def _send_fills(self, job: Job) -> None:
        fillings = [self._fills.filling(claim.plan, claim.fill) for claim in job.claims]
        if self._staging:
            fillings = [each for whole in fillings for each in self._staging.divert(whole)]
        total = sum(filling.size for filling in fillings)
        for part in self._pace.split(Fill, 0, total, job.is_first):
            task, handle = shared_task(fillings, part)
            self._submit(job, task, Fill, part.stop - part.start, handle)

    def _send_assembly(self, job: Job) -> None:
        job.is_sent, assembly, count = True, job.assembly, len(job.request)
        if assembly.refers and not all(claim.has_all() for claim in job.claims):
            return
        if job.claims:
            job.hits = np.sum([claim.hits(job.edges) for claim in job.claims], axis=0).tolist()
        if assembly.slot_size is None:
            assert isinstance(assembly, Stacking)
            if not self._send_first(job, assembly):
                return
        job.lease = job.lease or self._slots.lease(assembly.slot_size or 0)
        for rows in self._pace.split(type(assembly), len(job.pieces), count, job.is_first):
            task, units = assembly.task(self._order(job, rows), job.lease), rows.stop - rows.start
            self._submit(job, task, type(assembly), units, partial(self._assembled, job, rows))

    def _send_first(self, job: Job, assembly: Stacking) -> bool:
        """Make the very first item alone, since the slots' layout follows from it."""
        rows = slice(0, 1)
        job.owed += 1  # the job is not done while the rest is still to be sent
        reply = self.tasks.run(Produce(self._order(job, rows), None))
        job.owed -= 1
        job.counts += reply.counts
        if reply.error is None:
            try:
                assembly.learn_from(reply.value.content, job.steps[0])
            except Exception as error:
                reply = reply._replace(error=error)
        if reply.error is None:
            self._check_memory()
            job.lease = self._slots.lease(assembly.slot_size or 0)
            content = assembly.place_first(reply.value.content, job.lease)
            reply = reply._replace(value=reply.value._replace(content=content))
        self._assembled(job, rows, reply)
        return reply.error is None

    def _order(self, job: Job, rows: slice) -> Order:
        lookups = [claim.lookup(rows) for claim in job.claims]
        # A substitute's frames have no rows, so a job that refers to rows must fail instead.
        seed = None if job.assembly.refers else self._substitute_seed
        return Order(job.request[rows], lookups, seed)

    def _assembled(self, job: Job, rows: slice, reply: Reply) -> None:
        if reply.error is not None:
            job.errors[rows.start] = reply.error
        else:
            job.pieces.append((rows, reply.value.content))
            job.substituted |= reply.value.substituted

    def _sample(self, number: int) -> Sampled | None:
        length = self._schedule.node.walk()[number].finite_length("cache")
        for position in sorted({0, length // 2, length - 1}) if length else ():
            if (reply := self.tasks.run(Sample(number, position))).error is None:
                sampled: Sampled = reply.value
                return sampled
        return None

    def _submit(self, job: Job, task: Task, kind: type, units: int, handle: Handler) -> None:
        def answered(reply: Reply) -> None:
            self._pace.record(kind, units, reply.elapsed)
            handle(reply)
            job.counts.update(reply.counts)
            job.owed -= 1
            self._settle(job)

        job.owed += 1
        self.tasks.submit(job.urgency, task, answered)

    def _settle(self, job: Job) -> None:
        if job.is_done and not job.assembly.refers:
            _release(job.claims)


def _release(claims: list[Claim]) -> None:
    while claims:
        claims.pop().release()
