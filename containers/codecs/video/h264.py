"""The one fact about an H.264 packet that FFmpeg does not tell."""

import re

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
