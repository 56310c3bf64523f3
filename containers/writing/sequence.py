"""SequenceWriter: takes one sequence's frames, and has them encoded in order."""

import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from containers import machine
from containers.formats.recording import Recording
from containers.formats.stored_keys import StoredKey
from containers.schema import Arrays, byte_size
from containers.writing import frames

Keys = Mapping[str, StoredKey]

_WAITING_BYTES, _WAITING_FRAMES, _MOST_THREADS = 256 << 20, 1024, 8


class SequenceWriter:
    """Encodes on background threads, and holds the caller up only when they fall far behind."""

    def __init__(
        self,
        keys_for: Callable[[Arrays], Keys],
        begin: Callable[[Keys], Recording],
        cleanup: ExitStack,
    ) -> None:
        self._keys_for, self._begin_recording, self._cleanup = keys_for, begin, cleanup
        self._recording: Recording | None = None
        self._waiting: deque[Future[None]] = deque()
        self._count, self._is_over, self._lock = 0, False, threading.Lock()
        cleanup.callback(setattr, self, "_is_over", True)

    def __len__(self) -> int:
        """The frames so far."""
        return self._count

    def append(self, frame: Mapping[str, Any]) -> None:
        """Add a copy of `frame`. One that breaks the schema is refused; the sequence goes on."""
        with self._lock:
            self._append(frame)

    def _append(self, frame: Mapping[str, Any]) -> None:
        if self._is_over:
            raise RuntimeError("this sequence has ended; begin another with writer.sequence()")
        if not isinstance(frame, Mapping):
            raise TypeError(f"a frame must be a mapping of arrays, got {frame!r:.60}")
        values, is_typed = frames.to_arrays(frame)
        stored = self._recording.keys if self._recording else self._keys_for(values)
        try:
            values = frames.conform(values, is_typed, {key: stored[key].field for key in stored})
        except ValueError as error:
            raise ValueError(f"frame {self._count} is refused: {error}") from None
        recording = self._recording or self._begin(stored)
        self._settle(self._most_waiting - 1)
        try:
            encoded = self._encoders.submit(recording.encode, self._count, values)
            self._waiting.append(self._sink.submit(lambda: recording.add(encoded.result())))
        except RuntimeError:  # Python takes no more work for pools once the main thread has ended
            self._add_here(recording, values)
        self._count += 1

    def _add_here(self, recording: Recording, values: Arrays) -> None:
        self._encoders.shutdown()
        self._settle(0)
        try:
            recording.add(recording.encode(self._count, values))
        except BaseException as error:
            self._waiting.append(failure := Future[None]())
            failure.set_exception(error)
            raise

    def _begin(self, stored: Keys) -> Recording:
        self._recording = self._begin_recording(stored)
        self._encoders = ThreadPoolExecutor(min(machine.usable_cores(), _MOST_THREADS))
        self._sink = ThreadPoolExecutor(1)  # keeps the order
        for threads in (self._sink, self._encoders):
            self._cleanup.callback(threads.shutdown, cancel_futures=True)
        size = sum(byte_size(each.field) for each in stored.values())
        self._most_waiting = min(_WAITING_BYTES // (size + 1) + 2, _WAITING_FRAMES)
        return self._recording

    def _settle(self, most: int) -> None:
        """A failure stays first in line, so it is raised again and the sequence never commits."""
        while self._waiting and (len(self._waiting) > most or self._waiting[0].done()):
            self._waiting[0].result()
            self._waiting.popleft()

    def _finish(self) -> Recording | None:
        with self._lock:
            self._is_over = True
            self._settle(0)
        return self._recording
