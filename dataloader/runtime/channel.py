"""Messages over a pipe. A non-blocking end buffers, so half a message never stalls the parent."""

import os
import pickle
from typing import Any

_HEADER = 8


class Outbox:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.unsent = bytearray()

    def send(self, pickled: bytes) -> None:
        self.unsent += len(pickled).to_bytes(_HEADER) + pickled
        self.flush()

    def flush(self) -> None:
        try:
            while self.unsent:
                del self.unsent[: os.write(self.descriptor, self.unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:  # the reader is gone, which its other pipe reports
            self.unsent.clear()


class Inbox:
    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.ended = False
        self._partial = bytearray()

    def receive(self) -> list[Any]:
        """The whole messages that have arrived."""
        try:
            while data := os.read(self.descriptor, 1 << 16):
                self._partial += data
            self.ended = True
        except BlockingIOError:
            pass
        messages = []
        while len(self._partial) >= (end := _HEADER + int.from_bytes(self._partial[:_HEADER])):
            messages.append(pickle.loads(self._partial[_HEADER:end]))
            del self._partial[:end]
        return messages
