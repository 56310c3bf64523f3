"""What is done for H.264 alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

_I_FRAME, B_FRAME, _MOST_B_FRAMES = 1, 3, 16
_IDR = 5
# Whole headers of units: a slice that nothing refers to, and side data, delimiter and filler.
_SPARE_SLICE, _NO_PICTURE = 1, {6, 9, 12}


def _unit_headers(data: bytes, extradata: bytes | None) -> set[int]:
    if not (extradata and len(extradata) > 4 and extradata[0] == 1):  # units follow start codes
        return {unit[0] for unit in re.findall(rb"(?s)\x00\x00\x01(.)", data)}
    headers, place, width = set(), 0, (extradata[4] & 3) + 1  # units follow their lengths
    while place + width < len(data):
        headers.add(data[place + width])
        place += width + int.from_bytes(data[place : place + width])
    return headers


def is_closed_start(data: bytes, extradata: bytes | None) -> bool:
    """Whether it is an IDR picture, after which nothing refers to an earlier one."""
    return any(header & 31 == _IDR for header in _unit_headers(data, extradata))


@dataclass
class Skipping:
    """Leaves out unwanted B-frames that no other frame refers to."""

    delay: int
    before: int = 0  # the stamp of the first frame that is wanted
    _latest: int = 0  # the highest stamp since the key frame

    @classmethod
    def of(cls, codec: Any, delay: int | None) -> "Skipping | None":
        suits = codec.name == "h264" and hasattr(codec, "reorder_depth")  # older PyAV lacks it
        return cls(delay) if suits and delay and delay < _MOST_B_FRAMES else None

    def decode(self, packet: Any) -> Any:
        codec, stamp = packet.stream.codec_context, packet.pts or 0
        self._latest = stamp if packet.is_keyframe else max(self._latest, stamp)
        # FFmpeg's own choice would pass over damaged frames too, and paint over their absence.
        is_spare = stamp < min(self.before, self._latest) and (
            _unit_headers(bytes(packet), codec.extradata) - _NO_PICTURE == {_SPARE_SLICE}
        )
        codec.skip_frame = "NONREF" if is_spare else "DEFAULT"
        # Unless a stream states its delay, FFmpeg loses frames to learn it, after every seek.
        codec.reorder_depth = max(codec.reorder_depth, self.delay)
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
