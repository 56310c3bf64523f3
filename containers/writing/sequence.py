"""SequenceWriter: takes one sequence's frames, and holds them to the schema."""

import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from containers.formats.recording import Recording
from containers.formats.stored_keys import StoredKey
from containers.schema import Arrays
from containers.writing import frames
from containers.writing.encoders import Encoders

Keys = Mapping[str, StoredKey]


class SequenceWriter:
    """Encodes on background threads, and holds the caller up only when they fall far behind."""

    def __init__(
        self,
        keys_for: Callable[[Arrays], Keys],
        begin: Callable[[Keys], Recording],
        cleanup: ExitStack,
    ) -> None:
        self._keys_for, self._begin_recording, self._cleanup = keys_for, begin, cleanup
        self._encoders: Encoders | None = None
        self._is_over, self._lock = False, threading.Lock()
        cleanup.callback(setattr, self, "_is_over", True)

    def __len__(self) -> int:
        """The frames so far."""
        return self._encoders.count if self._encoders else 0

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
        stored = self._encoders.recording.keys if self._encoders else self._keys_for(values)
        try:
            values = frames.conform(values, is_typed, {key: stored[key].field for key in stored})
        except ValueError as error:
            raise ValueError(f"frame {len(self)} is refused: {error}") from None
        (self._encoders or self._begin(stored)).put(values)

    def _begin(self, stored: Keys) -> Encoders:
        encoders = Encoders(self._begin_recording(stored))
        self._cleanup.callback(encoders.stop)
        encoders.start()
        self._encoders = encoders
        return encoders

    def _finish(self) -> Recording | None:
        with self._lock:
            self._is_over = True
            if not (self._encoders and self._encoders.count):
                return None
            self._encoders.settle(0)
            return self._encoders.recording
