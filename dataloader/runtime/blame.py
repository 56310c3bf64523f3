"""Telling a sample that kills workers from deaths that are somebody else's doing."""

import signal
from collections import Counter

from dataloader.graph.node import Node
from dataloader.graph.reader import context
from dataloader.runtime.failure import WorkerError
from dataloader.runtime.process import WorkerProcess

_IN_A_ROW = 3
# Deaths of one task, or kills of one starting worker, that no single sample explains.
_MOST_DEATHS = 200


class Blame:
    def __init__(self, root: Node) -> None:
        self._nodes = root.walk()
        self._strikes: Counter[object] = Counter()  # by sample
        self._deaths: Counter[object] = Counter()  # by task, or by starting worker
        self._suspects: dict[object, set[object]] = {}  # what each task last died on

    def clear(self, work: object) -> None:
        """A task has been done, or a worker (known by its heartbeat's region) has started."""
        del self._deaths[work]
        for suspect in self._suspects.pop(work, ()):
            del self._strikes[suspect]

    def judge(self, dead: WorkerProcess) -> None:
        """Count the death against what the worker was doing, and raise if it is one too many."""
        was_killed = dead.process.returncode == -signal.SIGKILL
        work: object = dead.heartbeat.task
        suspects: set[object] = set()
        if not dead.has_started:
            work = dead.setup.heartbeat_region
        elif work not in dead.owed:
            return
        if activity := dead.heartbeat.activity():
            suspects = {(activity.node, position) for position in activity.request.positions}
        elif not was_killed:
            suspects = {work}
        for innocent in self._suspects.get(work, set()) - suspects:
            del self._strikes[innocent]
        self._suspects[work] = suspects
        self._strikes.update(suspects)
        self._deaths[work] += 1
        # A read of several frames is redone one by one first, to find the one at fault.
        strikes = self._strikes[next(iter(suspects))] if len(suspects) == 1 else 0
        if strikes >= _IN_A_ROW or self._deaths[work] >= _MOST_DEATHS:
            raise WorkerError(
                f"{max(strikes, self._deaths[work])} workers in a row died of "
                f"{dead.cause_of_death()}{' (out of memory?)' * was_killed} "
                f"{self.doing(dead)}\n{dead.last_words()}".rstrip()
            )

    def doing(self, worker: WorkerProcess) -> str:
        if not worker.has_started:
            return "while starting"
        if activity := worker.heartbeat.activity():
            node = self._nodes[activity.node]
            return (
                f"at [{context(node.label() if node.children else 'read', node, activity.request)}]"
            )
        if message := worker.current_message():
            number, request = message.task.subject()
            return f"with [{self._nodes[number].describe(request)}] still to do"
        return "while idle"
