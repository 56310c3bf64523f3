"""Tasks out and replies back, with a record of how long the work takes."""

import itertools
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable

from dataloader.runtime.pool import InlinePool, WorkerPool
from dataloader.runtime.worker import Message
from dataloader.runtime.workspace import Reply, Task

Handler = Callable[[Reply], None]

# The stage for a task's time outside reads and users' functions: mostly copies from the cache.
ASSEMBLE = "assemble"


class Dispatcher:
    def __init__(self, pool: InlinePool | WorkerPool) -> None:
        self.seconds: Counter[str] = Counter()  # by stage
        self.blocked = 0.0  # the parent's seconds of waiting for tasks
        self._pool = pool
        self._numbers = itertools.count(1)
        self._handlers: dict[int, Handler] = {}

    def run(self, task: Task) -> Reply:
        """Before all others, and wait for it."""
        replies: list[Reply] = []
        self.submit(0, task, replies.append)
        while not replies:
            self.collect(wait=True)
        return replies[0]

    def submit(self, urgency: int, task: Task, handle: Handler) -> None:
        self._pool.submit(self._message(urgency, task, handle))

    def submit_chain(self, tasks: Iterable[tuple[Task, Handler]]) -> None:
        """For one worker to do in turn, whenever it has no other task."""
        self._pool.submit(*(self._message(sys.maxsize, *each) for each in tasks))

    def _message(self, urgency: int, task: Task, handle: Handler) -> Message:
        self._handlers[number := next(self._numbers)] = handle
        return Message(urgency, number, task)

    def collect(self, wait: bool) -> None:
        started = time.perf_counter()
        answers = self._pool.collect(wait)
        self.blocked += wait * (time.perf_counter() - started)
        for number, reply in answers:
            rest = max(reply.elapsed - sum(reply.seconds.values()), 0)
            self.seconds.update(reply.seconds | {ASSEMBLE: rest})
            self._handlers.pop(number)(reply)

    def forget(self) -> None:
        self._handlers.clear()
