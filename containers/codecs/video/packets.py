"""Videos with a packet for each frame and in that order, decoded without their container.

Opening a container costs as much as decoding a few frames, and far more for a long video, while
a shuffle of many files needs another one for nearly every read.
"""

import io
import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from imagecodecs import deflate_crc32 as crc32

_CODECS = "av1", "h264", "hevc"
_COLOURS = "colorspace", "color_range", "color_primaries", "color_trc"
_AV1_HEADER = 0x0A  # the first byte of a sequence header, whose size follows


class Packets(NamedTuple):
    codec: str
    extradata: np.ndarray
    colours: np.ndarray  # which the container may state in place of the stream
    header: np.ndarray  # AV1's sequence header, if all key frames have the same; else empty
    starts: np.ndarray
    sizes: np.ndarray
    checksums: np.ndarray


class PacketDecoder:
    def __init__(self, av: Any, path: str, packets: Packets, stamps: np.ndarray) -> None:
        self._av, self._codec = av, av.CodecContext.create(packets.codec, "r")
        self._codec.extradata, self._codec.thread_count = packets.extradata.tobytes() or None, 1
        self._codec.options = {"err_detect": "explode"}
        self._codec.open()  # which sets colours too, so now: the first file must fare like the rest
        self.turn_to(path, packets, stamps)

    def turn_to(self, path: str, packets: Packets, stamps: np.ndarray) -> None:
        self._path, self._packets, self._stamps = path, packets, stamps
        for name, value in zip(_COLOURS, packets.colours.tolist(), strict=True):
            setattr(self._codec, name, value)

    def frames(self, key_frames: np.ndarray) -> Iterator[Any]:
        """From the first of these, by their numbers, to the end."""
        # H.264 holds frames back for those that follow, unless each group ends like a file.
        starts = map(int, key_frames if self._packets.codec == "h264" else key_frames[:1])
        for start, stop in itertools.pairwise(itertools.chain(starts, [len(self._stamps)])):
            self._codec.flush_buffers()
            with open(self._path, "rb", buffering=0) as file:
                for number in range(start, stop):
                    yield from self._codec.decode(self._packet(file, number))
            yield from self._codec.decode(None)

    def _packet(self, file: io.FileIO, number: int) -> Any:
        packet = self._av.Packet(size := self._packets.sizes.item(number))
        file.seek(self._packets.starts.item(number))
        if file.readinto(packet) < size or crc32(packet) != self._packets.checksums.item(number):
            raise ValueError(f"frame {number} has changed; open the data set again")
        packet.pts = self._stamps.item(number)
        return packet


class Listing:
    """Notes where packets lie, for as long as they are in order and stored as they are decoded."""

    def __init__(self, file: BinaryIO, codec: Any) -> None:
        self._file, self._places = file, list[tuple[int, int, int]]()
        self._is_usable, self._latest = codec.codec.canonical_name in _CODECS, -math.inf
        colours = np.array([getattr(codec, name) for name in _COLOURS], np.int64)
        self._settings = codec.name, np.frombuffer(codec.extradata or b"", np.uint8), colours
        self._headers = set[bytes]()

    def add(self, packet: Any) -> None:
        if not self._is_usable:
            return
        # Older PyAV cannot tell whether a packet brings new settings for the decoder.
        brings = getattr(packet, "has_sidedata", lambda _: True)
        is_next = packet.pts is not None and packet.pts > self._latest
        self._is_usable = is_next and packet.pos is not None and not brings("new_extradata")
        if self._is_usable:
            self._latest = packet.pts
            self._file.seek(packet.pos)
            self._is_usable = self._file.read(packet.size) == (data := bytes(packet))
            self._places.append((packet.pos, packet.size, crc32(data)))
            if packet.is_keyframe:
                self._headers.add(_av1_header(data))

    def tried(self, av: Any, path: str, stamps: np.ndarray, first: Any) -> Packets | None:
        """If they give the same first frame as the container did."""
        if not self._is_usable:
            return None
        starts, *small = np.array(self._places, np.int64).T
        header = np.frombuffer(min(self._headers) if len(self._headers) == 1 else b"", np.uint8)
        packets = Packets(*self._settings, header, starts, *np.array(small, np.uint32))
        with suppress(av.FFmpegError, ValueError):
            frames = PacketDecoder(av, path, packets, stamps[:1]).frames(np.array([0]))
            if list(map(_looks, frames)) == [_looks(first)]:
                return packets
        return None


def _av1_header(data: bytes) -> bytes:
    return data[: 2 + data[1]] if len(data) > 1 and data[0] == _AV1_HEADER else b""


def _looks(frame: Any) -> tuple[Any, ...]:
    colours = (getattr(frame, name, None) for name in _COLOURS)
    return frame.pts, frame.format.name, frame.width, frame.height, *colours
