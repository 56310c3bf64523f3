"""Who runs the tasks: worker processes, or the calling process."""

import heapq
import select
import sys
import time
import warnings

from containers import machine
from dataloader.graph.node import Node
from dataloader.runtime import heartbeat
from dataloader.runtime.arena import Arena
from dataloader.runtime.blame import Blame
from dataloader.runtime.environment import environment_for
from dataloader.runtime.failure import WorkerError
from dataloader.runtime.parcel import Packer
from dataloader.runtime.process import WorkerProcess
from dataloader.runtime.settings import Settings
from dataloader.runtime.worker import STARTED, Message, Setup
from dataloader.runtime.workspace import Reply, Workspace

Answers = list[tuple[int, Reply]]

_RETRY_PATIENCE = 10.0
_START_ALLOWANCE = 120.0  # seconds; a user's imports can be slow


class InlinePool:
    """Runs one task each time that it is waited for."""

    size = restarts = 0

    def __init__(self, root: Node, arena: Arena) -> None:
        self._space = Workspace(root, arena)
        self._queue: list[Message] = []

    def submit(self, *messages: Message) -> None:
        for message in messages:
            heapq.heappush(self._queue, message)

    def collect(self, wait: bool) -> Answers:
        if not wait:
            return []
        message = heapq.heappop(self._queue)
        return [(message.number, self._space.perform(message.task))]

    def private_memory(self) -> int:
        return 0

    def interrupt(self) -> None:
        """Nothing to do: this pool never waits."""

    def close(self) -> None:
        self._queue.clear()


class WorkerPool:
    """Answers every task once, replacing workers that die and handing their tasks to others."""

    def __init__(self, root: Node, arena: Arena, size: int, timeout: float) -> None:
        if sys.platform == "win32":
            raise NotImplementedError("worker processes need Linux or macOS; use num_workers=0")
        self.size, self.restarts, self._is_interrupted = size, 0, False
        self._arena, self._timeout, self._blame = arena, timeout, Blame(root)
        try:
            packer = Packer(root)
        except Exception as error:
            raise TypeError(
                f"the store, data or a function cannot be sent to workers: {error}. Open files, "
                "locks and connections on first use and leave them out of __getstate__, or use "
                "num_workers=0"
            ) from error
        region = arena.allocate(packer.size)
        graph = packer.pack(arena.view(region))
        self._setups = [
            Setup(graph, region, arena.allocate(heartbeat.SIZE), Settings.current())
            for _ in range(size)
        ]
        self._workers: list[WorkerProcess] = []  # started by the first task
        self._environment = environment_for(root)

    def _start(self, setup: Setup, is_replacement: bool = False) -> WorkerProcess:
        return WorkerProcess(self._arena, setup, self._environment, is_replacement)

    def submit(self, *messages: Message) -> None:
        """All to one worker."""

        def load(worker: WorkerProcess) -> tuple[bool, int]:
            return worker.is_replacement and not worker.has_started, len(worker.owed)

        for setup in self._setups[len(self._workers) :]:
            self._workers.append(self._start(setup))
        chosen = min(self._workers, key=load)
        for message in messages:
            chosen.send(message)

    def collect(self, wait: bool) -> Answers:
        """The answers that have come. With `wait`, at least one, or a TimeoutError."""
        answers = self._poll(0)
        ticks, idle, turn = self._ticks(), 0.0, min(self._timeout / 4, 0.5)
        while wait and not answers:
            if self._is_interrupted:
                raise RuntimeError("the loader was closed while a batch was awaited")
            starting = {worker for worker in self._workers if not worker.has_started}
            started = time.monotonic()
            answers = self._poll(turn)
            # Capped, so that time during which the whole job was suspended does not count.
            idle += min(time.monotonic() - started, 2 * turn)
            if ticks != (ticks := self._ticks()) or any(w.has_started for w in starting):
                idle = 0
            limit = max(self._timeout, _START_ALLOWANCE) if starting else self._timeout
            if not answers and idle > limit:
                raise self._timeout_error(limit)
        return answers

    def _ticks(self) -> int:
        return sum(worker.heartbeat.ticks for worker in self._workers if worker.has_started)

    def _poll(self, seconds: float) -> Answers:
        poller = select.poll()
        for worker in self._workers:
            poller.register(worker.replies.descriptor, select.POLLIN)
            if worker.tasks.unsent:
                poller.register(worker.tasks.descriptor, select.POLLOUT)
        ready = {descriptor for descriptor, _ in poller.poll(seconds * 1000)}
        answers: Answers = []
        for worker in list(self._workers):
            if worker.tasks.descriptor in ready:
                worker.tasks.flush()
            if worker.replies.descriptor in ready:
                answers += self._read(worker)
            # A process that the worker forked can hold its pipe open beyond its death.
            if worker.replies.ended or (
                seconds and not ready and worker.process.poll() is not None
            ):
                self._replace(worker)
        return answers

    def _read(self, worker: WorkerProcess) -> Answers:
        answers = []
        for number, reply in worker.replies.receive():
            if number != STARTED:
                del worker.owed[number]
                self._blame.clear(number)
                answers.append((number, reply._replace(error=reply.error and reply.error.error())))
            elif reply is None:
                worker.has_started = True
                self._blame.clear(worker.setup.heartbeat_region)
            else:
                raise WorkerError(
                    f"a worker could not load the store or a function: {reply.summary}. They must "
                    "unpickle in a fresh interpreter; or use num_workers=0"
                ) from reply.error()
        return answers

    def _replace(self, dead: WorkerProcess) -> None:
        dead.stop(grace=1)
        self._blame.judge(dead)
        if not self.restarts:
            warnings.warn(
                f"a loader worker (pid {dead.process.pid}) died of {dead.cause_of_death()}. It is "
                "replaced and its work redone; stats()['worker_restarts'] counts further ones",
                RuntimeWarning,
                stacklevel=2,
            )
        self.restarts += 1
        running = dead.heartbeat.task
        self._workers[self._workers.index(dead)] = self._start(dead.setup, is_replacement=True)
        dead.close()
        for message in dead.owed.values():
            self.submit(
                message._replace(one_by_one=message.one_by_one or message.number == running)
            )

    def _timeout_error(self, limit: float) -> TimeoutError:
        busy = [worker for worker in self._workers if worker.owed] or self._workers
        stuck = min(busy, key=lambda worker: min(worker.owed.values(), default=())[:2])
        deaths = f" ({self.restarts} workers have died)" if self.restarts else ""
        stack = stuck.current_stack()
        return TimeoutError(
            f"no progress for {limit:g} s{deaths}: worker {stuck.process.pid} is stuck "
            f"{self._pin_down(stuck)}. If that is only slow, raise timeout=\n{stack}"
        )

    def _pin_down(self, stuck: WorkerProcess) -> str:
        """What it is doing. A read of several frames is tried again one by one, briefly."""
        doing, activity = self._blame.doing(stuck), stuck.heartbeat.activity()
        if not (activity and len(activity.request) > 1 and (message := stuck.current_message())):
            return doing
        stuck.stop()
        retry = self._start(stuck.setup)
        try:
            retry.send(message._replace(one_by_one=True))
            hangs = retry.hangs(min(self._timeout, _RETRY_PATIENCE), _START_ALLOWANCE)
            return self._blame.doing(retry) if hangs else doing
        finally:
            retry.close()

    def private_memory(self) -> int:
        return sum(machine.private_memory(worker.process.pid) for worker in list(self._workers))

    def interrupt(self) -> None:
        """Make another thread's wait end soon."""
        self._is_interrupted = True

    def close(self) -> None:
        for worker in self._workers:
            worker.process.kill()  # all at once; they hold nothing that needs saving
        while self._workers:
            self._workers.pop().close()
