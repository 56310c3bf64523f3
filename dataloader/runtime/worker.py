"""A worker process: takes tasks from its index queue, most urgent first, and answers each."""

import faulthandler
import gc
import heapq
import os
import select
import signal
import sys
import threading
import time
from typing import Any, NamedTuple

from dataloader.graph.pickling import pickled
from dataloader.runtime.arena import Arena, Region
from dataloader.runtime.channel import Inbox, Outbox
from dataloader.runtime.failure import Failure
from dataloader.runtime.heartbeat import Heartbeat
from dataloader.runtime.parcel import Parcel
from dataloader.runtime.settings import Settings
from dataloader.runtime.workspace import Reply, Task, Workspace

STARTED = 0  # stands for a task's number in the first answer
DUMP_STACK = getattr(signal, "SIGUSR2", signal.SIGTERM)


class Setup(NamedTuple):
    graph: Parcel
    graph_region: Region
    heartbeat_region: Region
    settings: Settings


class Message(NamedTuple):
    urgency: int  # lower runs first
    number: int
    task: Task
    one_by_one: bool = False


def main(parent: int, tasks: int, replies: int, arena: int, lifeline: int, stack: int) -> None:
    gc.freeze()  # the collector was off for the imports, whose objects last anyway
    gc.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(DUMP_STACK, stack, all_threads=False)
    for descriptor in (tasks, replies, arena, lifeline, stack):
        os.set_inheritable(descriptor, False)
    _die_with(parent, lifeline)
    _serve(Inbox(tasks), Outbox(replies), Arena(arena))


def _die_with(parent: int, lifeline: int) -> None:
    def watch() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [DUMP_STACK])
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(0)

    # The thread needs the interpreter lock, which a stuck library may hold. So on Linux the
    # kernel also kills us when the parent's end of the lifeline closes.
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=watch, daemon=True).start()


def _receive(inbox: Inbox, wait: bool) -> list[Any]:
    poller = select.poll()
    poller.register(inbox.descriptor, select.POLLIN)
    while not (messages := inbox.receive()) and wait and not inbox.ended:
        poller.poll()
    if inbox.ended:
        sys.exit()
    return messages


def _serve(inbox: Inbox, outbox: Outbox, arena: Arena) -> None:
    setup, *queue = _receive(inbox, wait=True)
    setup.settings.adopt()
    heartbeat = Heartbeat(arena.view(setup.heartbeat_region))
    try:
        space = Workspace(
            setup.graph.open(arena.private_view(setup.graph_region)), arena, heartbeat
        )
    except Exception as error:
        outbox.send(pickled((STARTED, Failure.of(error))))
        return
    outbox.send(pickled((STARTED, None)))
    heapq.heapify(queue)
    while True:
        for message in _receive(inbox, wait=not queue):
            heapq.heappush(queue, message)
        message = heapq.heappop(queue)
        heartbeat.begin_task(message.number)
        outbox.send(_pickle(message.number, space.perform(message.task, message.one_by_one)))
        heartbeat.begin_task(0)


def _pickle(number: int, reply: Reply) -> bytes:
    if reply.error is None:
        try:
            return pickled((number, reply))
        except Exception as error:
            error.add_note("An item must be picklable to leave its worker.")
            reply = reply._replace(value=None, error=error)
    return pickled((number, reply._replace(error=Failure.of(reply.error))))
