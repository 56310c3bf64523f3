"""Encoders: threads that encode a sequence's frames, and add them to its recording in order."""

import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from containers import machine
from containers.formats.recording import Recording
from containers.schema import Arrays, byte_size

_WAITING_BYTES, _WAITING_FRAMES, _MOST_THREADS = 256 << 20, 1024, 8


class Encoders:
    """The caller touches only SimpleQueues. Ctrl-C can leave an executor's locks held for ever."""

    def __init__(self, recording: Recording) -> None:
        size = sum(byte_size(each.field) for each in recording.keys.values())
        self._most_waiting = min(_WAITING_BYTES // (size + 1) + 2, _WAITING_FRAMES)
        self.recording, self.count, self._added = recording, 0, 0
        self._frames = SimpleQueue[tuple[int, Arrays] | None]()
        self._progress = SimpleQueue[None]()
        self._encoded: dict[int, Any] = {}
        self._failure: BaseException | None = None
        self._lock, self._threads = threading.Lock(), list[threading.Thread]()

    def start(self) -> None:
        with suppress(RuntimeError):  # Python may start no threads once the main one has ended
            for _ in range(min(machine.usable_cores(), _MOST_THREADS)):
                (thread := threading.Thread(target=self._work, daemon=True)).start()
                self._threads.append(thread)

    def put(self, values: Arrays) -> None:
        """It holds the caller up only when the threads fall far behind."""
        self.settle(self._most_waiting - 1)
        frame = self.count, values
        self.count += 1  # signals are handled after calls, so none comes between these two lines
        self._frames.put(frame)
        if not self._threads:
            self._frames.put(None)
            self._work()
            self.settle(0)

    def settle(self, most: int) -> None:
        """A failure is raised again each time, so that the sequence never commits."""
        while self._failure is None and self.count - self._added > most:
            self._progress.get()
        if self._failure is not None:
            raise self._failure

    def stop(self) -> None:
        self._failure = self._failure or RuntimeError("the sequence has ended")
        for _ in range(_MOST_THREADS):
            self._frames.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while frame := self._frames.get():
            try:
                if self._failure is None:
                    self._add(frame[0], self.recording.encode(*frame))
            except BaseException as error:
                self._failure = self._failure or error
            self._progress.put(None)

    def _add(self, number: int, encoded: Any) -> None:
        with self._lock:
            self._encoded[number] = encoded
            while self._added in self._encoded:
                self.recording.add(self._encoded.pop(self._added))
                self._added += 1
