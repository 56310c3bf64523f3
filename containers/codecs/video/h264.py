"""What is done for H.264 alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

_I_FRAME, B_FRAME, _MOST_B_FRAMES = 1, 3, 16
_IDR = 5


def is_closed_start(data: bytes, extradata: bytes | None) -> bool:
    """Whether it is an IDR picture, after which nothing refers to an earlier one."""
    if not (extradata and len(extradata) > 4 and extradata[0] == 1):  # units follow start codes
        return any(unit[0] & 31 == _IDR for unit in re.findall(rb"(?s)\x00\x00\x01(.)", data))
    place, width = 0, (extradata[4] & 3) + 1  # units follow their lengths
    while place + width < len(data):
        if data[place + width] & 31 == _IDR:
            return True
        place += width + int.from_bytes(data[place : place + width])
    return False


@dataclass
class Skipping:
    """Leaves out unwanted frames that no other refers to, as with most B-frames."""

    delay: int
    before: int = 0  # the stamp of the first frame that is wanted

    @classmethod
    def of(cls, codec: Any, delay: int | None) -> "Skipping | None":
        """Not for HEVC, where a frame that FFmpeg would skip may serve a higher temporal layer."""
        suits = codec.name == "h264" and hasattr(codec, "reorder_depth")  # older PyAV lacks it
        return cls(delay) if suits and delay and delay < _MOST_B_FRAMES else None

    def decode(self, packet: Any) -> Any:
        codec, is_early = packet.stream.codec_context, (packet.pts or 0) < self.before
        # Unless a stream states its delay, FFmpeg loses frames to learn it, after every seek.
        codec.reorder_depth = max(codec.reorder_depth, self.delay)
        codec.skip_frame = "NONREF" if is_early and not packet.is_keyframe else "DEFAULT"
        return packet.decode()


def vetted(frames: Iterator[Any], stamps: np.ndarray, start: int, is_late: bool) -> Iterator[Any]:
    """Holds B-frames back until the later frame that they depend on has come out sound.

    `frames` are decoded from the key frame `start`, which `is_late` unless it is the file's first.
    """
    held, due = [], None
    for frame in frames:
        if frame.pts < stamps[start]:
            continue
        if is_late and due is None and frame.pict_type != _I_FRAME:
            return
        found = int(stamps.searchsorted(frame.pts))
        if frame.is_corrupt or due not in (None, found):
            raise ValueError(f"frame {found if due is None else due} is damaged")
        held.append(frame)
        due = min(found + 1, len(stamps))
        if frame.pict_type != B_FRAME or len(held) > _MOST_B_FRAMES:
            yield from held
            held = []
    if due == len(stamps):
        yield from held
