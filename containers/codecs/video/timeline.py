"""What is in a video, from its packets: headers lie about counts and rates."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from containers.errors import DataError, MissingFileError, import_extra
from containers.files import cache_folder, replacing

_VERSION, _SMALLEST_SAVED = 1, 1 << 18


@dataclass(frozen=True)
class Timeline:
    stamps: np.ndarray  # of the frames, sorted
    keys: np.ndarray  # stamps of the key frames; none if stamps cannot be trusted to find frames
    tick: float  # seconds in a unit of the stamps
    height: int
    width: int
    is_deep_grey: bool  # one channel of more than 8 bits, as for depth
    turns: int  # quarter turns anticlockwise that make it upright

    @property
    def nbytes(self) -> int:
        return 3 * self.stamps.nbytes

    @cached_property
    def seconds(self) -> np.ndarray:
        return (self.stamps - self.stamps[0]) * self.tick

    @cached_property
    def fps(self) -> float | None:
        """None if the rate varies."""
        if (steps := len(self.stamps) - 1) < 1:
            return None
        measured = steps / self.seconds[-1]
        for rate in (round(measured), round(measured * 1.001) / 1.001, measured):
            error = np.abs(self.seconds - np.arange(steps + 1) / (rate or measured)).max()
            # Stamps are rounded, to milliseconds in Matroska.
            if rate and error <= (0.25 / rate if rate == measured else min(self.tick, 1e-3)):
                return float(rate)
        return None


@contextmanager
def as_data_errors(path: str) -> Iterator[Any]:
    """Gives PyAV."""
    av = import_extra("av", "video", "video")
    try:
        yield av
    except FileNotFoundError:
        raise MissingFileError(f"{path} is missing") from None
    except (DataError, PermissionError, MemoryError):
        raise
    except (av.FFmpegError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise DataError(f"cannot decode {path}: {cause}") from error


def open_stream(av: Any, path: str, number: int) -> tuple[Any, Any]:
    """The container and its video stream of that number, not counting cover pictures."""
    # A playlist under a video's name must not reach the network.
    container = av.open(path, options={"protocol_whitelist": "file"}, metadata_errors="ignore")
    streams = [
        s for s in container.streams.video if "attached_pic" not in (s.disposition.name or "")
    ]
    if number >= len(streams) or streams[number].codec_context is None:
        container.close()
        raise ValueError(f"it has {len(streams)} video streams, and no decodable stream {number}")
    streams[number].codec_context.thread_count = 1  # threads would decode frames past the target
    return container, streams[number]


def load(path: str, stream: int) -> Timeline:
    """Kept in the cache folder, since finding it out reads the whole file."""
    with as_data_errors(path) as av:
        stat = os.stat(path)
        facts = _VERSION, path, stream, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        name = hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]
        saved = cache_folder() / "videos" / f"{name}.npz"
        with suppress(Exception), np.load(saved) as arrays:  # any doubt means a new scan
            return Timeline(**{k: v if v.ndim else v.item() for k, v in arrays.items()})
        timeline = _scan(av, path, stream)
    if stat.st_size >= _SMALLEST_SAVED:
        with suppress(OSError):
            saved.parent.mkdir(parents=True, exist_ok=True)
            with replacing(saved) as temporary, open(temporary, "wb") as file:
                np.savez(file, **vars(timeline))
    return timeline


def _scan(av: Any, path: str, number: int) -> Timeline:
    container, stream = open_stream(av, path, number)
    with container:
        packets, first = list[tuple[Any, bool, bool]](), None
        for packet in container.demux(stream):
            if packet.size and (packets or packet.is_keyframe):  # a cut may start between them
                packets.append((packet.pts, packet.is_keyframe, packet.is_discard))
            if first is None and packets:
                first = next(iter(packet.decode()), None)
        if first is None:
            raise ValueError("it has no frames")
        # AVI stamps its packets in the order of decoding.
        is_reordered = container.format.name == "avi" and stream.codec_context.has_b_frames
        tick, rate = (
            float(stream.time_base),
            float(stream.guessed_rate or stream.average_rate or 25),
        )
    is_deep_grey = first.format.name.startswith("gray") and 8 < first.format.bits_per_pixel <= 16
    picture = first.height, first.width, is_deep_grey, round(first.rotation / 90) % 4
    stamps = [stamp for stamp, _, _ in packets]
    if is_reordered or None in stamps or len(set(stamps)) < len(stamps):
        return Timeline(np.arange(len(stamps)), np.zeros(0, np.int64), 1 / rate, *picture)
    all_stamps, is_key, is_discarded = map(np.array, zip(*packets, strict=True))
    is_shown = ~is_discarded & (all_stamps >= min(first.pts, all_stamps[0]))
    return Timeline(np.sort(all_stamps[is_shown]), np.sort(all_stamps[is_key]), tick, *picture)
