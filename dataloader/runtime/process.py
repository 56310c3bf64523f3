"""The parent's handle on one worker process."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

from dataloader.runtime import worker
from dataloader.runtime.arena import Arena
from dataloader.runtime.channel import Inbox, Outbox
from dataloader.runtime.heartbeat import Heartbeat
from dataloader.runtime.worker import Message, Setup

# A fresh interpreter: nothing is inherited from CUDA, HDF5 or OpenCV, and no script runs twice.
_BOOT = (
    "import gc, sys; gc.disable(); "
    "numbers, sys.path[:] = map(int, sys.argv[1].split()), sys.argv[2:]; "
    f"del sys.argv[1:]; from {worker.__name__} import main; main(*numbers)"
)


def cause_of(exit_code: int) -> str:
    with suppress(ValueError):
        return signal.Signals(-exit_code).name
    return f"exit code {exit_code}"


class WorkerProcess:
    def __init__(
        self, arena: Arena, setup: Setup, environment: dict[str, str], is_replacement: bool = False
    ) -> None:
        self.setup, self.is_replacement, self.has_started = setup, is_replacement, False
        self.owed: dict[int, Message] = {}  # sent and not yet answered
        self.heartbeat = Heartbeat(arena.view(setup.heartbeat_region))
        self.heartbeat.begin_task(0)
        self._stack = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        (their_tasks, tasks), (replies, their_replies) = _wide_pipe(), _wide_pipe()
        their_lifeline, self._lifeline = os.pipe()
        os.set_blocking(tasks, False)
        self.tasks, self.replies = Outbox(tasks), Inbox(replies)
        passed = (
            their_tasks,
            their_replies,
            arena.descriptor,
            their_lifeline,
            self._stack.fileno(),
        )
        numbers = " ".join(map(str, (os.getpid(), *passed)))
        # The child inherits the blocked signal, so Ctrl-C cannot hit it before it can ignore it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOT, numbers, *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=passed,
                env=environment,
            )
        finally:
            for descriptor in (their_tasks, their_replies, their_lifeline):
                os.close(descriptor)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.tasks.send(pickle.dumps(setup))

    def send(self, message: Message) -> None:
        self.owed[message.number] = message
        self.tasks.send(pickle.dumps(message, protocol=5))

    def current_message(self) -> Message | None:
        """The task that it is running, or would run next."""
        return self.owed.get(self.heartbeat.task) or min(self.owed.values(), default=None)

    def hangs(self, patience: float, allowance: float) -> bool:
        """Watch a new worker with one task: whether it spends `patience` seconds on one call."""
        started = since = time.monotonic()
        ticks = self.heartbeat.ticks
        while time.monotonic() - started < allowance:
            time.sleep(0.01)
            self.tasks.flush()
            answers = [number for number, _ in self.replies.receive()]
            self.has_started |= worker.STARTED in answers
            if self.replies.ended or self.owed.keys() & answers:
                break
            if ticks != (ticks := self.heartbeat.ticks) or not self.heartbeat.activity():
                since = time.monotonic()
            elif time.monotonic() - since > patience:
                return True
        return False

    def cause_of_death(self) -> str:
        return cause_of(self.process.returncode)

    def last_words(self) -> str:
        """The stack that the worker wrote when it crashed, or when it was asked."""
        return os.pread(self._stack.fileno(), 1 << 16, 0).decode(errors="replace").strip()

    def current_stack(self) -> str:
        if self.has_started:
            self.process.send_signal(worker.DUMP_STACK)
            deadline = time.monotonic() + 1
            while " in <module>" not in self.last_words() and time.monotonic() < deadline:
                time.sleep(0.01)
        return self.last_words() or "(It gave no stack: it may be stopped, or waiting for a disk.)"

    def stop(self, grace: float = 0) -> None:
        """Make sure that it can no longer write to shared memory."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=grace)
        self.process.kill()
        with suppress(subprocess.TimeoutExpired):  # a process waiting for a dead disk cannot die
            self.process.wait(timeout=5)

    def close(self) -> None:
        self.stop()
        self._stack.close()
        for descriptor in (self.tasks.descriptor, self.replies.descriptor, self._lifeline):
            os.close(descriptor)


def _wide_pipe() -> tuple[int, int]:
    """Room for all that is sent while the other side is busy."""
    ends = os.pipe()
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(ends[0], fcntl.F_SETPIPE_SZ, 1 << 18)
    return ends
