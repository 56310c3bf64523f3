"""Tasks out and replies back, with a record of how long the work takes."""

import itertools
import time
from collections import Counter
from collections.abc import Callable

from dataloader.runtime.pool import InlinePool, WorkerPool
from dataloader.runtime.worker import Message
from dataloader.runtime.workspace import Reply, Task

Handler = Callable[[Reply], None]

# Work is not split into tasks shorter than this, for the sake of the parent.
_SHORTEST_TASK = 0.002
# The stage for a task's time outside reads and users' functions: mostly copies from the cache.
ASSEMBLE = "assemble"


class Dispatcher:
    def __init__(self, pool: InlinePool | WorkerPool) -> None:
        self.seconds: Counter[str] = Counter()  # by stage
        self.blocked = 0.0  # the parent's seconds of waiting for tasks
        self._pool = pool
        self._numbers = itertools.count(1)
        self._handlers: dict[int, Handler] = {}
        self._seconds_per_unit: dict[type, float] = {}

    def split(self, kind: type, start: int, stop: int, most: int) -> list[slice]:
        """A piece for each worker, or fewer if the work has proved light; none over `most`."""
        if not (count := stop - start):
            return []
        seconds = self._seconds_per_unit.get(kind, 1.0) * count
        pieces = max(min(self._pool.size, int(seconds / _SHORTEST_TASK), count), -(-count // most))
        edges = [start + count * piece // pieces for piece in range(pieces + 1)]
        return [slice(*pair) for pair in itertools.pairwise(edges)]

    def submit(self, urgency: int, task: Task, kind: type, units: int, handle: Handler) -> None:
        def answered(reply: Reply) -> None:
            latest = reply.elapsed / units
            self._seconds_per_unit[kind] = (self._seconds_per_unit.get(kind, latest) + latest) / 2
            handle(reply)

        self._send(urgency, task, answered)

    def run(self, task: Task) -> Reply:
        """Before all others, and wait for it."""
        replies: list[Reply] = []
        self._send(0, task, replies.append)
        while not replies:
            self.collect(wait=True)
        return replies[0]

    def _send(self, urgency: int, task: Task, handle: Handler) -> None:
        self._handlers[number := next(self._numbers)] = handle
        self._pool.submit(Message(urgency, number, task))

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
